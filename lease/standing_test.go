package lease_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

const storeTimeout = localcache.DefaultTimeout

var visitors atomic.Int64

func visitor() string { return fmt.Sprint("visitor:", visitors.Add(1)) }

// visit sends a node 100 new users a second, until it is closed or the test ends.
func (w *world) visit(l *lease.Limiter) {
	var done sync.WaitGroup
	done.Go(func() {
		for w.Context().Err() == nil {
			if _, err := l.Allow(context.Background(), visitor()); errors.Is(err, lease.ErrClosed) {
				return
			}
			time.Sleep(10 * ms)
		}
	})
	w.Cleanup(done.Wait)
}

func (w *world) busyNode(limit lease.Limit, options ...lease.Option) *lease.Limiter {
	l := w.node(limit, append(options, lease.WithStandingLease())...)
	w.visit(l)
	return l
}

// busyFleet returns nodes that hold equal shares, which takes them at most five seconds.
func (w *world) busyFleet(size int, limit lease.Limit, options ...lease.Option) (nodes []*lease.Limiter) {
	for range size {
		nodes = append(nodes, w.busyNode(limit, options...))
		time.Sleep(13 * ms)
	}
	time.Sleep(5*time.Second - w.elapsed())
	for _, l := range nodes {
		require.InDelta(w, 1/float64(size), l.Stats().Standing.Share, 1e-9)
	}
	return nodes
}

// burst makes calls at once, on the nodes in turn. It counts those admitted, and returns the longest that one took.
func (w *world) burst(nodes []*lease.Limiter, key string, calls int) (admitted int, longest time.Duration) {
	var count atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for i := range calls {
		wg.Go(func() { count.Add(int64(w.take(nodes[i%len(nodes)], key, 1))) })
	}
	wg.Wait()
	return int(count.Load()), time.Since(start)
}

func (w *world) drain(nodes []*lease.Limiter, key string) int {
	admitted, _ := w.burst(nodes, key, 300)
	return admitted
}

func TestAShareAdmitsANewUserWithoutTheStore(t *testing.T) {
	for _, limit := range []lease.Limit{lease.PerSecond(20), lease.PerMinute(100), lease.PerHour(5000), lease.PerDay(100_000)} {
		inWorld(t, func(w *world) {
			nodes := w.busyFleet(4, limit)
			before, _ := w.counts()
			stats := nodes[0].Stats()
			time.Sleep(10 * time.Second)
			syncs, _ := w.counts()
			between(w, 4*79, syncs-before, 4*81) // the heartbeats alone
			between(w, 999, nodes[0].Stats().Standing.Admitted-stats.Standing.Admitted, 1001)

			start := time.Now()
			d := w.allow(nodes[1], key)
			assert.Equal(w, start, time.Now())
			assert.True(w, d.Allowed)
			assert.Equal(w, limit.Burst-1, d.Remaining)
			d, err := nodes[1].Peek(w.Context(), key)
			require.NoError(w, err)
			assert.Equal(w, limit.Burst-1, d.Remaining)
			b, err := nodes[2].Inspect(w.Context(), key)
			require.NoError(w, err)
			assert.False(w, b.Stored)
			assert.Len(w, b.Shares, 4)
		})
	}
}

func TestAFreshKeyGetsExactlyItsBurstBesideShares(t *testing.T) {
	for _, size := range []int{1, 3, 8} {
		inWorld(t, func(w *world) {
			nodes := w.busyFleet(size, lease.PerMinute(100))
			for i, on := range [][]*lease.Limiter{nodes, nodes[:1], nodes, nodes[:1], nodes} {
				admitted, longest := w.burst(on, fmt.Sprint(key, i), 130)
				assert.Equal(w, 100, admitted)
				between(w, roundTrip, longest, storeTimeout)
				time.Sleep(31 * ms) // to meet the heartbeats in another phase
			}
			assert.Equal(w, 100, w.take(nodes[0], "one by one", 130))
			d, err := nodes[0].AllowN(w.Context(), "in one call", 100)
			assert.True(w, d.Allowed, err)

			b, err := nodes[0].Inspect(w.Context(), "one by one")
			require.NoError(w, err)
			assert.True(w, b.Standing)
			between(w, 45*time.Second, b.RecalledFor, 2*time.Minute)
			assert.Equal(w, 7, nodes[size-1].Stats().Standing.RecalledKeys)
		})
	}
}

