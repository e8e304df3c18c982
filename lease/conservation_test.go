package lease_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// withStalls runs a test for each thing that can become of a sync while Redis
// or the process stands still. The test gets a node, and a function that stalls
// it for d while another function runs.
func withStalls(t *testing.T, limit lease.Limit, d time.Duration, test func(w *world, l *lease.Limiter, stall func(meanwhile func()))) {
	stallWith := func(start, end func()) func(func()) {
		return func(meanwhile func()) {
			start()
			together(meanwhile, func() { time.Sleep(d); end() })
		}
	}
	t.Run("syncs are dropped", func(t *testing.T) {
		inWorld(t, func(w *world) {
			test(w, w.node(limit), stallWith(func() { w.setAway(errFrozen) }, func() { w.setAway(nil) }))
		})
	})
	t.Run("syncs run late", func(t *testing.T) {
		inWorld(t, func(w *world) {
			store := &faultyStore{Store: w}
			test(w, w.nodeOn(store, limit), stallWith(func() { store.stall(d) }, func() {}))
		})
	})
	t.Run("replies are lost", func(t *testing.T) {
		inWorld(t, func(w *world) {
			store := &faultyStore{Store: w}
			test(w, w.nodeOn(store, limit), stallWith(func() { store.loseReplies(1000) }, func() { store.loseReplies(0) }))
		})
	})
	t.Run("connections freeze", func(t *testing.T) {
		onMiniredis(t, func(w redisWorld) {
			store, network := w.connect()
			network.SetLatency(roundTrip)
			test(w.world, w.nodeOn(store, limit), stallWith(network.Freeze, network.Heal))
		})
	})
}

func TestAStallLosesNoToken(t *testing.T) {
	for _, limit := range []lease.Limit{lease.Quota(10_000), lease.PerDay(50_000)} {
		for _, d := range []time.Duration{1200 * ms, 10 * time.Second} {
			t.Run(limit.String()+" for "+d.String(), func(t *testing.T) {
				withStalls(t, limit, d, func(w *world, l *lease.Limiter, stall func(func())) {
					require.Equal(w, 100, w.take(l, key, 100))
					require.Equal(w, 1, l.Stats().Leases)
					stall(func() {})
					time.Sleep(ttl)
					require.NoError(w, l.Close())
					w.aboutRight(limit, limit.Burst-100, w.takeRest(limit))
				})
			})
		}
	}
}

func TestAChargeOrARefundDuringAStallCountsOnce(t *testing.T) {
	limit := lease.Quota(1000)
	for name, c := range map[string]struct {
		settle func(*lease.Limiter, context.Context, string, int) error
		left   int
	}{"charge": {(*lease.Limiter).Charge, 400}, "refund": {(*lease.Limiter).Refund, 600}} {
		t.Run(name, func(t *testing.T) {
			withStalls(t, limit, 1500*ms, func(w *world, l *lease.Limiter, stall func(func())) {
				w.mustTake(l, 500)
				stall(func() { assert.NoError(w, c.settle(l, w.Context(), key, 100)) })
				assert.Equal(w, c.left, w.takeRest(limit))
			})
		})
	}
}

func TestChargesAndRefundsCountOnceThoughRepliesAreLost(t *testing.T) {
	const rounds, charged, refunded = 60, 70, 20
	limit := lease.Quota(10_000)
	withLostReplies(t, limit, func(w *world, l *lease.Limiter, loseNext func()) {
		for i := range rounds {
			if i%10 == 0 {
				loseNext()
			}
			require.NoError(w, l.Charge(w.Context(), key, charged))
			if i%10 == 5 {
				loseNext()
			}
			require.NoError(w, l.Refund(w.Context(), key, refunded))
		}
		require.NoError(w, l.Close())
		assert.Equal(w, limit.Burst-rounds*(charged-refunded), w.takeAll(w.node(limit, lease.WithLeaseSize(1), lease.WithStoreTimeout(time.Minute))))
	})
}

func TestALostReplyDoesNotCostAQuotaItsOnlyToken(t *testing.T) {
	withLostReplies(t, lease.Quota(1), func(w *world, l *lease.Limiter, loseNext func()) {
		for i := range 100 {
			if i%10 == 0 {
				loseNext()
			}
			user := strconv.Itoa(i)
			d, err := l.Allow(w.Context(), user)
			if err != nil { // The client was told of the fault, so it tries again.
				require.ErrorIs(w, err, lease.ErrUnavailable)
				time.Sleep(ttl)
				d = w.allow(l, user)
			}
			require.True(w, d.Allowed, "user %d", i)
			require.False(w, w.allow(l, user).Allowed, "user %d", i)
		}
	})
}

func TestCallersWhoLeaveWhileTheirSyncIsInFlightSpendNothing(t *testing.T) {
	calls := map[string]func(context.Context, *lease.Limiter) error{
		"Wait":  func(ctx context.Context, l *lease.Limiter) error { return l.Wait(ctx, key) },
		"Allow": func(ctx context.Context, l *lease.Limiter) error { _, err := l.Allow(ctx, key); return err },
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			eachFleet(t, []lease.Limit{lease.Quota(50), lease.Quota(100), lease.PerDay(100)}, []int{1, 4}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
				for i := range 50 {
					ctx, cancel := context.WithCancel(w.Context())
					time.AfterFunc(roundTrip/4, cancel)
					require.ErrorIs(w, call(ctx, nodes[i%len(nodes)]), context.Canceled)
					time.Sleep(ttl / 2)
				}
				assert.Equal(w, limit.Burst, w.takeRest(limit))
			})
		})
	}
}

