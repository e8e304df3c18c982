package histories

import (
	"context"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const (
	changedBesideLeases state = "change while leases were out"
	changedAtRest       state = "change with no lease out"
	overdrawn           state = "overdrawn under an override"
	spentAtOnce         state = "raised burst spent at once"
)

// An account follows the least and the most that the key may hold through changes of its limit.
type account struct {
	*fleet
	low, high bucket
	// extra is the caps of the leases that were out at a cut or a Reset.
	extra float64
	// forgiven is the debt that ended overrides have left, which a raise need not hand out again.
	forgiven float64
	// fastest has the highest rate in force since the last audit, which scales every margin.
	fastest bucket
}

func TestWhatWasUsedStaysUsed(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, pick(h.dice, h.quota(), h.slowLimit(), h.slowLimit(), h.anyLimit()), roomy)
		defer f.stop()
		a := &account{fleet: f, low: fullBucket(f.limit), high: fullBucket(f.limit)}
		// A lasting cut or override comes last, since a later change would end it.
		passing := []func(){a.raise, a.reset, a.passingOverride, a.passingOverride, a.passingSmallerLimit}
		for _, change := range []func(){pick(h.dice, passing...), pick(h.dice, passing...), pick(h.dice, a.cut, a.lastingOverride)} {
			a.fastest, a.extra = fullBucket(f.limit), 0
			a.spend(forever, a.book)
			if h.oneIn(2) {
				time.Sleep(quiet)
			}
			change()
			a.audit()
		}
	}, changedBesideLeases, changedAtRest, overdrawn, spentAtOnce, partlySpent)
}

// spend makes calls one by one, and makes none after a time.
func (a *account) spend(until time.Duration, book func(*call)) {
	for on, n := range a.traffic(spread(a.dice, 10, 80)) {
		if a.now() >= until {
			return
		}
		book(a.do(a.newCall(allow, on, n)))
	}
}

func (a *account) book(c *call) {
	a.low.take(c.end, c.spent())
	a.high.take(c.end, c.spent())
}

// leasesOut returns the caps of the leases that a change made now would find.
func (a *account) leasesOut() float64 {
	time.Sleep(2 * a.roundTrip) // A lease may be on its way.
	_, caps := a.stored(a.limit)
	if caps > 0 {
		a.reach(changedBesideLeases)
	} else {
		a.reach(changedAtRest)
	}
	return caps
}

// adopt makes a limit the key's own from now on.
func (a *account) adopt(limit lease.Limit) {
	usedAlready := min(a.forgiven, float64(max(0, limit.Burst-a.limit.Burst)))
	a.limit, a.fastest.rate = limit, max(a.fastest.rate, float64(limit.Rate))
	a.low.change(a.now(), limit)
	a.high.change(a.now(), limit)
	a.low.level -= usedAlready
}

// override returns the node that it called, which alone must know of it at once.
func (a *account) override(limit lease.Limit, d time.Duration) *node {
	on := a.anyNode()
	a.must("Override", on.main.Override(context.Background(), key, limit, d))
	return on
}

func (a *account) raise() {
	limit, caps := a.larger(a.limit), a.leasesOut()
	if a.byFunc { // A node cannot know when its function began to give a higher rate.
		limit.Rate = a.limit.Rate
	}
	a.setLimit(a.nodes, limit)
	a.adopt(limit)
	if caps == 0 && !a.byFunc {
		a.spendAllAtOnce(a.anyNode())
	}
}

func (a *account) cut() {
	a.extra = a.leasesOut()
	// The rate stays, because the promise leaves open when a lowered one starts to count.
	limit := a.limit.WithBurst(a.smaller(a.limit).Burst)
	a.setLimit(a.nodes, limit)
	a.adopt(limit)
}

func (a *account) lastingOverride() {
	limit, caps := pick(a.dice, a.larger(a.limit), a.smaller(a.limit)), a.leasesOut()
	raised := limit.Burst > a.limit.Burst
	on := a.override(limit, 0)
	a.adopt(limit)
	if !raised {
		a.extra = caps
	} else if caps == 0 {
		a.spendAllAtOnce(on)
	}
}