func TestARecallWorksWhileNoNodeIsAMember(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := []*lease.Limiter{w.node(lease.PerMinute(100), lease.WithStandingLease()), w.node(lease.PerMinute(100), lease.WithStandingLease())}
		admitted, longest := w.burst(nodes, key, 130)
		assert.Equal(w, 100, admitted)
		between(w, 3*roundTrip, longest, 20*ms)
		assert.Zero(w, nodes[0].Stats().Standing.Share)
	})
}

func TestARecalledKeyGoesBackToTheShares(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerSecond(10).WithBurst(40))
		admitted, d := 0, w.allow(nodes[1], key)
		for ; d.Allowed; d = w.allow(nodes[admitted%2], key) {
			admitted++
		}
		between(w, 40, admitted, 42)
		time.Sleep(d.RetryAfter)
		assert.True(w, w.allow(nodes[0], key).Allowed)

		time.Sleep(20 * time.Second)
		remote := nodes[0].Stats().Remote
		assert.Equal(w, 9, w.take(nodes[0], key, 9))
		assert.Equal(w, remote, nodes[0].Stats().Remote)
		between(w, 31, w.drain(nodes, key), 33)
	})
}

func TestAHotKeyIsLeasedBesideShares(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerSecond(5000).WithBurst(1000))
		before := nodes[0].Stats().Syncs
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() { admitted.Add(int64(w.offer(nodes[i%2], 2000, 20*time.Second))) })
		}
		callers.Wait()
		between(w, 99_500, int(admitted.Load()), 101_100)
		between(w, 160, nodes[0].Stats().Syncs-before, 500) // of which 160 are heartbeats
	})
}

func TestWaitChargeAndRefundBesideShares(t *testing.T) {
	inWorld(t, func(w *world) {
		limit, ctx := lease.PerMinute(100), w.Context()
		nodes := w.busyFleet(4, limit)

		tokens, over := w.loop(nodes[0], limit, 3, 1, 30*time.Second)
		between(w, 148, tokens, 150)
		assert.Zero(w, over)

		require.NoError(w, nodes[0].Charge(ctx, "small charge", 10))
		assert.Equal(w, 90, w.drain(nodes, "small charge"))

		require.NoError(w, nodes[0].Charge(ctx, "debt", 200))
		time.Sleep(storeTimeout)
		assert.Zero(w, w.drain(nodes, "debt"))
		between(w, 60*time.Second, w.allow(nodes[1], "debt").RetryAfter, 61*time.Second)

		assert.Equal(w, 10, w.take(nodes[0], "refunded", 10))
		require.NoError(w, nodes[0].Refund(ctx, "refunded", 7))
		assert.Equal(w, 97, w.drain(nodes, "refunded"))
		require.NoError(w, nodes[1].Refund(ctx, "refunded", 20))
		assert.Equal(w, 20, w.drain(nodes, "refunded"))
	})
}

func TestAllowAllGivesBackToAShare(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(4, lease.PerMinute(100))
		quota := w.named("quota", lease.Quota(3))
		admitted := 0
		for range 12 {
			d, err := lease.AllowAll(w.Context(), lease.Check{Limiter: nodes[0], Key: key}, lease.Check{Limiter: quota, Key: key})
			if require.NoError(w, err); d.Allowed {
				admitted++
			}
		}
		assert.Equal(w, 3, admitted)
		assert.Equal(w, 97, w.drain(nodes, key))
	})
}

