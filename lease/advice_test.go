package lease_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestRemainingIsWithinTheSlackAndExactNearTheEnd(t *testing.T) {
	const nearTheEnd, gap = 30, 2 * ms
	eachFleet(t, []lease.Limit{lease.Quota(1000), lease.PerDay(1500)}, []int{1, 3, 8}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		left := limit.Burst
		for i := 0; left > 0; i++ {
			require.Less(w, i, 2*limit.Burst, "%d tokens are never admitted", left)
			d := w.allow(nodes[i%len(nodes)], key)
			if d.Allowed {
				left--
			}
			off := slackOf(limit)
			if len(nodes) > 3 { // Each node of a larger fleet also misses what the others admitted in the last TTL.
				off += min(limit.Burst-left, int(ttl/gap))
			}
			if left <= nearTheEnd {
				off = 0
			}
			require.InDelta(w, left, d.Remaining, float64(off), "call %d", i)
			time.Sleep(gap)
		}
	})
}

func TestNeverIsNotSaidWhileAnotherNodeHoldsTokens(t *testing.T) {
	eachInWorld(t, []lease.Limit{lease.Quota(100), lease.Quota(1000), lease.Quota(5000)}, func(w *world, limit lease.Limit) {
		a, b := w.node(limit), w.node(limit)
		admitted := w.take(a, key, 56)
		for d := w.allow(b, key); d.RetryAfter != lease.Never; d = w.allow(b, key) {
			require.Less(w, w.elapsed(), time.Minute, "a spent quota should say Never")
			if d.Allowed {
				admitted++
			}
			time.Sleep(d.RetryAfter)
		}
		assert.Equal(w, limit.Burst, admitted)
		assert.Zero(w, w.takeRest(limit))
	})
}

func TestALoneClientThatSleepsRetryAfterIsAdmittedAndGetsTheWholeRate(t *testing.T) {
	const sleeps = 200
	limits := []lease.Limit{lease.PerSecond(10), lease.PerSecond(100), lease.PerSecond(3).WithBurst(1), lease.PerMinute(300), lease.PerDay(10)}
	eachFleet(t, limits, []int{1, 3}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		admitted, refusedAgain := 0, 0
		for i := range sleeps {
			l := nodes[i%len(nodes)]
			d := w.allow(l, key)
			for ; d.Allowed; d = w.allow(l, key) {
				admitted++
			}
			require.LessOrEqual(w, d.RetryAfter, timeToRefill(limit, 1)+ttl/2, "sleep %d is much longer than a token takes", i)
			time.Sleep(d.RetryAfter)
			if w.allow(l, key).Allowed {
				admitted++
			} else {
				refusedAgain++
			}
		}
		assert.Zero(w, refusedAgain)
		refill := refillIn(limit, w.elapsed())
		between(w, limit.Burst+refill*9/10-slackOf(limit), admitted, limit.Burst+refill)
	})
}

func TestRetryAfterCountsTheTokensThatAnotherNodesWaiterIsDue(t *testing.T) {
	const wanted = 20
	eachInWorld(t, []lease.Limit{lease.PerHour(100), lease.PerMinute(30), lease.PerDay(5000)}, func(w *world, limit lease.Limit) {
		a, b := w.node(limit), w.node(limit)
		w.mustTake(a, limit.Burst)
		together(func() { assert.NoError(w, a.WaitN(w.Context(), key, wanted)) }, func() {
			time.Sleep(2 * ttl)
			d := w.allow(b, key)
			realWait := timeToRefill(limit, wanted+1) - w.elapsed()
			between(w, realWait-10*ms, d.RetryAfter, realWait+ttl)
			time.Sleep(d.RetryAfter)
			assert.Equal(w, 1, w.take(b, key, 2))
		})
	})
}

func TestAllowAllAdvisesTheLongestWaitInEitherOrder(t *testing.T) {
	type pair struct {
		quick, slow lease.Limit
		wait        time.Duration
	}
	for _, slowFirst := range []bool{false, true} {
		eachInWorld(t, []pair{
			{lease.PerSecond(1), lease.PerHour(1), time.Hour},
			{lease.PerMinute(1), lease.PerDay(1), 24 * time.Hour},
			{lease.PerSecond(1), lease.Quota(1), lease.Never},
		}, func(w *world, c pair) {
			checks := []lease.Check{{Limiter: w.named("quick", c.quick), Key: key}, {Limiter: w.named("slow", c.slow), Key: key}}
			if slowFirst {
				checks[0], checks[1] = checks[1], checks[0]
			}
			require.True(w, w.allowAll(checks...).Allowed)
			for range 40 { // The later refusals come from memory.
				d := w.allowAll(checks...)
				require.False(w, d.Allowed)
				require.InDelta(w, c.wait.Seconds(), d.RetryAfter.Seconds(), 0.5)
			}
		})
	}
}

func TestARefundOnAnotherNodeIsNotHiddenByARefusal(t *testing.T) {
	eachInWorld(t, []lease.Limit{lease.PerHour(2), lease.PerMinute(5), lease.PerDay(100), lease.Quota(2)}, func(w *world, limit lease.Limit) {
		a, b := w.node(limit), w.node(limit)
		w.mustTake(a, limit.Burst)
		require.False(w, w.allow(a, key).Allowed)
		require.NoError(w, b.Refund(w.Context(), key, 1))
		if d := w.allow(a, key); !d.Allowed {
			require.LessOrEqual(w, d.RetryAfter, ttl)
			time.Sleep(d.RetryAfter)
			w.mustTake(a, 1)
		}
		assert.False(w, w.allow(a, key).Allowed)
	})
}

func TestTheRefusalOfAWholeBurstAgreesWithItsAdvice(t *testing.T) {
	limits := []lease.Limit{lease.PerSecond(200), lease.PerSecond(1000), lease.PerSecond(100_000)}
	eachFleet(t, limits, []int{1, 2}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		small, large := nodes[:1], nodes[len(nodes)-1]
		require.Equal(w, 25, w.inTurn(small, 25, 200*ms))
		for range 25 {
			d, err := large.AllowN(w.Context(), key, limit.Burst)
			require.NoError(w, err)
			if !d.Allowed {
				require.Less(w, d.Remaining, limit.Burst)
				require.Positive(w, d.RetryAfter)
				require.LessOrEqual(w, d.RetryAfter, timeToRefill(limit, limit.Burst)+2*ttl)
			}
			w.inTurn(small, 1, 200*ms)
		}
		time.Sleep(quietTime)
		w.mustTake(large, limit.Burst)
	})
}

func TestAWaitThatAQuotaCannotMeetFailsAtOnceAndBlocksNobody(t *testing.T) {
	type call struct{ quota, left, wanted int }
	eachInWorld(t, []call{{100, 50, 60}, {100, 0, 1}, {10_000, 5000, 5001}}, func(w *world, c call) {
		a, b := w.node(lease.Quota(c.quota)), w.node(lease.Quota(c.quota))
		w.mustTake(a, c.quota-c.left)
		// A deadline would give the wait another reason to fail.
		ctx, cancel := context.WithCancel(w.Context())
		defer time.AfterFunc(time.Minute, cancel).Stop()
		assert.ErrorIs(w, a.WaitN(ctx, key, c.wanted), lease.ErrExceedsBurst)
		assert.Less(w, w.elapsed(), 10*roundTrip)
		assert.Equal(w, c.left, w.take(a, key, 1)+w.takeAll(b))
	})
}
