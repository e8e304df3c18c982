package testbed_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/redistest"
)

func TestSweepDeletesOnlyItsOwnKeys(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		open := func() *testbed.Server {
			server, err := testbed.Open(t.Context(), "redis://"+s.Addr())
			require.NoError(t, err)
			t.Cleanup(server.Close)
			return server
		}
		ours, rdb := open(), s.Client(t)
		others := []string{"user's own", open().NewPrefix() + "of another run"}
		for _, key := range append([]string{ours.NewPrefix() + "a", ours.NewPrefix() + "a"}, others...) {
			require.NoError(t, rdb.Set(t.Context(), key, 1, 0).Err())
		}
		require.EqualValues(t, 4, rdb.DBSize(t.Context()).Val())

		require.NoError(t, ours.Sweep(t.Context()))
		assert.ElementsMatch(t, others, rdb.Keys(t.Context(), "*").Val())
	})
}

func TestPasswordIsUsedAndNeverShown(t *testing.T) {
	s := redistest.Real(t)
	require.NoError(t, s.Client(t).ConfigSet(t.Context(), "requirepass", "4711/secret").Err())

	server, err := testbed.Open(t.Context(), "redis://:4711%2Fsecret@"+s.Addr()+"/3")
	require.NoError(t, err)
	defer server.Close()
	assert.Regexp(t, `^\w+ [\d.]+ at `+s.Addr()+`$`, server.String())
	rdb := redis.NewClient(server.Options(server.Network(0)))
	defer rdb.Close()
	assert.Equal(t, 3, rdb.ClientInfo(t.Context()).Val().DB)

	_, err = testbed.Open(t.Context(), "redis://:secret@"+s.Addr())
	require.ErrorContains(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "secret")
}

func TestMalformedURLIsNotQuoted(t *testing.T) {
	addr := redistest.Mini(t).Addr()
	for _, url := range []string{
		"redis://:secret/x@" + addr,
		"redis://:se%cret@" + addr,
		"redis://" + addr + "#secret@" + addr, // a parser takes the start of the credentials for the address
		"redis://" + addr + "?password=secret",
		"secret:secret@" + addr,
	} {
		_, err := testbed.Open(t.Context(), url)
		require.ErrorContains(t, err, "malformed", url)
		assert.NotContains(t, err.Error(), "cret")
	}
}

func TestClusterIsRefused(t *testing.T) {
	_, err := testbed.Open(t.Context(), "redis://"+redistest.Cluster(t).Servers[0].Addr())
	assert.ErrorContains(t, err, "needs a single server")
}
