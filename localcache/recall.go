package localcache

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file is an entry's part in the standing lease. Its syncs top up the key's share, bring
// recalls and take their completions back. Calls that must wait for a recall are parked here.

// recallState is an entry's part in a recall that is under way, and in Close.
type recallState struct {
	watch *watch
	// completion is set once the roster has answered, until the bucket has.
	completion protocol.StandingRequest
	// parked calls wait for the completion, oldest first.
	parked []*Call
	// timed has the calls that are or were parked, oldest first, until their time is up.
	timed []*Call
	// needsLastTopUp says that Close is waiting for the key's share to be topped up.
	needsLastTopUp bool
}

func (r *recallState) hasParked() bool { return r != nil && len(r.parked) > 0 }

// underWay says that the entry will have a completion to take to the bucket.
func (r *recallState) underWay(now Time) bool {
	return r != nil && r.watch != nil && now < r.watch.endsAt
}

// hasCompletion says that the bucket has yet to hear that its recall is complete.
func (e *entry) hasCompletion() bool {
	return e.recall.underWay(e.pool.at) && e.recall.completion.Completed != 0
}

// addStanding adds the standing lease's part to a sync.
func (e *entry) addStanding(s *Sync) {
	m, r := e.cache.standing, &s.Request
	if m == nil {
		return
	}
	if e.recall != nil {
		r.Standing = e.recall.completion
		s.lastTopUp, e.recall.needsLastTopUp = e.recall.needsLastTopUp, false
	}
	if r.Standing.On = true; s.lastTopUp || len(r.Take)+len(r.Waiters) > 0 || r.Report.Owed > 0 {
		r.Standing.TopUp, r.Standing.Insist = m.shares.startTopUp(e.key, e.own, s.lastTopUp)
	}
}

func (e *entry) finishTopUp(s *Sync, replied bool) {
	if s.Request.Standing.TopUp == 0 {
		return
	}
	var granted float64
	if replied {
		granted = s.Reply.Standing.ToppedUp
	}
	e.cache.standing.shares.finishTopUp(e.key, granted)
}

// hearStanding takes in the standing lease's part of a reply, before its calls are answered.
func (e *entry) hearStanding(now Time, s *Sync) {
	m, r := e.cache.standing, &s.Reply
	if m == nil {
		return
	}
	standingCap, rate := e.own.Standing()
	if r.Standing.Reserved {
		e.snapshot.unreported = m.shares.lacks(e.key)
	}
	if n := firstCost(&s.Request); r.Standing.Reserved && r.Standing.Recall == 0 && n > 0 && n <= standingCap {
		m.change(func() { m.noteSync(now, n/standingCap) })
	}
	state := e.recall
	if state.underWay(now) && state.watch.id == r.Standing.Recall {
		return
	}
	if state != nil {
		e.unpark()
		state.watch, state.completion = nil, protocol.StandingRequest{}
	}
	if r.Standing.Recall == 0 {
		return
	}
	// The bucket's limit may be another node's, and larger than this one's.
	if otherCap, otherRate := r.Limit.Standing(); r.Conditions.Override == 0 || standingCap == 0 {
		standingCap, rate = max(1, standingCap, otherCap), max(epsilon, rate, otherRate)
	}
	left := time.Duration(min(protocol.StoreTime(r.Standing.Recall)-r.Now, protocol.StoreTime(Never/time.Microsecond))) * time.Microsecond
	w := &watch{entry: e, id: r.Standing.Recall, since: now, endsAt: after(now, left), standingCap: standingCap, rate: rate, urgent: r.Standing.Reserved}
	if m.addWatch(w) {
		e.ownRecall().watch = w
	}
}

func (e *entry) ownRecall() *recallState {
	if e.recall == nil {
		e.recall = new(recallState)
	}
	return e.recall
}

// firstCost returns the tokens of a sync's first call or waiter, or 0.
func firstCost(r *protocol.Request) float64 {
	switch {
	case len(r.Take) > 0:
		return float64(r.Take[0])
	case len(r.Waiters) > 0:
		return float64(r.Waiters[0].N)
	}
	return 0
}

// noteSync counts a sync that a share might have spared, and joins if there are enough.
func (m *membership) noteSync(now Time, needed float64) {
	if m.benefit.noteSync(now, needed, &m.cache.timing); m.benefit.wanted && m.role == protocol.Outsider && !m.closing {
		m.role = protocol.Member
	}
}

