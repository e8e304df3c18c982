package lease_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// syncsPerCheck has 4 nodes each make Poisson calls with a check for each limit, all of them admitted.
func syncsPerCheck(t *testing.T, perSecond float64, limits ...lease.Limit) (ratio float64) {
	inWorld(t, func(w *world) {
		const calls = 150
		var nodes []func()
		for node := range uint64(4) {
			var checks []lease.Check
			for i, limit := range limits {
				checks = append(checks, lease.Check{Limiter: w.named(strconv.Itoa(i), limit), Key: key})
			}
			nodes = append(nodes, func() {
				random := rand.New(rand.NewPCG(node, 1))
				for range calls {
					time.Sleep(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
					assert.True(w, w.allowAll(checks...).Allowed)
				}
			})
		}
		together(nodes...)
		syncs, _ := w.counts()
		ratio = float64(syncs) / float64(len(nodes)*calls*len(limits))
	})
	return ratio
}

func TestAllowAllLeasesAsEarlyAsOneLimit(t *testing.T) {
	for _, limit := range []lease.Limit{lease.PerSecond(1000), lease.PerMinute(6000), lease.Quota(1_000_000)} {
		for _, perSecond := range []float64{5, 20} {
			one, two := syncsPerCheck(t, perSecond, limit), syncsPerCheck(t, perSecond, limit, limit)
			t.Logf("%v at %v calls a second a node: %.3f syncs a check alone, %.3f in a pair", limit, perSecond, one, two)
			assert.InEpsilon(t, one, two, 0.1)
			assert.Less(t, two, 0.5)
		}
	}
}

func TestAdmittedColdChecksCostOneSyncEach(t *testing.T) {
	eachInWorld(t, []int{2, 3, 20}, func(w *world, n int) {
		limits := []lease.Limit{lease.PerSecond(10), lease.PerDay(1000), lease.Quota(50_000)}
		checks := make([]lease.Check, n)
		for i := range checks {
			checks[i].Limiter = w.named(strconv.Itoa(i), limits[i%len(limits)])
		}
		const users = 10
		for user := range users {
			for i := range checks {
				checks[i].Key = strconv.Itoa(user)
			}
			require.True(w, w.allowAll(checks...).Allowed)
		}
		time.Sleep(10 * ttl)
		syncs, roundTrips := w.counts()
		assert.Equal(w, []int{users * n, users}, []int{syncs, roundTrips})
	})
}

func TestAClashIsFoundAmongManyChecks(t *testing.T) {
	inWorld(t, func(w *world) {
		l, twin := w.node(lease.Unlimited), w.node(lease.Unlimited)
		checks := make([]lease.Check, 20_000)
		for i := range checks {
			checks[i] = lease.Check{Limiter: l, Key: strconv.Itoa(i % 10_000)}
		}
		assert.True(w, w.allowAll(append(checks, lease.Check{Limiter: twin, Key: "another"})...).Allowed)
		_, err := lease.AllowAll(w.Context(), append(checks, lease.Check{Limiter: twin, Key: "77"})...)
		assert.ErrorContains(w, err, `two limiters are named "api"`)
	})
}

// slowToOne is a store that takes long over a round trip with a sync of the limiter named "slow".
type slowToOne struct {
	*world
	sharded bool
}

func (s slowToOne) Shard(name, _ string) string {
	if s.sharded {
		return name
	}
	return ""
}

func (s slowToOne) Sync(ctx context.Context, syncs []*lease.Exchange) {
	if syncs[len(syncs)-1].Request.Name == "slow" {
		time.Sleep(50 * ms)
	}
	s.world.Sync(ctx, syncs)
}

// A caller on the healthy limiter joins the sync that AllowAll started, while the other limiter closes.
func TestClosingOneLimiterFailsNoCallOfAnother(t *testing.T) {
	type layout struct {
		sharded bool
		between int // So many checks push the last one into a second round trip.
	}
	eachInWorld(t, []layout{{true, 0}, {false, 200}}, func(w *world, layout layout) {
		store := slowToOne{w, layout.sharded}
		start := func(name string, limit lease.Limit) *lease.Limiter {
			l := must(lease.New(store, name, limit))
			w.Cleanup(func() { _ = l.Close() })
			return l
		}
		// Its check is refused, so no claim keeps it open.
		closing, other, healthy := start("closing", lease.Blocked), start("other", lease.Quota(5)), start("slow", lease.Quota(5))
		checks := []lease.Check{{Limiter: closing, Key: key}}
		for i := range layout.between {
			checks = append(checks, lease.Check{Limiter: other, Key: strconv.Itoa(i)})
		}
		together(func() {
			d := w.allowAll(append(checks, lease.Check{Limiter: healthy, Key: key})...)
			assert.Equal(w, lease.OverLimit, d.Reason)
		}, func() {
			time.Sleep(roundTrip / 4)
			assert.NoError(w, closing.Close())
		}, func() {
			time.Sleep(roundTrip / 4)
			assert.True(w, w.allow(healthy, key).Allowed)
		})
		assert.Equal(w, 4, w.take(healthy, key, 5))
	})
}
