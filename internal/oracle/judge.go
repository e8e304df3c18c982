package oracle

import (
	"maps"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

// A Score compares a limiter with the ideal: one central bucket per key, with no
// latency, that is offered the same requests.
type Score struct {
	Requests, Admitted, IdealAdmitted int64
	Tokens, IdealTokens               int64   // the costs of those admitted
	Over                              float64 // the worst window's excess on any key, in tokens
	// EarlyRefusals counts the refusals of keys that were well within their limit.
	// [Judge.Refuse] has the definition.
	EarlyRefusals int64
}

// ShareOfIdeal returns the tokens admitted over those that the ideal admits, or
// 1 if the ideal admits none.
func (s Score) ShareOfIdeal() float64 {
	if s.IdealTokens == 0 {
		return 1
	}
	return float64(s.Tokens) / float64(s.IdealTokens)
}

// WrongfulRefusals returns how many more requests the limiter refused than the
// ideal did. Under overload the two refuse different requests, which is no
// fault, so only the totals are compared.
func (s Score) WrongfulRefusals() int64 { return max(0, s.IdealAdmitted-s.Admitted) }

// Add returns the score of two runs on different keys, taken together.
func (s Score) Add(o Score) Score {
	return Score{
		Requests: s.Requests + o.Requests, Admitted: s.Admitted + o.Admitted, IdealAdmitted: s.IdealAdmitted + o.IdealAdmitted,
		Tokens: s.Tokens + o.Tokens, IdealTokens: s.IdealTokens + o.IdealTokens, Over: max(s.Over, o.Over),
		EarlyRefusals: s.EarlyRefusals + o.EarlyRefusals,
	}
}

// A Judge scores a run with any number of keys under one limit. Its memory
// follows the keys in use, not all those seen.
type Judge struct {
	limit      limit
	stricter   []limit
	freshAfter time.Duration
	demands    table[*demand]
	windows    table[*Window]
	score      Score
}

// demand is what the judge knows of the calls for one key.
type demand struct {
	ideal    bucket
	promises []promise // one for each of the stricter buckets
	lastCall time.Duration
}

// NewJudge returns a Judge. Its arguments are those of [NewWindow].
func NewJudge(rate, burst float64, horizon time.Duration) *Judge {
	l := limit{rate: rate, burst: burst}
	return newJudge(l, l.stricter(), freshAfter, horizon)
}

// NewStandingJudge returns a Judge of a fleet that has a standing lease on the limit.
// It differs only in which refusals are early.
func NewStandingJudge(rate, burst float64, horizon time.Duration) *Judge {
	l := limit{rate: rate, burst: burst}
	return newJudge(l, l.stricterStanding(), l.freshAfterStanding(), horizon)
}

func newJudge(l limit, stricter []limit, freshAfter, horizon time.Duration) *Judge {
	j := &Judge{limit: l, stricter: stricter, freshAfter: freshAfter}
	j.demands = newTable(
		func() *demand { return &demand{promises: make([]promise, len(j.stricter))} },
		j.fresh)
	j.windows = newTable(
		func() *Window { return NewWindow(l.rate, l.burst, horizon) },
		(*Window).settled)
	return j
}

// fresh reports whether a key has been idle for long enough to count as new.
func (j *Judge) fresh(d *demand, now time.Duration) bool {
	if now-d.lastCall < j.freshAfter || d.ideal.spentAt(j.limit, now) > 0 {
		return false
	}
	for i, l := range j.stricter {
		if l.rate > 0 && d.promises[i].spentAt(l, now) > 0 {
			return false
		}
	}
	return true
}

// Offer records a request, and reports whether the ideal admits it. Requests
// must come in time order.
func (j *Judge) Offer(a traffic.Arrival) (ideal bool) {
	j.score.Requests++
	d := j.demands.get(a.Key, a.At)
	if j.fresh(d, a.At) {
		clear(d.promises)
	}
	d.lastCall = a.At
	spent := d.ideal.spentAt(j.limit, a.At)
	for i, l := range j.stricter {
		d.promises[i].offer(l, a.At, a.N, spent == 0)
	}
	if spent += float64(a.N); !j.limit.holds(spent) {
		return false
	}
	d.ideal = bucket{spent: spent, at: a.At}
	j.score.IdealAdmitted++
	j.score.IdealTokens += int64(a.N)
	return true
}

// Refuse records that the limiter refused a request. The refusal is early if all
// the key's calls so far, admitted or not, fit in one of these buckets:
//
//   - 90% of the rate, and the burst less the [Slack];
//   - with a burst of up to 256, the whole burst and no refill;
//   - with a burst of up to 256, half the rate and half the burst.
//
// With a standing lease the slack is a fifth of the burst and a TTL of refill, and the
// last bucket does not apply.
//
// Calls that were offered while this one waited for its answer count too, since
// they may have overtaken it.
func (j *Judge) Refuse(a traffic.Arrival) {
	d := j.demands.get(a.Key, a.At)
	if slices.ContainsFunc(d.promises, func(p promise) bool { return p.covers(a.At) }) {
		j.score.EarlyRefusals++
	}
}

// Admit records that the limiter admitted a request, in a call that returned at
// end. Calls must come in order of end.
func (j *Judge) Admit(a traffic.Arrival, end time.Duration) {
	w := j.windows.get(a.Key, end)
	w.Admit(a.At, end, a.N)
	j.score.Admitted++
	j.score.Tokens += int64(a.N)
	j.score.Over = max(j.score.Over, w.Over())
}

// Score returns the score so far.
func (j *Judge) Score() Score { return j.score }

// A bucket is the state of a token bucket. The zero value is full.
type bucket struct {
	spent float64
	at    time.Duration
}

func (b *bucket) spentAt(l limit, now time.Duration) float64 {
	return max(0, b.spent-l.refill(now-b.at))
}

// A table holds a state per key, and drops those that are as good as new.
type table[S any] struct {
	states  map[string]S
	create  func() S
	settled func(state S, now time.Duration) bool
	sweepAt int
}

// minSweep is the size below which a table is not worth sweeping.
const minSweep = 1024

func newTable[S any](create func() S, settled func(S, time.Duration) bool) table[S] {
	return table[S]{states: map[string]S{}, create: create, settled: settled, sweepAt: minSweep}
}

func (t *table[S]) get(key string, now time.Duration) S {
	state, ok := t.states[key]
	if ok {
		return state
	}
	// Sweeping each time the table has doubled costs a constant per key.
	if len(t.states) >= t.sweepAt {
		maps.DeleteFunc(t.states, func(_ string, s S) bool { return t.settled(s, now) })
		t.sweepAt = max(minSweep, 2*len(t.states))
	}
	state = t.create()
	t.states[key] = state
	return state
}
