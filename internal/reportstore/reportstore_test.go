package reportstore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/internal/reportstore"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestANodeKeepsItsLatestStepsAndExpires(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		ctx, store := t.Context(), reportstore.Store{Client: s.Client(t), Prefix: "tl:"}
		require.NoError(t, store.Client.HSet(ctx, "tl::nodes", "LONG-GONE", 1).Err())
		// Steps of this size take several calls to read.
		step := fmt.Appendf(nil, `{"seconds":5,"limiters":[{"name":%q,"a":7}]}`, strings.Repeat("x", 10_000))
		for number := range int64(100) {
			r := &protocol.NodeReport{Node: "A", Status: []byte(`{"host":"web"}`), Step: step, StepNumber: number + 1}
			require.NoError(t, store.Write(ctx, r))
			require.Equal(t, number == 0, r.Fresh)
		}
		nodes, err := store.Nodes(ctx)
		require.NoError(t, err)
		assert.Equal(t, []string{"A"}, nodes)

		status, steps, err := store.Read(ctx, "A", 0)
		require.NoError(t, err)
		assert.Equal(t, "web", status.Host)
		require.Len(t, steps, 72)
		for i, step := range steps {
			assert.EqualValues(t, 29+i, step.Number)
		}
		_, steps, err = store.Read(ctx, "A", 100)
		require.NoError(t, err)
		assert.Len(t, steps, 1)
		for _, key := range []string{"tl::nodes", "tl::node:A"} {
			assert.InDelta(t, 330, store.Client.TTL(ctx, key).Val().Seconds(), 30)
		}
	})
}

func TestALimiterReportsOnAClusterAndWithinItsACL(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"cluster": func(t *testing.T) redis.UniversalClient { return redistest.Cluster(t).Client(t) },
		"acl": func(t *testing.T) redis.UniversalClient {
			s := redistest.Real(t, strings.Fields("--user node on >secret ~tl:* +evalsha +eval +time +type +get +set +del"+
				" +hget +hgetall +hset +hdel +pexpire +persist")...)
			client := redis.NewClient(&redis.Options{Addr: s.Addr(), Username: "node", Password: "secret"})
			t.Cleanup(func() { _ = client.Close() })
			return client
		},
	} {
		t.Run(name, func(t *testing.T) {
			client := connect(t)
			lim, err := lease.New(redisstore.New(client), "api", lease.PerHour(2), lease.WithReports(), lease.WithStoreTimeout(time.Minute))
			require.NoError(t, err)
			for range 5 {
				_, err := lim.Allow(t.Context(), "key")
				require.NoError(t, err)
			}
			require.NoError(t, lim.Close())

			store := reportstore.Store{Client: client, Prefix: redisstore.DefaultPrefix}
			nodes, err := store.Nodes(t.Context())
			require.NoError(t, err)
			require.Len(t, nodes, 1)
			_, steps, err := store.Read(t.Context(), nodes[0], 0)
			require.NoError(t, err)
			require.NotEmpty(t, steps)
			assert.EqualValues(t, 2, steps[0].Limiters[0].Admitted)
			assert.EqualValues(t, 3, steps[0].Limiters[0].Refused)
		})
	}
}