func TestEachKeyHasAShareOfItsOwnLimit(t *testing.T) {
	limits := map[string]lease.Limit{"paid": lease.PerMinute(200), "quota": lease.Quota(60), "blocked": lease.Blocked, "slow": lease.PerDay(50), "free": lease.Unlimited}
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(4, lease.PerMinute(100), lease.WithLimitFunc(func(key string) lease.Limit {
			if limit, ok := limits[key]; ok {
				return limit
			}
			return lease.PerMinute(100)
		}))
		for key, want := range map[string]int{"paid": 200, "quota": 60, "blocked": 0, "slow": 50, "free": 300, "usual": 100} {
			assert.Equal(w, want, w.drain(nodes, key), key)
		}
	})
}

func TestShadowModeBesideShares(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerMinute(100), lease.WithShadow())
		assert.Equal(w, 300, w.drain(nodes, key))
		assert.EqualValues(w, 200, nodes[0].Stats().Shadowed+nodes[1].Stats().Shadowed)
	})
}

func TestChangesBindShares(t *testing.T) {
	inWorld(t, func(w *world) {
		limit, ctx := lease.PerMinute(100), w.Context()
		operator := w.node(limit) // it has no standing lease
		require.NoError(w, operator.Override(ctx, "blocked before", lease.Blocked, 0))
		nodes := w.busyFleet(4, limit)
		assert.Zero(w, w.drain(nodes, "blocked before"))

		for _, key := range []string{"blocked", "paused", "lowered", "raised", "reset"} {
			assert.Equal(w, 8, w.take(nodes[3], key, 8))
		}
		time.Sleep(10 * ms)
		require.NoError(w, nodes[0].Override(ctx, "here", lease.Blocked, 0))
		assert.False(w, w.allow(nodes[0], "here").Allowed)
		require.NoError(w, operator.Override(ctx, "blocked", lease.Blocked, 0))
		require.NoError(w, operator.Pause(ctx, "paused", time.Hour))
		require.NoError(w, operator.Override(ctx, "lowered", lease.PerMinute(10), time.Hour))
		require.NoError(w, operator.Override(ctx, "raised", lease.PerHour(200), time.Hour))
		require.NoError(w, operator.Reset(ctx, "reset"))
		time.Sleep(storeTimeout)
		for key, want := range map[string]int{"blocked": 0, "paused": 0, "lowered": 10, "raised": 192, "reset": 100} {
			assert.Equal(w, want, w.drain(nodes, key), key)
		}

		// Once the recalls have ended, only the roster's memory of the overrides holds the shares.
		time.Sleep(5 * time.Minute)
		newcomer := w.busyNode(limit)
		time.Sleep(time.Minute)
		require.Positive(w, newcomer.Stats().Standing.Share)
		for _, key := range []string{"blocked before", "blocked", "paused"} {
			assert.False(w, w.allow(newcomer, key).Allowed, key)
		}
		require.NoError(w, operator.ClearOverride(ctx, "here"))
		time.Sleep(storeTimeout)
		remote := newcomer.Stats().Remote
		assert.True(w, w.allow(newcomer, "here").Allowed)
		assert.Equal(w, remote, newcomer.Stats().Remote)
	})
}

func TestAKeyThatWasSpentBeforeTheOptionGetsNoShare(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.PerHour(5000)
		d, err := w.node(limit).AllowN(w.Context(), key, 5000)
		require.True(w, d.Allowed, err)
		between(w, 6, w.drain(w.busyFleet(2, limit), key), 7) // five seconds' refill
	})
}

func TestAnOverrideRefillsAtItsWholeRateBesideShares(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerMinute(100), lease.WithStandingLease())
		require.NoError(w, l.Override(w.Context(), key, lease.PerHour(60), 0))
		assert.Equal(w, 60, w.take(l, key, 61))
		time.Sleep(50 * time.Minute)
		assert.Equal(w, 50, w.take(l, key, 61))
	})
}

