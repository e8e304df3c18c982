package main

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// quotaOf10 starts a limiter whose buckets never refill, so that every count is exact.
func quotaOf10(t *testing.T, rdb redis.UniversalClient, name string) *lease.Limiter {
	return node(t, rdb, name, lease.Limit{Burst: 10}, lease.WithLeaseSize(1))
}

func stored(t *testing.T, rdb redis.UniversalClient, name, key string) bool {
	t.Helper()
	n, err := rdb.Exists(t.Context(), redisstore.New(rdb).Key(name, key)).Result()
	require.NoError(t, err)
	return n == 1
}

func TestHashKeysMovesBucketsOverridesAndPauses(t *testing.T) {
	redistest.EachReal(t, func(t *testing.T, s *redistest.Server) { testHashKeys(t, at(s), s.Client(t)) })
	t.Run("cluster", func(t *testing.T) {
		cluster := redistest.Cluster(t)
		testHashKeys(t, at(cluster.Servers[0]), cluster.Client(t))
	})
}

func testHashKeys(t *testing.T, sh shell, rdb redis.UniversalClient) {
	lim := quotaOf10(t, rdb, "api")
	// So many keys reach every shard of a Cluster, and most of them change shard.
	var plain []string
	for i := range 30 {
		plain = append(plain, fmt.Sprintf("Bearer s3cret {%d} 100%%", i))
		admitted(t, lim, plain[i], 4)
	}
	const shared, overridden, paused, lookalike = "s3cret shared", "s3cret overridden", "s3cret paused", "cred:s3cret"
	admitted(t, lim, shared, 4)
	admitted(t, lim, lease.HashCredential(shared), 3) // as an upgraded node does
	require.NoError(t, lim.Override(t.Context(), overridden, lease.Limit{Burst: 3}, 0))
	admitted(t, lim, overridden, 1)
	require.NoError(t, lim.Pause(t.Context(), paused, time.Hour))
	admitted(t, lim, lookalike, 1)
	admitted(t, quotaOf10(t, rdb, "api2"), "alice", 1)
	raw := append([]string{shared, overridden, paused, lookalike}, plain...)

	assert.Equal(t, "limiter         api\nwould move      34\nalready hashed  1\nleft alone      0\n", sh.ok(t, "hash-keys", "api", "--dry-run"))
	for _, key := range raw {
		require.True(t, stored(t, rdb, "api", key))
		require.Equal(t, key == shared, stored(t, rdb, "api", lease.HashCredential(key)))
	}

	status, stdout, stderr := sh.run(t, "hash-keys", "api")
	require.Zero(t, status, stderr)
	assert.Regexp(t, `moved +34\n`, stdout)
	assert.NotContains(t, stdout+stderr, "s3cret")
	assert.Equal(t, keyHashing{Limiter: "api", AlreadyHashed: 34}, decode[keyHashing](t, sh, "hash-keys", "api"), "a second run")

	for _, key := range raw {
		assert.False(t, stored(t, rdb, "api", key), key)
	}
	assert.True(t, stored(t, rdb, "api2", "alice"), "another limiter")
	upgraded := quotaOf10(t, rdb, "api")
	for _, key := range plain {
		assert.Equal(t, 6, admitted(t, upgraded, lease.HashCredential(key), 11), key)
	}
	for key, left := range map[string]int{shared: 3, overridden: 2, paused: 0, lookalike: 9} {
		assert.Equal(t, left, admitted(t, upgraded, lease.HashCredential(key), 11), key)
	}
	b, err := upgraded.Inspect(t.Context(), lease.HashCredential(overridden))
	require.NoError(t, err)
	assert.Equal(t, lease.Never, b.OverrideFor)
}

func TestHashKeysCanLeaveOtherKeysAlone(t *testing.T) {
	s := redistest.Real(t)
	rdb := s.Client(t)
	lim := quotaOf10(t, rdb, "api")
	for _, key := range []string{"Bearer s3cret", "192.0.2.1", ""} {
		admitted(t, lim, key, 1)
	}
	assert.Equal(t, keyHashing{Limiter: "api", DryRun: true, Moved: 2, LeftAlone: 1}, decode[keyHashing](t, at(s), "hash-keys", "api", "--dry-run"))
	assert.Equal(t, keyHashing{Limiter: "api", Moved: 1, LeftAlone: 2}, decode[keyHashing](t, at(s), "hash-keys", "api", "--starting-with", "Bearer "))
	assert.ElementsMatch(t, []string{"tl:api:" + lease.HashCredential("Bearer s3cret"), "tl:api:192.0.2.1", "tl:api:"}, rdb.Keys(t.Context(), "tl:api:*").Val())
}

func TestHashKeysGoesOnPastAnUnreadableBucket(t *testing.T) {
	s := redistest.Real(t)
	rdb := s.Client(t)
	admitted(t, quotaOf10(t, rdb, "api"), "s3cret good", 1)
	require.NoError(t, rdb.Set(t.Context(), "tl:api:s3cret bad", "x", 0).Err())

	status, stdout, stderr := at(s).run(t, "hash-keys", "api")
	assert.Equal(t, 1, status)
	assert.Regexp(t, `(?s)moved +1\n.*unreadable +1\n`, stdout)
	assert.Contains(t, stderr, lease.HashCredential("s3cret bad"))
	assert.NotContains(t, stdout+stderr, "s3cret")
	assert.False(t, stored(t, rdb, "api", "s3cret good"))
}

// Redis quotes the arguments of a command that it does not know.
func TestHashKeysKeepsRawKeysOutOfErrors(t *testing.T) {
	s := redistest.Real(t, "--rename-command", "EVALSHA", "")
	require.NoError(t, s.Client(t).Set(t.Context(), "tl:api:s3cret", "x", 0).Err())
	message := at(s).fails(t, "hash-keys", "api")
	assert.Contains(t, message, "unknown command")
	assert.NotContains(t, message, "s3cret")

	assert.Equal(t, "i/o timeout", beforeKey(errors.New("i/o timeout"), "tl:api:"))
}
