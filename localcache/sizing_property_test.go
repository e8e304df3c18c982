package localcache

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// extremes draws values that are often at the ends of their range.
type extremes struct{ *rand.Rand }

func oneOf[T any](r extremes, values ...T) T { return values[r.IntN(len(values))] }

func (r extremes) flag() bool { return r.IntN(4) == 0 }

func (r extremes) amount() float64 {
	return oneOf(r, 0, 0, 1e-12, 1, MaxTokens, 10*r.Float64(), 1000*r.Float64(), math.Pow(MaxTokens, r.Float64()))
}

func (r extremes) partOf(x float64) float64 { return x * oneOf(r, 0, 1, r.Float64()) }

func (r extremes) span() time.Duration {
	return oneOf(r, 0, 0, 1, time.Duration(r.Int64N(int64(2*time.Second))), 24*time.Hour)
}

// observation keeps only the relations that an entry guarantees: a pool is within its cap,
// the meter's windows lie within its long one, and the past is not after now.
func (r extremes) observation() observation {
	now := 100 * 24 * time.Hour
	o := observation{
		now: now, timing: new(newTiming(oneOf(r, 10*ms, time.Second, time.Hour), DefaultTimeout)),
		fixedSize: oneOf(r, 0, 0, int(r.amount())), syncsSaved: r.amount() - r.amount(),
		limit:        protocol.Limit{Rate: r.amount(), Burst: int(r.amount())},
		advisedUntil: oneOf(r, 0, now+r.span(), Never), pressedUntil: now + r.span(),
		waiting: r.flag(), leaving: r.flag(),
	}
	span, calls := float64(r.span()), r.amount()
	recent := func() window { return window{now - Time(r.partOf(span)), r.partOf(calls)} }
	o.traffic = meter{
		long: window{now - Time(span), calls}, ahead: recent(), behind: recent(),
		waited: Time(r.partOf(span)), cost: r.amount(), asked: r.amount(), lastCall: now - r.span(),
	}
	o.pool = pool{at: now, cap: r.amount(), rate: r.amount(), stamp: 1}
	o.pool.tokens = r.partOf(o.pool.cap)
	o.pool.claimed = r.partOf(o.pool.cap - o.pool.tokens)
	o.lease = terms{
		cap: r.amount(), rate: r.amount(), fairCap: r.amount(), fairRate: r.amount(), reportedDemand: r.amount(),
		renewAt: now + r.span(), interval: r.span(), stinted: r.flag(),
	}
	reply := protocol.Reply{Limit: o.limit, Free: r.partOf(o.limit.Rate), Room: r.partOf(float64(o.limit.Burst))}
	reply.Level = oneOf(r, r.partOf(reply.Room), -r.amount())
	if r.flag() {
		reply.Conditions = protocol.Conditions{
			Override: oneOf(r, r.span(), Never), Pause: oneOf(r, r.span(), Never),
			WarmUp: time.Microsecond + r.span(), Withheld: r.amount(), Queued: r.amount(), Aside: r.amount(),
		}
	}
	repliedAt := now - r.span()
	o.store = oneOf(r, noSnapshot, newSnapshot(&reply, repliedAt-r.span(), repliedAt, o.timing))
	return o
}

func TestSizingIsSaneForAnyObservation(t *testing.T) {
	const seeds = 50_000
	wishes := 0
	for seed := range uint64(seeds) {
		r := extremes{rand.New(rand.NewPCG(seed, 0))}
		o := r.observation()
		before, timingBefore, conditionsBefore := o, *o.timing, *o.store.conditions
		inRange := func(name string, x, most float64) {
			if !(x >= 0 && x <= most) { // which a NaN is not
				t.Fatalf("seed %d: %s is %v, and not between 0 and %v, for %+v", seed, name, x, most, before)
			}
		}
		const finite = math.MaxFloat64

		w := o.wish(0, int(r.amount()))
		inRange("the wished cap", w.Cap, float64(o.limit.Burst))
		inRange("the wished rate", w.Rate, o.limit.Rate)
		inRange("the least cap", w.LeastCap, float64(o.limit.Burst))
		inRange("the demand", w.Demand, finite)
		inRange("the cost", w.Cost, finite)
		if w.Cap > 0 {
			wishes++
		}

		// The rate to keep may be above the pool's, which lower does not let rise.
		c, _ := o.keep(w, int(r.amount()))
		inRange("the kept cap", c.cap, o.pool.cap)
		inRange("the kept rate", c.rate, min(w.Rate, o.lease.fairRate))
		inRange("the spare tokens", c.spare, o.pool.tokens)
		lowered := o.pool
		lowered.lower(c, false)
		inRange("the lowered rate", lowered.rate, o.pool.rate)

		l := protocol.Lease{Cap: r.amount(), Rate: r.amount(), FairCap: r.amount(), FairRate: r.amount(), Life: min(r.span(), o.timing.ttl)}
		next := o.nextTerms(l, w)
		inRange("the interval", float64(next.interval), float64(o.timing.ttl))
		inRange("the next renewal", float64(next.renewAt), float64(o.store.sentAt+l.Life))
		inRange("the quiet", float64(o.quietFor()), float64(o.timing.recheck))
		inRange("the time of the next sync", float64(o.renewalDue()), float64(o.lease.renewAt))
		if level := o.topUpLevel(); level != -1 {
			inRange("the top-up level", level, o.pool.cap)
		}

		if o != before || *o.timing != timingBefore || *o.store.conditions != conditionsBefore {
			t.Fatalf("seed %d: sizing changed its observation from %+v to %+v", seed, before, o)
		}
	}
	require.Greater(t, wishes, seeds/100, "too few keys were hot for the test to say anything of wishes")
}