func TestTheTurnOfACancelledWaiterPassesToTheNext(t *testing.T) {
	type load struct {
		limit lease.Limit
		nodes int
		d     time.Duration
	}
	eachInWorld(t, []load{
		{lease.PerSecond(100), 8, 10 * time.Second},
		{lease.PerSecond(100).WithBurst(1), 8, 30 * time.Second},
		{lease.PerSecond(100).WithBurst(10), 1, 10 * time.Second},
		{lease.PerMinute(1200).WithBurst(5), 3, 20 * time.Second},
	}, func(w *world, c load) {
		nodes := w.nodes(c.nodes, c.limit)
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for i := 0; w.elapsed() < c.d; i++ {
			// A deadline would let the limiter refuse at once, and reserve nothing.
			ctx, cancel := context.WithCancel(w.Context())
			time.AfterFunc(200*ms, cancel)
			wg.Go(func() {
				if nodes[i%c.nodes].Wait(ctx, key) == nil {
					admitted.Add(1)
				}
			})
			time.Sleep(timeToRefill(c.limit, 1) / 2)
		}
		wg.Wait()
		between(w, refillIn(c.limit, c.d)*9/10, int(admitted.Load()), c.limit.Burst+refillIn(c.limit, w.elapsed()))
	})
}

func TestARefundComesBackWholeWhileANodeHoldsALease(t *testing.T) {
	type refund struct {
		tokens    int
		viaHolder bool
	}
	// The larger refunds fill the bucket to the brim, where a lease's cap is in their way.
	refunds := []refund{{100, true}, {100, false}, {120, true}, {120, false}}
	for _, limit := range []lease.Limit{lease.Quota(1000), lease.Quota(10_000), lease.PerDay(5000)} {
		t.Run(limit.String(), func(t *testing.T) {
			eachInWorld(t, refunds, func(w *world, c refund) {
				refunder, holder := w.node(limit), w.node(limit)
				w.mustTake(refunder, 100)
				require.Equal(w, 20, w.take(holder, key, 20))
				require.Equal(w, 1, holder.Stats().Leases)
				if c.viaHolder {
					refunder = holder
				}
				require.NoError(w, refunder.Refund(w.Context(), key, c.tokens))
				w.aboutRight(limit, limit.Burst-120+c.tokens, w.takeRest(limit))
			})
		})
	}
}

// In each story the holder has admitted tokens that the store has yet to hear of, and another
// node refunds them. So the store takes the bucket for full, while it is not.
func TestARefundThatOvertakesTheReportOfItsTokensIsKept(t *testing.T) {
	const admitted = 20
	stories := map[string]func(w *world, holder, other, third *lease.Limiter){
		"the holder then refunds what the other took": func(w *world, holder, other, _ *lease.Limiter) {
			require.NoError(w, other.Refund(w.Context(), key, admitted))
			w.mustTake(other, 30)
			require.NoError(w, holder.Refund(w.Context(), key, 30))
		},
		"a departed caller's tokens come back after it": func(w *world, _, other, third *lease.Limiter) {
			const delay = 10 * time.Millisecond
			w.setDelay(delay)
			ctx, cancel := context.WithTimeout(w.Context(), delay/4)
			defer cancel()
			_, err := third.AllowN(ctx, key, 5)
			require.ErrorIs(w, err, context.DeadlineExceeded)
			require.NoError(w, other.Refund(w.Context(), key, admitted))
		},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			eachInWorld(t, []lease.Limit{lease.Quota(10_000), lease.PerDay(5000)}, func(w *world, limit lease.Limit) {
				holder, other := w.node(limit), w.node(limit)
				require.Equal(w, admitted, w.take(holder, key, admitted))
				require.Equal(w, 1, holder.Stats().Leases)
				story(w, holder, other, w.node(limit))
				w.aboutRight(limit, limit.Burst, w.takeRest(limit))
			})
		})
	}
}

func TestWarmUpDelaysTokensAndDestroysNone(t *testing.T) {
	const warmUp = 10 * time.Second
	eachInWorld(t, []lease.Limit{lease.Quota(900), lease.Quota(90), lease.PerDay(900)}, func(w *world, limit lease.Limit) {
		l := w.node(limit, lease.WithWarmUp(warmUp))
		admitted := w.take(l, key, 1) + w.takeAll(l)
		between(w, limit.Burst/3, admitted, limit.Burst/3+limit.Burst/100+1)
		for w.elapsed() < warmUp+2*ttl { // Any traffic keeps the key warm.
			time.Sleep(ttl)
			admitted += w.take(l, key, 1)
		}
		w.aboutRight(limit, limit.Burst, admitted+w.takeAll(l))
	})
}

func TestCloseReturnsOnlyAfterTheLastGiveBack(t *testing.T) {
	limit := lease.Quota(10_000)
	for round := range 100 {
		inWorld(t, func(w *world) {
			l := w.node(limit)
			var admitted atomic.Int64
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() {
					for d, err := l.Allow(w.Context(), key); err == nil; d, err = l.Allow(w.Context(), key) {
						if d.Allowed {
							admitted.Add(1)
						}
						time.Sleep(roundTrip)
					}
				})
			}
			// Replies land on whole round trips, so Close races with them.
			time.Sleep(time.Duration(1+round%25) * roundTrip)
			require.NoError(w, l.Close())
			bucket, err := w.Inspect(w.Context(), "api", key)
			require.NoError(w, err)
			callers.Wait()
			assert.Empty(w, bucket.Leases)
			assert.InDelta(w, limit.Burst-int(admitted.Load()), bucket.Level, 1e-6)
		})
	}
}
