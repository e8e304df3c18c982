package localcache

import "time"

const (
	// steadyCalls are enough for an average to mean something.
	steadyCalls = 32
	// memoryCalls of history survive a sync, to steady the next estimate.
	memoryCalls = 128
	// Poisson traffic gets this many calls ahead of twice its average, or behind
	// half of it, less than once in a million tries.
	changeCalls = 12
)

// window counts the calls since an instant.
type window struct {
	since Time
	calls float64
}

// meter estimates a key's demand on this node, as the average over a window.
//
// A long window is steady but slow to follow a surge. So the meter also watches for
// the demand to double or to halve, and then moves the window's start to where that
// began. It finds each with a window that restarts whenever the calls in it are within
// the bound: if one gets changeCalls beyond the bound, the change began at its start.
type meter struct {
	long     window
	ahead    window        // since the calls last ran under twice the average
	behind   window        // since they last ran over half of it
	waited   time.Duration // of long, the time in which somebody waited
	cost     float64       // the mean tokens of a call
	asked    float64       // all the tokens asked for since the meter started
	lastCall Time
}

func newMeter(now Time) meter {
	w := window{since: now}
	return meter{long: w, ahead: w, behind: w, cost: 1, lastCall: now}
}

// record counts calls that came up to now. A change must last for span, or a
// hiccup of the scheduler would pass for one.
func (m *meter) record(now Time, calls, tokens float64, span time.Duration) {
	if calls > 0 {
		m.lastCall = max(m.lastCall, now)
	}
	m.asked += tokens
	m.long.calls += calls
	m.ahead.calls += calls
	m.behind.calls += calls
	if weight := min(m.long.calls, max(calls, memoryCalls)); weight > 0 {
		m.cost = max(0, m.cost+(tokens-calls*m.cost)/weight)
	}
	switch lead := m.ahead.calls - 2*m.expected(m.ahead, now); {
	case lead <= 0:
		m.ahead = window{since: now}
	case lead >= changeCalls && now-m.ahead.since >= span:
		m.restart(m.ahead, now)
	}
	switch lag := m.expected(m.behind, now)/2 - m.behind.calls; {
	case lag <= 0:
		m.behind = window{since: now}
	case lag >= changeCalls && now-m.behind.since >= span:
		m.restart(m.behind, now)
	}
}

// recordWaiting counts time in which somebody waited for the key.
func (m *meter) recordWaiting(d time.Duration) { m.waited += d }

// expected is the calls that a window would hold at the average from before it.
func (m *meter) expected(w window, now Time) float64 {
	if w.since <= m.long.since {
		return w.calls
	}
	return max(0, m.long.calls-w.calls) * float64(now-w.since) / float64(w.since-m.long.since)
}

// restart drops the history from before a window. It adds one call, so that silence
// reads as a low rate and not as none.
func (m *meter) restart(from window, now Time) {
	m.waited = time.Duration(float64(m.waited) * float64(now-from.since) / float64(now-m.long.since))
	m.long = window{from.since, from.calls + 1}
	m.ahead, m.behind = window{since: now}, window{since: now}
}

// fallsAt is when, with no more calls, the meter will see that the demand has halved.
func (m *meter) fallsAt(span time.Duration) Time {
	perSecond := m.expected(m.behind, m.behind.since+time.Second)
	return after(m.behind.since, max(span, timeFor(m.behind.calls+changeCalls+1, perSecond/2)))
}

// fade shrinks the history at a sync to memoryCalls, but to no less time than least
// and no more than most. The average stays the same.
func (m *meter) fade(now Time, least, most time.Duration) {
	span := float64(now - m.long.since)
	f := min(max(memoryCalls/m.long.calls, float64(least)/span), float64(most)/span)
	if f < 1 {
		m.long = window{now - time.Duration(span*f), m.long.calls * f}
		m.waited = time.Duration(float64(m.waited) * f)
	}
}

// callRate is in calls a second. Until there are steadyCalls, they count as spread
// over at least shortestSample.
func (m *meter) callRate(now Time, shortestSample time.Duration) float64 {
	least := time.Microsecond
	if m.long.calls < steadyCalls {
		least = shortestSample
	}
	return m.long.calls / max(now-m.long.since, least).Seconds()
}

// greedy says that callers mostly wait, so they would take any rate given them.
func (m *meter) greedy(now Time) bool { return m.waited > (now-m.long.since)/2 }
