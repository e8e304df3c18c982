package localcache

import (
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file decides whether a key is worth a lease, what size to ask for, and how much
// to keep meanwhile. renewal.go decides when. Both are pure functions of an observation,
// and a mistake in either costs round trips or early refusals but cannot break the limit.

const (
	// A lease costs a sync every renewAfter of its life, and one to give it back. That
	// pays from about hotRate calls a TTL. A lease is kept down to coolHeat of that rate,
	// so that a key near the line does not take and return one again and again. The
	// script's budget for caps allows for reports that are renewAfter old.
	renewAfter = 0.7
	hotRate    = 3
	coolHeat   = 0.5
	// Where the burst holds under shallowCalls calls, even the least lease ties up much
	// of it, so the key must get shallowHotRate calls a TTL.
	shallowCalls   = 128
	shallowHotRate = 12
	// A key shows that it is worth a lease by hotEvidence calls at just hotRate, or by fewer
	// at a higher one, but by no fewer than hotCalls.
	hotEvidence = 16
	hotCalls    = 4
	// A fresh key with a burst of up to smallBurst is promised all of it, on any nodes.
	// So a node leases none of it until its own callers have asked for that many tokens.
	// The script keeps the rest of that promise, by its SMALL_BURST.
	smallBurst = 256

	// rateMargin is the leased rate over the demand. It lets a pool catch up after a run of calls.
	rateMargin = 1.3
	// A cap is at most capPerTTL of a TTL's demand, which bounds the loss in a crash.
	capPerTTL = 0.5
	// A pool for fewer than leastCalls would send too many of them to the store.
	leastCalls = 4
	// A pool for ampleCalls hardly ever runs empty under a rate that covers its demand.
	ampleCalls = 32
	// No cap is over largestCap of the burst, or a second node could have none.
	largestCap = 0.5
	// A pool is topped up when it falls to lowWater of its cap. As much room is kept
	// during a sync, so that the rate has somewhere to go if the reply is late.
	lowWater = 0.25
)

// observation is all that sizing may look at, copied from an entry at one instant.
type observation struct {
	now    Time
	timing *timing
	// fixedSize is the user's lease size, or 0 for the adaptive lease.
	fixedSize int
	// syncsSaved is how many fewer syncs the limiter has made than pure Redis would have.
	// It is the only thing here that other keys affect.
	syncsSaved float64

	limit   protocol.Limit
	traffic meter
	pool    pool
	store   snapshot
	lease   terms
	// The last refused caller was told to come back at advisedUntil. Callers count as pressing until pressedUntil.
	advisedUntil, pressedUntil Time
	// waiting says that a caller waits for the key, and leaving that the node is done with it.
	waiting, leaving bool
}

// reactionTime is how soon a node answers a change in demand: the time in which the
// rate yields a quarter of the burst, so that it acts well before the bucket overflows.
func reactionTime(limit protocol.Limit, t *timing) time.Duration {
	return min(max(timeFor(float64(limit.Burst)/4, limit.Rate), t.fastestReaction), t.slowestReaction)
}

// changeSpan is how long a change in demand must last before the meter believes it.
func changeSpan(limit protocol.Limit, t *timing) time.Duration { return reactionTime(limit, t) / 4 }

func (o *observation) reaction() time.Duration { return reactionTime(o.limit, o.timing) }

func (o *observation) callRate() float64 { return o.traffic.callRate(o.now, o.timing.shortestSample) }

// demand is in tokens a second, and is never 0. Waiters call only as fast as they are
// served, so their nodes all claim the whole rate, and get equal parts of it.
func (o *observation) demand() float64 {
	if o.traffic.greedy(o.now) {
		return max(o.limit.Rate, epsilon)
	}
	return max(o.callRate()*o.traffic.cost, epsilon)
}

// pressed says that callers want more than they get: they wait, or have lately come back
// before they were told to. A node saves round trips on such callers by being a little
// inexact. A client that does as it is told must find everything just as it was told.
func (o *observation) pressed() bool {
	return o.waiting || o.now < o.pressedUntil
}

// worthLeasing says that a lease would save round trips.
func (o *observation) worthLeasing() bool {
	m := &o.traffic
	heat := o.callRate() * o.timing.ttl.Seconds() / hotRate
	if float64(o.limit.Burst) < shallowCalls*m.cost {
		heat *= float64(hotRate) / shallowHotRate
	}
	switch {
	case o.fixedSize == 1 || o.leaving:
		return false
	case o.lease.fairCap > 0 && o.waiting:
		return true
	case o.now-m.lastCall > o.timing.idleAfter:
		return false
	case !o.pressed() && o.advisedUntil > 0 && o.now-o.advisedUntil < o.timing.silence:
		return false // a client that waits as it is told needs the store's exact answers
	case o.lease.fairCap > 0:
		return heat >= coolHeat
	case heat < 1 || o.fixedSize == 0 && o.limit.Burst <= smallBurst && m.asked <= float64(o.limit.Burst):
		return false
	}
	// A lease that goes unused costs one sync more than pure Redis would. Until leases
	// have saved that many syncs again, each such loss asks for more evidence.
	losses := min(max(0, 1-o.syncsSaved), steadyCalls)
	return m.long.calls >= hotCalls+losses && m.long.calls*heat >= hotEvidence*(1+losses)
}

// wish returns the lease that the node would like, if any. firstCall and firstWaiter are
// the sizes of the first call and the first waiter that go with the sync, or 0.
func (o *observation) wish(firstCall, firstWaiter int) protocol.Wish {
	// A client that is about to be refused is told when the store will have its tokens. That
	// is soonest if the lease goes back. If callers then press, the next sync takes another.
	refusing := firstCall > 0 && !o.pressed() && o.store.staleAt > 0 && o.pool.tokens+o.store.levelAt(o.now)+epsilon < float64(firstCall)
	if refusing || !o.worthLeasing() {
		return protocol.Wish{}
	}
	burst, demand, cost := float64(o.limit.Burst), o.demand(), max(1, o.traffic.cost)
	w := protocol.Wish{Demand: demand, Cost: cost, LeastCap: leastCalls * cost, Pressed: o.pressed()}
	if size := float64(o.fixedSize); size > 0 {
		w.Fixed, w.Cap, w.LeastCap = true, size, max(cost, min(w.LeastCap, size))
	} else {
		// Past an ample cap, a node asks for half as much of the burst as it uses of the rate.
		w.Cap = max(ampleCalls*cost, burst*demand/max(o.limit.Rate, epsilon)/2)
		w.Cap = max(2*w.LeastCap, min(w.Cap, demand*capPerTTL*o.timing.ttl.Seconds()))
		// An estimate from few calls needs a wider margin.
		w.Rate = min(demand*(rateMargin+1/math.Sqrt(max(1, o.traffic.long.calls))), o.limit.Rate)
	}
	w.Cap, w.LeastCap = math.Ceil(min(w.Cap, burst*largestCap)), max(w.LeastCap, float64(firstWaiter))
	if w.LeastCap > burst*largestCap {
		return protocol.Wish{}
	}
	return w
}

// keep returns how far to lower the pool for a sync, and whether to ask for tokens.
// firstCall is the size of the first call that waits for the sync, or 0.
//
// The store grants only what lies between the cap that is kept and the new one, so a
// node that wants tokens must give up the empty part of its cap. The pool ignores any
// part of a cut that would raise it.
func (o *observation) keep(w protocol.Wish, firstCall int) (c cut, fill bool) {
	p := &o.pool
	c = cut{cap: min(p.cap, o.lease.fairCap, w.Cap), rate: min(o.lease.fairRate, w.Rate)}
	switch {
	case o.surplusAt() <= o.now:
		c.cap, c.spare = min(c.cap, p.cap/2), p.tokens
	case firstCall > 0:
		// The pool was too small for these calls, so its tokens join the store's.
		c.cap, c.spare, fill = min(c.cap, p.cap-p.tokens, o.lease.cap*lowWater), p.tokens, true
		if float64(firstCall) > o.store.room || c.rate == 0 {
			c.cap = 0
		}
	case c.rate == 0:
		c.cap, fill = min(c.cap, p.tokens+p.claimed), true
	default:
		c.cap, fill = min(c.cap, p.tokens+p.claimed+o.lease.cap*lowWater), true
	}
	return c, fill && w.Cap > 0
}
