package localcache

import (
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file decides when a lease needs its next sync. Like sizer.go it is made of pure
// functions of an observation.

const (
	// A rate that changes by a factor of bigChange is worth a sync of its own.
	bigChange = 1.5
	// A node that holds excessRate times its fair rate, or excessCap times its fair cap,
	// gives the difference back at once, since another node is waiting for it.
	excessRate, excessCap = 1.25, 2
	// While fair sizes are shifting, syncs come a reaction time apart, and each gap is
	// gapFactor times the last until it is a whole TTL again.
	gapFactor = 3
	// A misplaced rate matters if in a TTL it yields more than this part of the burst.
	matteringPart = 1.0 / 16
	// A pool counts as full from fullPool of its cap, and the node wakes when it will be
	// half way from there to the brim.
	fullPool = 7.0 / 8
	// The surplus of a pool for fewer than surplusCalls is not worth a sync.
	surplusCalls = 9
	// A node knows its snapshot to be short of tokens if the level is under shortStore of the room.
	shortStore = 0.8
	// A node that finds the store empty stays away until that has gathered quietPart of its
	// room, or quietCalls if that is more. Those tokens are stranded if the demand then ends.
	quietPart, quietCalls = 1.0 / 10, 16
)

// terms is the lease as the store last recorded it, and when to look at it again.
// It is replaced and never changed, so that keys with no lease can share noTerms.
type terms struct {
	cap, rate         float64
	fairCap, fairRate float64
	// The store may have granted as much as a sync with no reply asked for.
	askedCap, askedRate float64
	reportedDemand      float64
	// The store may hold tokens for this node until recordedUntil.
	recordedUntil Time
	renewAt       Time
	interval      time.Duration
	// stinted says that the store had tokens but granted a low pool none.
	// Asking again at once would get no more.
	stinted bool
}

var noTerms terms

// shortOfFair says that other nodes held rate that was due to this one.
func (t *terms) shortOfFair() bool { return t.rate*bigChange < t.fairRate }

// nextTerms takes in a reply. The observation holds the new pool and snapshot, and the old terms.
func (o *observation) nextTerms(l protocol.Lease, wish protocol.Wish) terms {
	old := &o.lease
	t := terms{cap: l.Cap, rate: l.Rate, fairCap: l.FairCap, fairRate: l.FairRate, reportedDemand: wish.Demand}
	if l.Cap > 0 {
		t.recordedUntil = o.now + l.Life
	}
	t.stinted = wish.Fill && l.Granted < 1 && o.pool.tokens+o.pool.claimed <= l.Cap*lowWater && o.store.level-o.store.conditions.Aside >= 1

	// When one node's rate rises, the others' fair sizes shift for a while. Without early
	// syncs the first node to ask would keep too much, and the last would go without.
	t.interval = o.timing.ttl
	if old.interval > 0 {
		t.interval = min(t.interval, gapFactor*old.interval)
	}
	rose := l.Rate > old.rate*bigChange && o.matters(l.Rate-old.rate, l.Cap)
	if rose || t.shortOfFair() && !old.shortOfFair() && o.matters(l.FairRate-l.Rate, l.Cap) {
		t.interval = o.reaction()
	}
	t.renewAt = min(o.now+t.interval, o.store.sentAt+time.Duration(renewAfter*float64(l.Life)))
	return t
}

// matters says that a rate would be missed if it stayed in the wrong place until the
// next renewal, beside a pool with this cap.
func (o *observation) matters(rate, poolCap float64) bool {
	return rate*o.timing.ttl.Seconds() > max(poolCap, float64(o.limit.Burst)*matteringPart)
}

// quietFor is how long a node that is over its limit leaves the store alone after finding
// it empty. That is not so long that the unleased slice would overflow.
func (o *observation) quietFor() time.Duration {
	_, fraction := math.Modf(max(0, o.pool.tokens))
	level := o.store.level - o.store.conditions.Aside
	if !o.pressed() || level > 0 && level+fraction+epsilon >= 1 || o.lease.cap == 0 && o.traffic.long.calls < steadyCalls {
		return 0
	}
	gathered := min(o.store.room/2, max(o.store.room*quietPart, quietCalls*o.traffic.cost))
	return min(o.timing.recheck, timeFor(gathered, o.store.free))
}

// renewalDue is when the lease next needs a sync, if no more calls come.
func (o *observation) renewalDue() Time {
	p, l := &o.pool, &o.lease
	excess := p.rate > excessRate*l.fairRate && o.matters(p.rate-l.fairRate, l.cap) || p.cap > excessCap*l.fairCap
	// An open claim keeps a part of the cap, so a sync before it ends would have to be made again.
	if o.store.staleAt == 0 || (excess || o.leaving) && p.claimed == 0 {
		return o.now
	}
	due := min(l.renewAt, o.surplusAt())
	if !o.waiting && p.claimed == 0 {
		due = min(due, o.traffic.lastCall+o.timing.silence)
	}
	if p.rate > 0 && o.matters(p.rate, l.cap) {
		due = min(due, o.fallAt())
	}
	if demand := o.demand(); p.rate > 0 && demand > l.reportedDemand*bigChange && o.matters(demand-l.reportedDemand, l.cap) {
		due = min(due, o.store.at+o.reaction())
	}
	if p.tokens+p.claimed <= o.topUpLevel() {
		due = min(due, o.topUpAt())
	}
	return due
}

// topUpAt is when a low pool asks for tokens. A pressed node asks as soon as the store may
// have one, since quietFor paces it. Another waits until the store has enough to be worth a sync.
func (o *observation) topUpAt() Time {
	if o.pressed() {
		return o.store.askAt(1, o.timing)
	}
	return o.store.askAt(min(o.pool.cap*lowWater, o.store.room/2), o.timing)
}

// topUpLevel is the level at which the pool asks for more tokens, or -1 for never.
//
// A pool whose rate covers the demand recovers by itself. But if an ample one gets half
// empty, the demand has risen faster than the meter shows. Until the node says so, refill
// overflows in a store that is nearly full, and is missed when the surge has drained it.
func (o *observation) topUpLevel() float64 {
	p := &o.pool
	switch {
	case o.lease.fairCap == 0 || o.lease.stinted:
		return -1
	case p.rate < o.demand() || o.waiting:
		return p.cap * lowWater
	case p.cap >= ampleCalls*o.traffic.cost && o.store.level > o.store.room/2:
		return p.cap / 2
	}
	return -1
}

// fallAt is when the demand will be seen to have left most of the leased rate unused.
func (o *observation) fallAt() Time {
	demand, span := o.demand(), changeSpan(o.limit, o.timing)
	if demand*rateMargin*bigChange*bigChange < o.pool.rate && demand*bigChange < o.lease.reportedDemand {
		return o.now
	}
	return max(o.traffic.fallsAt(span), o.now+span)
}

// surplusAt is when the pool will overflow while the unleased slice is short of tokens,
// if the tokens at stake are worth a sync.
func (o *observation) surplusAt() Time {
	p := &o.pool
	if p.rate <= o.demand() || p.cap < surplusCalls*o.traffic.cost || o.waiting || !o.matters(p.rate, o.lease.cap) {
		return Never
	}
	at := o.now
	if p.tokens < p.cap*fullPool {
		at = after(o.now, timeFor(p.cap*(1+fullPool)/2-p.tokens, p.rate))
	}
	if at == Never || o.store.level >= o.store.room*shortStore {
		return Never
	}
	return at
}
