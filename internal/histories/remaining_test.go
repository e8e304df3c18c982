package histories

import (
	"math"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

func TestRemainingOfALoneClient(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.anyLimit(), roomy)
		defer f.stop()
		verbs, exact := f.mix(allowAll, wait, charge, refund), true
		for on, n := range f.traffic(200) {
			c := f.newCall(pick(h.dice, verbs...), on, n)
			// A lone client's refund overtakes nothing, so it may overflow the bucket.
			c.n = n
			// A waiter that leaves may cost the refill of the time that it held a turn.
			// With a deadline that is rare, since a wait that cannot end in time fails at once.
			c.byDeadline = c.verb == wait
			left := f.do(c).err != nil && c.end-c.start >= c.patience
			exact = exact && !left && !f.everLeased()
			remembered := c.refusedFromMemory() && f.pressedBefore(c)
			f.checkRemaining(c, exact && !remembered)
		}
	}, admitted, refused, leased, neverLeased)
}

func TestRemainingInACrowd(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.anyLimit(), roomy)
		defer f.stop()
		verbs := f.mix(allowAll, charge, refund)
		for on, n := range f.traffic(250) {
			c := f.newCall(pick(h.dice, verbs...), on, n)
			f.running.Go(func() { f.do(c) })
		}
		f.calm()
		for _, c := range f.calls {
			f.checkRemaining(c, false)
		}
	}, admitted, refused, leased)
}

func (f *fleet) checkRemaining(c *call, exact bool) {
	if !c.decided() || c.Name != mainName {
		return
	}
	if !c.Allowed && c.Remaining >= c.n {
		f.failAt(c.end, "refused though told that enough remain: %v", c)
	}
	central := f.central(c.end)
	// Remaining is rounded down, and the store decided at some instant within the call.
	margin := 1 + central.rounding() + central.refill(max(2*f.roundTrip, c.end-c.start))
	if !exact {
		margin += central.slack() + f.moved(c.start-ttl, c.end)
	}
	if want := max(0, central.levelAt(c.end)); math.Abs(float64(c.Remaining)-want) > margin {
		f.failAt(c.end, "wrong Remaining: want %.3f within %.3f (exact %t): %v", want, margin, exact, c)
	}
}

// pressedBefore says that, in the ten TTLs or so up to a call, the client came back before it
// was told to, or ignored a refusal and was refused again. Nodes save round trips on such a
// client by answering from memory.
func (f *fleet) pressedBefore(c *call) bool {
	advisedUntil, lastRefused := map[*node]time.Duration{}, false
	for _, earlier := range f.calls {
		if earlier.start > c.start {
			continue
		}
		refused := earlier.decided() && !earlier.Allowed
		if (earlier.start < advisedUntil[earlier.node] || refused && lastRefused) && earlier.start > c.start-11*ttl {
			return true
		}
		if refused {
			advisedUntil[earlier.node] = earlier.end + min(earlier.RetryAfter, lease.Never-earlier.end)
		}
		if earlier.decided() {
			lastRefused = refused
		}
	}
	return false
}

// refusedFromMemory allows for the round trip in which AllowAll asks about its other limit.
func (c *call) refusedFromMemory() bool {
	return !c.Allowed && (c.end == c.start || c.verb == allowAll)
}

// moved returns the tokens admitted, charged or refunded by the calls that ran between two times.
func (f *fleet) moved(from, to time.Duration) (tokens float64) {
	for _, c := range f.calls {
		if from <= c.end && c.start <= to {
			tokens += math.Abs(float64(c.spent()))
		}
	}
	return tokens
}
