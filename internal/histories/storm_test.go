package histories

import (
	"slices"
	"time"
)

// stormStates are what a test that plays storms must reach.
var stormStates = []state{
	admitted, refused, departed, leased, lapsed, evicted, restarted,
	lostRequest.struck(), lostReply.struck(), runTwice.struck(), runLate.struck(), frozen.struck(), cut.struck(),
}

// storm makes every kind of call, many at once, through faults and restarts. About
// once in forty calls it also lets the test meddle, unless meddle is nil.
func (f *fleet) storm(meddle func(busy *node)) {
	f.stormOf(f.mix(allowAll, wait, charge, refund, inspect), meddle)
}

// stormOf is a storm of the given kinds of call.
func (f *fleet) stormOf(verbs []verb, meddle func(busy *node)) {
	faults := []fault{lostRequest, lostReply, runLate, frozen, cut}
	if !slices.Contains(verbs, refund) { // The Redis store sends a refund only once.
		faults = append(faults, runTwice)
	}
	troubleEvery, leaveEvery := pick(f.dice, 30, 60, 200), pick(f.dice, 5, 30, 1000)
	for on, n := range f.traffic(250) {
		c := f.newCall(pick(f.dice, verbs...), on, n)
		if f.oneIn(leaveEvery) {
			c.patience = spread(f.dice, f.roundTrip/8, 2*f.roundTrip)
		}
		f.running.Go(func() { f.do(c) })
		// The call gets under way first, so that the seed decides what overtakes it.
		time.Sleep(time.Nanosecond)
		switch {
		case f.oneIn(troubleEvery):
			f.disturb(pick(f.dice, faults...), len(f.nodes))
		case f.oneIn(25): // Otherwise one long outage would swallow the rest of the calls.
			f.sleepUntil(f.clearAt(f.now()))
		case f.oneIn(200):
			f.restart(on)
		case f.oneIn(40) && meddle != nil:
			meddle(on)
		}
	}
	f.calm()
}
