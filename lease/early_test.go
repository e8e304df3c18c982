package lease_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestAFreshKeyAdmitsAllOfASmallBurst(t *testing.T) {
	limits := []lease.Limit{lease.PerMinute(100), lease.PerSecond(50), lease.PerHour(256), lease.PerDay(200), lease.Quota(256)}
	eachFleet(t, limits, []int{1, 4, 16}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		require.Equal(w, limit.Burst, w.inTurn(nodes, limit.Burst, 2*ms))
		assert.LessOrEqual(w, w.inTurn(nodes, 50, 2*ms), refillIn(limit, w.elapsed()))
	})
}

func TestAFreshKeyAdmitsALargeBurstLessTheSlack(t *testing.T) {
	limits := []lease.Limit{lease.PerMinute(600), lease.PerDay(1000), lease.Quota(500)}
	eachFleet(t, limits, []int{1, 4, 16}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
		promised := limit.Burst - slackOf(limit)
		require.Equal(w, promised, w.inTurn(nodes, promised, ms))
		w.aboutRight(limit, limit.Burst, promised+w.takeRest(limit))
	})
}

func TestASmallQuotaIsWholeWhenItsCallsMoveToAnotherNode(t *testing.T) {
	eachInWorld(t, []struct{ quota, used int }{{100, 56}, {100, 20}, {256, 30}, {20, 10}}, func(w *world, c struct{ quota, used int }) {
		a, b := w.node(lease.Quota(c.quota)), w.node(lease.Quota(c.quota))
		require.Equal(w, c.used, w.take(a, key, c.used))
		assert.Equal(w, c.quota-c.used, w.take(b, key, c.quota-c.used))
		assert.Equal(w, lease.Never, w.allow(b, key).RetryAfter)
		assert.Zero(w, w.takeRest(lease.Quota(c.quota)))
	})
}

func TestARaisedLimitAdmitsAKeyThatWasDrainedAndIdle(t *testing.T) {
	type raise struct{ from, to lease.Limit }
	eachInWorld(t, []raise{
		{lease.PerDay(10), lease.PerSecond(100)},
		{lease.PerDay(10), lease.PerSecond(10)},
		{lease.PerDay(10), lease.PerDay(1000)},
		{lease.Quota(10), lease.Quota(50)},
		{lease.Quota(10), lease.PerMinute(10)},
	}, func(w *world, c raise) {
		l := w.node(c.from)
		require.Equal(w, c.from.Burst, w.take(l, key, c.from.Burst+1))
		time.Sleep(time.Minute)
		require.NoError(w, l.SetLimit(c.to))
		time.Sleep(10 * time.Minute)
		between(w, max(1, c.to.Burst-c.from.Burst), w.takeAll(l), min(c.to.Burst+1, c.to.Burst-c.from.Burst+refillIn(c.to, w.elapsed())))
	})
}

func TestACallForExactlyWhatIsLeftOfAQuotaIsAdmitted(t *testing.T) {
	for seed := range uint64(6) {
		eachFleet(t, []lease.Limit{lease.Quota(1e8), lease.Quota(2e9)}, []int{1, 3}, func(w *world, limit lease.Limit, nodes []*lease.Limiter) {
			random, left := rand.New(rand.NewPCG(seed, 0)), limit.Burst
			for i := range 200 {
				n := 1 + random.IntN(1000)
				w.mustTake(nodes[i%len(nodes)], n)
				left -= n
				time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
			}
			time.Sleep(quietTime)
			w.mustTake(nodes[0], left)
			assert.False(w, w.allow(nodes[0], key).Allowed)
		})
	}
}
