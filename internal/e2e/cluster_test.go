//go:build unix

package e2e_test

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

type cluster struct {
	*redistest.Shards
	site  harness.Site
	store *redisstore.Store
	keys  [][]string // by shard
}

func newCluster(t *testing.T) cluster {
	c := cluster{Shards: redistest.Cluster(t)}
	c.site = harness.Site{Connect: func() redis.UniversalClient { return c.Client(t) }}
	c.store = redisstore.New(c.Client(t))
	c.keys = make([][]string, len(c.Servers))
	for _, key := range harness.ManyKeys(900) {
		shard := c.ShardOf(t, c.stored(key))
		c.keys[shard] = append(c.keys[shard], key)
	}
	return c
}

func (c cluster) stored(key string) string { return c.store.Key(harness.FleetName, key) }

func TestClusterKeepsABucketPerKey(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	f := harness.NewFleet(t, c.site, lease.PerHour(5), harness.NoTimeout, harness.NoLapse)
	a, b := f.Join(), f.Join()

	t.Run("keys spread over the shards", func(t *testing.T) {
		harness.AtOnce(slices.Concat(c.keys...), func(key string) { a.Take(key, 1) })
		for _, server := range c.Servers {
			harness.AssertBetween(t, 240, server.Client(t).DBSize(t.Context()).Val(), 360, "keys of 900 on a shard")
		}
	})

	t.Run("braces and the empty key", func(t *testing.T) {
		harness.AtOnce([]string{"a", "{x}y", "{x}z", "x", "}a{", "{}", ""}, func(key string) {
			assert.Equal(t, 5, a.Take(key, 3)+b.Take(key, 10)+a.Take(key, 10), "%q", key)
		})
	})

	t.Run("flushed scripts", func(t *testing.T) {
		require.NoError(t, f.Redis.ScriptFlush(t.Context()).Err())
		harness.AtOnce(harness.ManyKeys(20), func(key string) { assert.Equal(t, 4, a.Take(key, 10), key) })
	})
}

func TestAllowAllAcrossShardsIsAllOrNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	f := harness.NewFleet(t, c.site, lease.PerHour(10), harness.NoTimeout, harness.NoLapse)
	a := f.Join()
	var checks []lease.Check
	for _, keys := range c.keys {
		checks = append(checks, lease.Check{Limiter: a.Limiter, Key: keys[0]})
	}
	require.True(t, a.Call(checks[2].Key, 7).Allowed)

	for i := range 6 {
		d, err := lease.AllowAll(t.Context(), checks...)
		require.NoError(t, err)
		assert.Equal(t, i < 3, d.Allowed, "call %d", i)
	}
	require.NoError(t, a.Close())
	for i, want := range []int{7, 7, 0} {
		assert.Equal(t, want, f.Remaining(checks[i].Key), "shard %d", i)
	}
}

func TestClusterSlotMovesUnderLoad(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	moving := c.keys[0][0]
	f := harness.NewFleet(t, c.site, lease.PerSecond(200).WithBurst(100), harness.NoTimeout)
	nodes := f.JoinMany(3)
	f.Offer(nodes, 5*time.Millisecond, moving)
	harness.AwaitLeased(nodes, moving)

	// The second shard has never seen the script, so ASK is followed by NOSCRIPT.
	c.MoveSlot(t, c.stored(moving), func() { harness.AwaitLeased(nodes, moving) })
	harness.AwaitLeased(nodes, moving)
	assert.EqualValues(t, 1, c.Servers[1].Client(t).Exists(t.Context(), c.stored(moving)).Val())
	assert.Empty(t, f.All().Failed())
	f.NeverOver()
}

func TestFrozenShardHarmsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	sick, well := c.keys[0], slices.Concat(c.keys[1], c.keys[2])
	// With a timeout this long, a healthy key fails only if it waits for the frozen shard.
	f := harness.NewFleet(t, c.site, lease.PerSecond(200).WithBurst(100), lease.WithStoreTimeout(time.Second))
	nodes := f.JoinMany(2)
	f.Offer(nodes, 5*time.Millisecond, sick[0], well[0])
	harness.AwaitLeased(nodes, sick[0], well[0])

	c.Servers[0].Freeze(t)
	a := nodes[0]
	waiting := make(chan struct{})
	go func() {
		defer close(waiting)
		harness.AtOnce(sick[1:], func(key string) { assert.ErrorIs(t, a.Call(key, 1).Err, lease.ErrUnavailable) })
	}()
	next := 1
	coldCall := func() {
		assert.Equal(t, 1, a.Take(well[next%len(well)], 1))
		next++
	}
	harness.Eventually(t, "the outage is known", func() bool {
		coldCall()
		return a.Stats().Outage
	})
	<-waiting
	for range 50 {
		coldCall()
	}
	_, err := lease.AllowAll(t.Context(), lease.Check{Limiter: a.Limiter, Key: well[1]}, lease.Check{Limiter: a.Limiter, Key: sick[1]})
	assert.ErrorIs(t, err, lease.ErrUnavailable)
	assert.True(t, a.Stats().Outage, "a healthy shard must not end another's outage")

	c.Servers[0].Thaw(t)
	harness.AwaitLeased(nodes, sick[0], well[0])
	assert.Empty(t, f.All().On(well[0]).Failed())
	f.NeverOver()
}

func TestLimiterStartsBesideAFrozenShard(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.Servers[0].Freeze(t)
	a := harness.NewFleet(t, c.site, lease.PerSecond(1000)).Join()
	harness.Eventually(t, "the outage is known", func() bool {
		a.Call(c.keys[0][0], 1)
		return a.Stats().Outage
	})
	harness.Eventually(t, "a healthy shard answers", func() bool { return a.Call(c.keys[1][0], 1).Allowed })

	c.Servers[0].Thaw(t)
	a.AwaitRecovery()
	harness.Eventually(t, "the thawed shard answers", func() bool { return a.Call(c.keys[0][0], 1).Allowed })
}

func TestDocumentedPermissionsAreEnoughOnCluster(t *testing.T) {
	t.Parallel()
	c, rules := newCluster(t), documentedGrants(t)
	for _, server := range c.Servers {
		grant(t, server, rules.limiter, rules.cluster, rules.scan)
	}
	s := harness.Site{Connect: func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{c.Servers[0].Addr()}, Username: aclUser, Password: aclPassword,
		})
	}}
	require.NoError(t, useEverything(t, s))
	c.MoveSlot(t, c.stored(harness.Key), func() { require.NoError(t, useEverything(t, s)) })
	assert.Contains(t, scanKeys(t, s), harness.Key)
	for _, server := range c.Servers {
		assert.Empty(t, denied(t, server))
	}
}

// While its slot is MIGRATING, a key that a script deletes cannot be written again.
// A first lease needs that, so the key takes none until the slot has moved.
func TestAKeyInAMigratingSlotLosesNothing(t *testing.T) {
	t.Parallel()
	c, override := newCluster(t), lease.Limit{Burst: 1000}
	f := harness.NewFleet(t, c.site, lease.Limit{Burst: 5000}, lease.WithLeaseSize(20), harness.NoTimeout, harness.NoLapse)
	a := f.Join()
	require.NoError(t, a.Override(t.Context(), harness.Key, override, 0))
	require.True(t, a.Call(harness.Key, 300).Allowed)
	require.Empty(t, f.Bucket(harness.Key).Leases)
	assertWhole := func() {
		t.Helper()
		level := float64(override.Burst - f.All().Admitted())
		want := lease.Bucket{Stored: true, Limit: override, Level: level, Overridden: true, OverrideFor: lease.Never}
		assert.Equal(t, want, f.Bucket(harness.Key))
	}

	finish := c.StartMove(t, c.stored(harness.Key))
	b := f.Join()
	assert.Equal(t, 100, b.Take(harness.Key, 100))
	assert.Zero(t, b.Stats().TokensLeased)
	assertWhole()
	finish(assertWhole)
	assertWhole()

	// The next move finds the key with a lease, which is renewed and given back meanwhile.
	b.Warm(harness.Key)
	finish = c.StartMove(t, c.stored(harness.Key))
	leased := b.Stats().TokensLeased
	assert.Equal(t, 100, b.Take(harness.Key, 100))
	assert.Greater(t, b.Stats().TokensLeased, leased)
	assert.NoError(t, b.Close())
	assertWhole()
	finish(assertWhole)

	f.Remaining(harness.Key)
	assert.Equal(t, override.Burst, f.All().Admitted())
}
