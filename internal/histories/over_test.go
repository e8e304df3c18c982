package histories

import (
	"slices"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const nearTheLimit state = "window within a hundredth of the limit"

func TestNeverOver(t *testing.T) {
	explore(t, func(h *history) {
		neverOver(newOperator(newFleet(h, h.anyLimit(), pick(h.dice, roomy, h.anyLimit()))))
	}, append(stormStates, waited, crashed, nearTheLimit)...)
}

func neverOver(o *operator) {
	defer o.stop()
	changes := o.oneIn(2)
	o.storm(func(busy *node) {
		switch {
		case o.oneIn(3):
			o.stampede()
		case changes && !o.oneIn(6):
			o.meddle(busy)
		case o.oneIn(2):
			o.crash(busy)
		}
	})
	o.checkWindows()
}

// stampede asks every node that holds a lease or a share, and one more, for all that it will
// give. Only a fleet that is emptied shows how much it held.
func (f *fleet) stampede() {
	another := f.anyNode()
	for _, on := range f.nodes {
		if on != another && !f.standing && on.main.Stats().Leases == 0 {
			continue
		}
		f.running.Go(func() {
			for n, tries := max(1, f.limit.Burst/2), 20; n > 0 && tries > 0; tries-- {
				if !f.do(&call{verb: allow, node: on, n: n}).admitted() {
					n /= 3
				}
			}
		})
		time.Sleep(time.Nanosecond)
	}
}

// checkWindows tries every window from the start of one admitted call to the end
// of another, and charges it with the calls that lie wholly inside.
func (o *operator) checkWindows() {
	spans := o.inForce()
	admissions := slices.DeleteFunc(slices.Clone(o.calls), func(c *call) bool { return !c.admitted() })
	for _, first := range admissions {
		credits, tokens := o.credits(spans, first.start), 0
		for _, last := range admissions {
			if last.start < first.start {
				continue
			}
			tokens += last.n
			limit := largest(spans, first.start-ttl, last.end)
			allowed := limit.burst + limit.refill(last.end-first.start) + limit.rounding()
			for _, c := range credits {
				if c.at <= last.end {
					allowed += c.tokens + c.bursts*limit.burst
				}
			}
			if float64(tokens) > allowed {
				o.failAt(last.end, "over the limit: %d admitted since %v, and %.3f allowed", tokens, first.start, allowed)
				return
			} else if float64(tokens) > 0.99*allowed {
				o.reach(nearTheLimit)
			}
		}
	}
}

// largest returns a bucket with the highest rate and burst that were in force between two times.
func largest(spans []span, from, to time.Duration) bucket {
	var l lease.Limit
	for _, s := range spans {
		if s.from <= to && from <= s.to {
			l = lease.Limit{Rate: max(l.Rate, s.Rate), Burst: max(l.Burst, s.Burst)}
		}
	}
	return fullBucket(l)
}

// A credit is what may be admitted on top of the limit, from a time on.
type credit struct {
	at             time.Duration
	tokens, bursts float64
}

// credits lists what is allowed on top in the windows that start at a time.
func (o *operator) credits(spans []span, start time.Duration) (credits []credit) {
	for _, c := range o.calls {
		// A refund can reach the store well after its call has returned, even with an error.
		if c.verb == refund && o.clearAt(c.end)+ttl >= start {
			credits = append(credits, credit{at: c.start, tokens: float64(c.n)})
		}
	}
	for _, a := range o.applied {
		if a.Op == lease.OpReset && a.at+ttl >= start {
			credits = append(credits, credit{at: a.at, bursts: 1})
		}
	}
	// A raised burst adds the difference at once. The largest burst covers that, unless
	// the window has already seen a large burst spent and then lowered.
	for _, raise := range slices.Concat(o.named, o.spansOf(lease.OpOverride)) {
		if raise.from < start {
			continue
		}
		lowest := raise.Burst
		for _, s := range spans {
			if s.from < raise.from && s.Limit != lease.Blocked {
				lowest = min(lowest, s.Burst)
			}
		}
		again := min(float64(raise.Burst), largest(spans, start-ttl, raise.from-1).burst) - float64(lowest)
		credits = append(credits, credit{at: raise.from, tokens: max(0, again)})
	}
	return credits
}
