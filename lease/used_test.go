package lease_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// leasedCaps is the most that the nodes' pools can hold now.
func leasedCaps(nodes []*lease.Limiter) (tokens int) {
	for _, l := range nodes {
		tokens += int(l.Stats().LargestLease)
	}
	return tokens
}

func TestResetGivesTheWholeBurstToNodesThatAreStillCalling(t *testing.T) {
	eachFleet(t, []lease.Limit{lease.PerDay(1000), lease.Quota(1000), lease.PerHour(100)}, []int{1, 4}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		w.aboutRight(limit, limit.Burst, w.inTurn(nodes, limit.Burst+1000, 2*ms))
		require.NoError(w, nodes[0].Reset(w.Context(), key))
		w.aboutRight(limit, limit.Burst, w.inTurn(nodes, limit.Burst+1500, 2*ms))
	})
}

func TestAKeyHasWhatItWouldHaveHadOnceAnOverrideEnds(t *testing.T) {
	type episode struct {
		limit    lease.Limit
		used     int
		override lease.Limit
		calls    int
	}
	episodes := []episode{
		{lease.PerDay(50_000), 10, lease.PerMinute(10), 0},
		{lease.PerDay(50_000), 10, lease.PerMinute(10), 2},
		{lease.PerDay(50_000), 49_000, lease.Unlimited, 0},
		{lease.PerDay(50_000), 49_000, lease.PerSecond(100_000), 200},
		{lease.Quota(1000), 400, lease.Quota(10), 5},
		{lease.Quota(1000), 400, lease.Quota(5000), 100},
		{lease.Quota(1000), 400, lease.Blocked, 0},
		{lease.PerHour(600), 300, lease.PerSecond(5), 5},
	}
	for name, lasts := range map[string]time.Duration{"it expires": time.Second, "it is cleared": 0} {
		t.Run(name, func(t *testing.T) {
			eachInWorld(t, episodes, func(w *world, c episode) {
				l := w.node(c.limit)
				w.mustTake(l, c.used)
				require.NoError(w, l.Override(w.Context(), key, c.override, lasts))
				require.Equal(w, c.calls, w.take(l, key, c.calls))
				if time.Sleep(time.Second); lasts == 0 {
					require.NoError(w, l.ClearOverride(w.Context(), key))
				}
				w.aboutRight(c.limit, c.limit.Burst-c.used-c.calls, w.takeRest(c.limit))
			})
		})
	}
}

func TestCallsUnderAnUnlimitedOverrideDoNotRefillTheBucket(t *testing.T) {
	eachFleet(t, []lease.Limit{lease.PerDay(50_000), lease.Quota(2000)}, []int{1, 4}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		w.mustTake(nodes[0], limit.Burst-1000)
		require.NoError(w, nodes[0].Override(w.Context(), key, lease.Unlimited, time.Second))
		require.Equal(w, 100, w.inTurn(nodes, 100, 2*ms))
		between(w, 900, w.takeRest(limit), 1000+refillIn(limit, w.elapsed()))
	})
}

func TestAPassingSmallerLimitTakesOnlyWhatItAdmitted(t *testing.T) {
	type dip struct{ usual, small lease.Limit }
	eachInWorld(t, []dip{{lease.Quota(1_000_000), lease.Quota(100)}, {lease.PerDay(50_000), lease.PerMinute(10)}, {lease.PerDay(1000), lease.PerDay(10)}}, func(w *world, c dip) {
		var limit atomic.Pointer[lease.Limit]
		l := w.node(c.usual, lease.WithLimitFunc(func(string) lease.Limit { return *limit.Load() }))
		for _, now := range []lease.Limit{c.usual, c.small, c.usual} {
			limit.Store(&now)
			w.mustTake(l, 1)
			time.Sleep(2 * ttl)
		}
		between(w, c.usual.Burst-3, w.takeRest(c.usual), min(c.usual.Burst, c.usual.Burst-3+refillIn(c.usual, w.elapsed())))
	})
}

func TestARaisedBurstCanBeSpentAtOnce(t *testing.T) {
	type raise struct{ from, to lease.Limit }
	eachInWorld(t, []raise{{lease.Quota(1000), lease.Quota(5000)}, {lease.PerDay(1000), lease.PerDay(5000)}, {lease.PerMinute(10), lease.PerMinute(100)}}, func(w *world, c raise) {
		l := w.node(c.from)
		require.Equal(w, c.from.Burst, w.takeAll(l))
		require.NoError(w, l.Override(w.Context(), key, c.to, 0))
		w.aboutRight(c.to, c.to.Burst-c.from.Burst, w.takeAll(l))
	})
}

func TestALoweredBurstCutsABusyBucketToItAndNoFurther(t *testing.T) {
	lowerings := map[string]func(w *world, nodes []*lease.Limiter, to lease.Limit){
		"Override": func(w *world, nodes []*lease.Limiter, to lease.Limit) {
			require.NoError(w, nodes[0].Override(w.Context(), key, to, 0))
		},
		"SetLimit": func(w *world, nodes []*lease.Limiter, to lease.Limit) {
			for _, l := range nodes {
				require.NoError(w, l.SetLimit(to))
			}
		},
	}
	for name, lower := range lowerings {
		t.Run(name, func(t *testing.T) {
			eachFleet(t, []lease.Limit{lease.Quota(10_000), lease.PerDay(10_000)}, []int{1, 4}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
				require.Equal(w, 3500, w.inTurn(nodes, 3500, ms/2))
				caps, lowered := leasedCaps(nodes), limit.WithBurst(3000)
				require.Positive(w, caps)
				lower(w, nodes, lowered)
				between(w, 3000, w.takeRest(lowered), 3000+caps)
			})
		})
	}
}

func TestANodeWithASmallerLimitTakesOnlyWhatItAdmits(t *testing.T) {
	type pair struct{ large, small lease.Limit }
	eachInWorld(t, []pair{{lease.PerDay(1000), lease.PerDay(100)}, {lease.Quota(1000), lease.Quota(100)}, {lease.PerHour(300), lease.PerHour(5)}}, func(w *world, c pair) {
		require.Equal(w, 3, w.inTurn([]*lease.Limiter{w.node(c.large), w.node(c.small)}, 3, 2*time.Second))
		w.aboutRight(c.large, c.large.Burst-3, w.takeRest(c.large))
	})
}

func TestTheLargerLimitStandsForItsOwnNodesTTL(t *testing.T) {
	const long = 30 * time.Second
	type setting struct {
		smallTTL time.Duration
		clear    bool
	}
	eachInWorld(t, []setting{{ttl, false}, {100 * ms, false}, {long, true}}, func(w *world, c setting) {
		large, small := lease.PerDay(1000), lease.PerDay(100)
		a, b := w.node(large, lease.WithLeaseTTL(long)), w.node(small, lease.WithLeaseTTL(c.smallTTL))
		w.mustTake(a, 1)
		if time.Sleep(2 * time.Second); c.clear {
			require.NoError(w, a.ClearOverride(w.Context(), key))
		}
		d := w.allow(b, key)
		assert.Equal(w, [2]int{large.Burst, large.Burst - 2}, [2]int{d.Limit.Burst, d.Remaining})
		time.Sleep(long)
		assert.Equal(w, small.Burst, w.allow(b, key).Limit.Burst, "no node has named the larger limit for a TTL")
	})
}
