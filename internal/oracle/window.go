// Package oracle judges a limiter from outside: whether any window of time held
// more admissions than the limit allows, how the admissions compare with those
// of one central bucket, and whether any call was refused early. It shares no
// code with the limiter.
package oracle

import (
	"math"
	"slices"
	"time"
)

// A Window finds the most by which one key's admissions exceed burst + rate x
// length, over all windows of time.
//
// An admission happens at some instant between its call and its return, so a
// window is charged only with the calls that lie wholly inside it.
//
// Think of a queue that is served at the rate, where each admission's tokens
// arrive when its call starts. The backlog at a time t is then the largest
// excess of tokens over refill among the windows that end at t. Calls are
// reported when they end, which is not the order in which they started, so the
// queue remembers when it was idle: a latecomer is served in those gaps first.
// Times are held as the tokens served by then, so that a rate of 0 works.
type Window struct {
	rate, burst float64
	horizon     time.Duration

	gaps    []gap   // in order
	drained float64 // when the backlog will have been served
	over    float64
}

type gap struct{ from, to float64 }

// NewWindow returns a Window for a rate in tokens a second. The horizon is the
// longest that a call takes, and bounds the memory. A longer call can make Over
// too large, never too small.
func NewWindow(rate, burst float64, horizon time.Duration) *Window {
	return &Window{rate: rate, burst: burst, horizon: horizon, drained: math.Inf(-1)}
}

// Admit records a call that took n tokens. Calls must come in order of end.
func (w *Window) Admit(start, end time.Duration, n int) {
	arrival, tokens := w.served(start), float64(n)
	if arrival > w.drained {
		w.gaps = append(w.gaps, gap{w.drained, arrival})
		w.drained = arrival
	} else {
		tokens = w.fillGaps(arrival, tokens)
	}
	w.drained += tokens

	// A millionth of a token, or the last digits of a float, is rounding.
	if over := w.drained - w.served(end) - w.burst; over > 1e-6+1e-13*math.Abs(w.drained) {
		w.over = max(w.over, over)
	}
	for oldest := w.served(end - w.horizon); len(w.gaps) > 0 && w.gaps[0].to <= oldest; {
		w.gaps = w.gaps[1:]
	}
}

// Over returns the worst excess so far, in tokens. It is 0 if the limit held.
func (w *Window) Over() float64 { return w.over }

func (w *Window) served(t time.Duration) float64 {
	return w.rate * float64(t) / float64(time.Second)
}

// fillGaps serves tokens in the idle time after arrival, and returns the rest.
func (w *Window) fillGaps(arrival, tokens float64) float64 {
	first := len(w.gaps)
	for first > 0 && w.gaps[first-1].to > arrival {
		first--
	}
	if first < len(w.gaps) && w.gaps[first].from < arrival {
		w.gaps = slices.Insert(w.gaps, first, gap{w.gaps[first].from, arrival})
		first++
		w.gaps[first].from = arrival
	}
	last := first
	for ; last < len(w.gaps); last++ {
		g := &w.gaps[last]
		if g.from+tokens < g.to {
			g.from += tokens
			tokens = 0
			break
		}
		tokens -= g.to - g.from
	}
	w.gaps = slices.Delete(w.gaps, first, last)
	return tokens
}

// settled reports whether no call that ends at now or later can share an
// excessive window with the calls so far.
func (w *Window) settled(now time.Duration) bool {
	return w.drained <= w.served(now-w.horizon)
}