// awaitRecall deals with a call that the store did not serve, if that may be for want of the
// standing lease. It parks the call, or if the recall is not complete in time, ends it.
func (e *entry) awaitRecall(now Time, c *Call, r *protocol.Reply) (handled bool) {
	if !r.Standing.Reserved || r.Conditions.Pause > 0 || c.N > r.Limit.Burst || !c.Kind.takes() {
		return false
	}
	m := e.cache.standing
	if m.admit(e.key, e.own, c) { // the top-up may have made room
		return true
	}
	waits := e.recall.underWay(now) && now < c.since+e.cache.timing.recallWait
	switch trouble := m.await(e.recall, waits || e.recall.hasParked()); {
	case trouble != nil:
		e.fail(now, c, fmt.Errorf("%w: %w", ErrUnavailable, trouble))
	case !waits:
		e.refuseForRecall(now, c)
	default:
		if e.park(c); e.hasCompletion() {
			e.unpark()
		}
	}
	return true
}

func (e *entry) park(c *Call) {
	r := e.recall
	if r.parked = append(r.parked, c); !c.mustNotReuse {
		// A call that went to the store first can be older than some that were parked at once.
		i, _ := slices.BinarySearchFunc(r.timed, c.since+1, func(other *Call, t Time) int { return cmp.Compare(other.since, t) })
		r.timed, c.mustNotReuse = slices.Insert(r.timed, i, c), true
	}
}

// refuseForRecall refuses a call whose recall is not complete in time. Most likely a member
// has stalled or crashed, and within a TTL the roster goes on without it.
func (e *entry) refuseForRecall(now Time, c *Call) {
	v := e.refusal(now, c.N, 0)
	v.RetryAfter = max(v.RetryAfter, e.cache.timing.ttl)
	c.answer(v, nil)
}

// await says whether callers wait for an entry's recall, and returns why the roster cannot be reached, or nil.
func (m *membership) await(state *recallState, awaited bool) (trouble error) {
	m.change(func() {
		if trouble = m.cause; state != nil && state.watch != nil {
			state.watch.awaited = awaited
		}
	})
	return trouble
}

// unpark sends the parked calls to the store again, ahead of any others.
func (e *entry) unpark() {
	e.calls.queued, e.recall.parked = append(e.recall.parked, e.calls.queued...), nil
}

// serveParked gives the parked calls a last try when their time is nearly up, and refuses
// those that have no answer at the store timeout. It returns when it has more to do.
func (e *entry) serveParked(now Time) (next Time) {
	r, c := e.recall, e.cache
	if r == nil {
		return Never
	}
	for len(r.timed) > 0 && (r.timed[0].done || now >= r.timed[0].since+c.config.Timeout) {
		if !r.timed[0].done {
			e.refuseForRecall(now, r.timed[0])
		}
		r.timed = r.timed[1:]
	}
	if next = Never; len(r.timed) > 0 {
		next = r.timed[0].since + c.config.Timeout
	}
	if !r.hasParked() {
		return next
	}
	for len(r.parked) > 0 && (now >= r.parked[0].since+c.timing.recallWait || c.closed.Load()) {
		e.calls.queued, r.parked = append(e.calls.queued, r.parked[0]), r.parked[1:]
	}
	if r.hasParked() {
		return min(next, r.parked[0].since+c.timing.recallWait)
	}
	_ = c.standing.await(r, false) // the last try will meet any trouble
	return next
}

// hearOfWatch takes in that a watch is complete, or that the roster cannot be reached.
func (e *entry) hearOfWatch(now Time, w *watch) {
	r := e.recall
	if r == nil || r.watch != w {
		return
	}
	m := e.cache.standing
	m.mu.Lock()
	complete, used, trouble := w.complete, w.used, m.cause
	m.mu.Unlock()
	if complete {
		r.completion = protocol.StandingRequest{Completed: w.id, Used: used}
		e.unpark()
	} else if trouble != nil && w.urgent {
		err := fmt.Errorf("%w: %w", ErrUnavailable, trouble)
		e.failCalls(now, r.parked, err)
		e.endWaits(now, err)
		r.parked = nil
	}
}