func TestAnOverrideDoesNotRefillWhatSharesStillDo(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(1, lease.PerMinute(100))
		require.Equal(w, 58, w.take(nodes[0], key, 58))
		require.NoError(w, nodes[0].Override(w.Context(), key, lease.PerMinute(100).WithBurst(200), 0))
		time.Sleep(6 * time.Second) // which refills 10
		between(w, 150, w.drain(nodes, key), 152)
	})
}

func TestANodeWithASmallerLimitDoesNotWipeWhatOtherSharesAdmitted(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerMinute(100))
		require.Equal(w, 20, w.take(nodes[0], key, 20))
		require.NoError(w, nodes[1].SetLimit(lease.PerMinute(10)))
		small := w.take(nodes[1], key, 20) // Its sync is the first that the bucket sees.
		between(w, 78, small+w.drain(nodes[:1], key), 80)
	})
}

func TestAResetGivesOneBurstBesideShares(t *testing.T) {
	for _, size := range []int{1, 4} {
		inWorld(t, func(w *world) {
			nodes := w.busyFleet(size, lease.PerMinute(100))
			w.take(nodes[0], key, 10)
			require.NoError(w, nodes[0].Reset(w.Context(), key))
			assert.Equal(w, 100, w.drain(nodes, key))
		})
	}
}

func TestARefundDuringARecallCounts(t *testing.T) {
	for _, after := range []time.Duration{0, 20 * ms, 500 * ms} {
		inWorld(t, func(w *world) {
			nodes := w.busyFleet(2, lease.PerMinute(100))
			assert.Equal(w, 44, w.take(nodes[0], key, 44))
			time.Sleep(after)
			require.NoError(w, nodes[0].Refund(w.Context(), key, 40))
			time.Sleep(storeTimeout)
			between(w, 96, w.drain(nodes, key), 97)
		})
	}
}

func TestADebtThatGrowsOrNeverEndsIsRecalledOnlyAFewTimes(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(100), lease.WithStandingLease())
		require.NoError(w, l.Charge(w.Context(), key, math.MaxInt32))
		time.Sleep(time.Second)
		between(w, 3, l.Stats().Syncs, 6)
	})
	inWorld(t, func(w *world) {
		l := w.node(lease.PerMinute(100), lease.WithStandingLease())
		require.NoError(w, l.Override(w.Context(), key, lease.PerSecond(5000), 20*time.Second))
		between(w, 37_000, w.offer(l, 2000, 19*time.Second), 38_000)
		between(w, 1, l.Stats().Standing.Recalls, 5)
		time.Sleep(3 * time.Minute)
		b, err := l.Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.Zero(w, b.RecalledFor)
	})
}

// A burst must get the whole of the smaller limit, though each call needs both.
func TestABurstOfAllowAllGetsAllOfTwoSimilarLimits(t *testing.T) {
	for _, options := range [][]lease.Option{nil, {lease.WithStandingLease()}} {
		inWorld(t, func(w *world) {
			var checks [4][]lease.Check
			for i := range checks {
				for name, limit := range map[string]lease.Limit{"a": lease.PerMinute(100), "b": lease.PerHour(120)} {
					l := w.named(name, limit, options...)
					if checks[i] = append(checks[i], lease.Check{Limiter: l, Key: key}); options != nil {
						w.visit(l)
					}
					time.Sleep(7 * ms)
				}
			}
			time.Sleep(5 * time.Second)
			var admitted atomic.Int64
			var callers sync.WaitGroup
			for i := range 200 {
				callers.Go(func() {
					if d, err := lease.AllowAll(w.Context(), checks[i%4]...); assert.NoError(w, err) && d.Allowed {
						admitted.Add(1)
					}
				})
			}
			callers.Wait()
			assert.EqualValues(w, 100, admitted.Load())
		})
	}
}