// spendAllAtOnce checks, half of the time, that a raised burst is there with no delay.
func (a *account) spendAllAtOnce(on *node) {
	n := int(a.low.levelAt(a.now()) - a.margin())
	if n < 1 || a.oneIn(2) {
		return
	}
	a.reach(spentAtOnce)
	c := a.do(a.newCall(allow, on, n))
	if a.book(c); !c.admitted() {
		a.failf("a raised burst could not be spent at once: %v", c)
	}
}

func (a *account) reset() {
	if a.oneIn(3) {
		a.do(a.newCall(charge, a.anyNode(), 2*a.limit.Burst))
	}
	a.extra = a.leasesOut()
	a.must("Reset", a.anyNode().main.Reset(context.Background(), key))
	a.low, a.high, a.forgiven = fullBucket(a.limit), fullBucket(a.limit), 0
	a.spend(forever, a.book)
}

func (a *account) passingOverride() {
	limit := pick(a.dice, a.larger(a.limit), a.larger(a.limit), a.smaller(a.limit), a.anyLimit(), lease.Blocked, lease.Unlimited)
	refills, lasts := a.limit.Rate > 0, pick(a.dice, 0, spread(a.dice, ttl/2, time.Minute))
	a.extra = a.leasesOut()
	a.override(limit, lasts)
	end := forever
	if lasts > 0 {
		end = a.now() + lasts
	}
	a.spend(end-storeTimeout, func(c *call) {
		if a.low.take(c.end, c.spent()); a.low.level < 0 {
			a.reach(overdrawn)
		}
		if limit != lease.Unlimited {
			a.high.take(c.end, c.spent())
		}
		if refills { // The overdraft may be forgiven as it arises, or only at the end.
			a.high.level = max(0, a.high.level)
		}
	})
	if lasts > 0 {
		a.sleepUntil(end - storeTimeout)
		a.extra += a.leasesOut()
		a.sleepUntil(end)
	} else {
		a.extra += a.leasesOut()
		a.must("ClearOverride", a.anyNode().main.ClearOverride(context.Background(), key))
		end = a.now()
	}
	if refills && a.low.levelAt(end) < 0 {
		a.forgiven -= a.low.levelAt(end)
		a.low.level, a.low.at = 0, end
	}
}

// passingSmallerLimit gives some nodes or all a smaller limit, and then their own again.
func (a *account) passingSmallerLimit() {
	nodes := a.nodes[:pick(a.dice, len(a.nodes), 1+a.IntN(len(a.nodes)))]
	a.extra = a.leasesOut()
	a.setLimit(nodes, a.smaller(a.limit))
	time.Sleep(pick(a.dice, 0, 2*ttl))
	a.spend(forever, a.book)
	a.setLimit(nodes, a.limit)
}

// margin is how far the key may be from the central bucket through timing alone.
// A lease can also waste refill, while its pool is full and the rest is not.
func (a *account) margin() float64 {
	if a.everLeased() {
		return a.low.rounding() + a.fastest.refill(2*ttl)
	}
	return a.low.rounding() + a.fastest.refill(4*a.roundTrip)
}

// audit lets the leases return, checks what the key holds, and carries on from that.
func (a *account) audit() {
	time.Sleep(quiet)
	// The store learns of a node's limit only from a call.
	a.book(a.do(&call{verb: allow, node: a.anyNode(), n: 1}))
	time.Sleep(quiet)
	got, _ := a.stored(a.limit)
	low, high := a.low.levelAt(a.now())-a.margin(), a.high.levelAt(a.now())+a.extra+a.margin()
	if got < low {
		a.failf("a change destroyed tokens: %.3f left, want %.3f to %.3f", got, low, high)
	} else if got > high {
		a.failf("a change made tokens: %.3f left, want %.3f to %.3f", got, low, high)
	}
	if 0 < got && got < a.low.burst {
		a.reach(partlySpent)
	}
	a.low.level, a.low.at = got, a.now()
	a.high = a.low
}
