package e2e_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// standingLimit refills so slowly that a test can count its tokens. Its standing lease holds 15.
var standingLimit = lease.PerHour(1200).WithBurst(100)

// newStandingFleet has a long TTL, so that no member lapses on a busy machine. Its timeout
// makes a heartbeat of a second, and is long enough for a recall there.
func newStandingFleet(t *testing.T, s harness.Site) *harness.Fleet {
	return harness.NewFleet(t, s, standingLimit, lease.WithStandingLease(), lease.WithLeaseTTL(8*time.Second), harness.NoTimeout)
}

// checkBurst sends 130 calls at once, and checks that the fleet admits the burst and what refilled meanwhile.
func checkBurst(t *testing.T, nodes []*harness.Node, key string) {
	t.Helper()
	start, admitted := time.Now(), atomic.Int64{}
	calls := make([]*harness.Node, 130)
	for i := range calls {
		calls[i] = nodes[i%len(nodes)]
	}
	harness.AtOnce(calls, func(n *harness.Node) { admitted.Add(int64(n.Take(key, 1))) })
	harness.AssertBetween(t, 100, admitted.Load(), 100+int64(float64(standingLimit.Rate)*time.Since(start).Seconds()), "admitted")
}

func useShares(t *testing.T, s harness.Site) (*harness.Fleet, []*harness.Node) {
	ctx, f := t.Context(), newStandingFleet(t, s)
	blocked := harness.ManyKeys(20) // on every shard
	for _, key := range blocked {
		require.NoError(t, f.Store.Apply(ctx, harness.FleetName, key, lease.Change{Op: lease.OpOverride, Limit: lease.Blocked, For: lease.Never}))
	}
	nodes := f.JoinMany(3)
	harness.AwaitShares(nodes)
	for _, key := range blocked {
		assert.Zero(t, nodes[1].Take(key, 1))
	}
	assert.Len(t, f.Bucket(harness.Key).Shares, 3)
	checkBurst(t, nodes, harness.Key)
	assert.Positive(t, f.Bucket(harness.Key).RecalledFor)

	const notText = "\xff\x00 {a}\""
	require.NoError(t, f.Store.Apply(ctx, harness.FleetName, notText, lease.Change{Op: lease.OpPause, For: time.Hour}))
	harness.Eventually(t, "the pause binds", func() bool { return nodes[2].Stats().Standing.RecalledKeys == len(blocked)+2 })
	assert.Zero(t, nodes[2].Take(notText, 1))
	require.NoError(t, nodes[2].Close())
	checkBurst(t, nodes[:2], "after a node has left")
	return f, nodes[:2]
}

func TestTheStandingLeaseOnEveryServer(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f, nodes := useShares(t, s)
		require.NoError(t, f.Store.Apply(t.Context(), harness.FleetName, "blocked", lease.Change{Op: lease.OpPause, For: time.Hour}))
		require.NoError(t, f.Redis.Del(t.Context(), f.Store.Key("", protocol.RosterKey(harness.FleetName))).Err())
		harness.Eventually(t, "the loss of the roster is known", func() bool { return len(f.Bucket("blocked").Shares) == len(nodes) })
		harness.AwaitShares(nodes)
		assert.Zero(t, nodes[0].Take("blocked", 1))
		checkBurst(t, nodes, "on the new roster")
	})
}

func TestTheStandingLeaseOnClusterWithTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	c, rules := newCluster(t), documentedGrants(t)
	for _, server := range c.Servers {
		grant(t, server, rules.limiter, rules.cluster, rules.scan)
	}
	f, nodes := useShares(t, harness.Site{Connect: func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Servers[0].Addr()}, Username: aclUser, Password: aclPassword})
	}})
	c.MoveSlot(t, f.Store.Key("", protocol.RosterKey(harness.FleetName)), func() { checkBurst(t, nodes, "while the roster moves") })
	for i, keys := range c.keys {
		checkBurst(t, nodes, keys[len(keys)-1])
		assert.Empty(t, denied(t, c.Servers[i]))
	}
}

func TestTheStandingLeaseThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	pair := redistest.Sentinel(t)
	_, nodes := useShares(t, harness.Site{Connect: func() redis.UniversalClient { return pair.Client(t) }})
	pair.Primary.Kill()
	for i, n := range nodes {
		harness.Eventually(t, "the node is back", func() bool { return n.Reset(t.Context(), strconv.Itoa(i)) == nil && !n.Stats().Outage })
	}
	harness.AwaitShares(nodes)
	assert.Zero(t, nodes[0].Take(harness.ManyKeys(1)[0], 1))
	beats := nodes[1].Stats().Standing.Heartbeats
	harness.Eventually(t, "heartbeats go on", func() bool { return nodes[1].Stats().Standing.Heartbeats > beats+1 })
	start, admitted := time.Now(), nodes[0].Take("after the failover", 130)
	// A member that lapsed in the failover may count as having spent its share.
	harness.AssertBetween(t, 100-15, admitted, 100+int(float64(standingLimit.Rate)*time.Since(start).Seconds()), "admitted")
}

func TestAnOperatorNeedsNoNewPermissionAndANodeWithoutScanTakesNoShare(t *testing.T) {
	t.Parallel()
	server, rules := redistest.Real(t), documentedGrants(t)
	grant(t, server, rules.limiter)
	f := newStandingFleet(t, asUser(server))
	n := f.Join()
	harness.Eventually(t, "the survey is tried", func() bool {
		n.Visit()
		return len(denied(t, server)) > 0
	})
	assert.Equal(t, []string{"scan"}, denied(t, server))
	checkBurst(t, []*harness.Node{n}, harness.Key)
	assert.Zero(t, n.Stats().Standing.Admitted)

	member := newStandingFleet(t, harness.SiteAt(server.Addr())).Join()
	harness.AwaitShares([]*harness.Node{member})
	require.NoError(t, f.Store.Apply(t.Context(), harness.FleetName, "blocked", lease.Change{Op: lease.OpPause, For: time.Hour}))
	harness.Eventually(t, "the pause binds", func() bool { return member.Stats().Standing.RecalledKeys == 2 })
	assert.Zero(t, member.Take("blocked", 1))
}
