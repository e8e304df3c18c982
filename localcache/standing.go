package localcache

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file joins the standing lease to the rest of the cache. A call first tries the node's
// share, which needs no entry. If it misses, it goes to the key's entry as any call does. That
// tops up the share with its syncs, and parks the calls that must wait for a recall.

// TakeShare admits a call for n > 0 tokens from the node's share of the key, if it can.
func (c *Cache) TakeShare(key string, n int) (limit protocol.Limit, remaining float64, ok bool) {
	limit, ok = c.shareLimit(key)
	if !ok {
		return limit, 0, false
	}
	lacks, _, ok := c.standing.shares.take(key, limit, n, decideAndCount)
	return limit, float64(limit.Burst) - lacks, ok
}

// shareLimit returns the key's limit, and whether it is worth trying a share.
func (c *Cache) shareLimit(key string) (protocol.Limit, bool) {
	if c.standing == nil || c.standing.shares.terms.Load().fraction == 0 {
		return protocol.Limit{}, false
	}
	limit, _, err := c.config.Limit(key)
	return limit, err == nil && !math.IsInf(limit.Rate, 1)
}

// decideByShare answers a call from the node's share, if it can.
func (c *Cache) decideByShare(key string, call *Call) bool {
	limit, ok := c.shareLimit(key)
	if !ok || call.Kind == Refresh || call.Kind == AwaitReturn || call.Kind == Refund {
		return false
	}
	return c.standing.admit(key, limit, call)
}

func (m *membership) admit(key string, limit protocol.Limit, c *Call) bool {
	use := decideOnly
	if c.Kind == Forecast {
		use = lookOnly
	}
	lacks, now, ok := m.shares.take(key, limit, c.N, use)
	if !ok {
		return false
	}
	m.spared.Add(1)
	if c.Kind.claims() {
		c.shareClaim = shareClaim{cache: m.cache, key: key, takenAt: now}
	}
	c.answer(Verdict{Admitted: true, Limit: limit, Remaining: float64(limit.Burst) - lacks}, nil)
	return true
}

// shareClaim is tokens that a claim has taken from a share. The zero value is none.
type shareClaim struct {
	cache   *Cache
	key     string
	takenAt Time
}

// giveBack returns the tokens to the share or, if a recall has booked them meanwhile, to the store.
func (claim shareClaim) giveBack(tokens float64) {
	c := claim.cache
	if c.standing.shares.putBack(claim.key, tokens, claim.takenAt) {
		return
	}
	c.run(claim.key, func(e *entry, _ Time, _ error) {
		if e.snapshot.staleAt > 0 { // or else the node does not know the bucket's clock
			e.pool.leaveUnused(tokens, e.pool.storeTime(claim.takenAt))
		}
	})
}

// refundShare puts a refund into the node's share, and returns what is left for the store.
func (e *entry) refundShare(n int) float64 {
	if e.cache.standing == nil {
		return float64(n)
	}
	return e.cache.standing.shares.refund(e.key, float64(n))
}

// NoteChange makes an operator's change hold for the node's share at once. The roster will tell for how long.
func (c *Cache) NoteChange(key string, reset bool) {
	switch {
	case c.standing == nil:
	case reset:
		c.standing.shares.reset(key)
	default:
		c.standing.shares.recall(key, c.timing.ttl, true)
	}
}

// recallState is an entry's part in a recall that is under way, and in Close.
type recallState struct {
	watch *watch
	// completion is set once the roster has answered, until the bucket has.
	completion protocol.StandingRequest
	// parked calls wait for the completion, oldest first.
	parked []*Call
	// settling says that Close is waiting for the key's share to be topped up.
	settling bool
}

func (r *recallState) hasParked() bool { return r != nil && len(r.parked) > 0 }

// hasCompletion says that the bucket has yet to hear that its recall is complete. A closing
// node leaves that to the key's next sync on another.
func (e *entry) hasCompletion() bool {
	return e.recall != nil && e.recall.completion.Completed != 0 && !e.cache.closed.Load()
}

// addStanding adds the standing lease's part to a sync.
func (e *entry) addStanding(s *Sync) {
	m, r := e.cache.standing, &s.Request
	if m == nil {
		return
	}
	if e.recall != nil {
		r.Standing = e.recall.completion
		s.settles, e.recall.settling = e.recall.settling, false
	}
	if r.Standing.On = true; s.settles || len(r.Take)+len(r.Waiters) > 0 || r.Report.Owed > 0 {
		r.Standing.TopUp, r.Standing.Insist = m.shares.startTopUp(e.key, e.own, s.settles)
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
	if state != nil && state.watch != nil && state.watch.id == r.Standing.Recall && now < state.watch.endsAt {
		return
	}
	if state != nil {
		e.unpark()
		state.watch, state.completion = nil, protocol.StandingRequest{}
	}
	if r.Standing.Recall == 0 {
		if state != nil && !state.settling {
			e.recall = nil
		}
		return
	}
	// The bucket's limit may be another node's, and larger than this one's.
	if otherCap, otherRate := r.Limit.Standing(); r.Conditions.Override == 0 || standingCap == 0 {
		standingCap, rate = max(1, standingCap, otherCap), max(epsilon, rate, otherRate)
	}
	left := time.Duration(min(protocol.StoreTime(r.Standing.Recall)-r.Now, protocol.StoreTime(Never/time.Microsecond))) * time.Microsecond
	w := &watch{entry: e, id: r.Standing.Recall, endsAt: after(now, left), standingCap: standingCap, rate: rate, urgent: r.Standing.Reserved}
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
	trouble := m.await(e.recall, true)
	switch {
	case trouble != nil:
		e.fail(now, c, fmt.Errorf("%w: %w", ErrUnavailable, trouble))
	case e.recall != nil && e.recall.watch != nil && now < c.since+e.cache.timing.recallWait:
		e.recall.parked = append(e.recall.parked, c)
		if e.recall.completion.Completed != 0 {
			e.unpark()
		}
	default:
		// A member has stalled or crashed. Within a TTL the roster goes on without it.
		v := e.refusal(now, c.N, 0)
		v.RetryAfter = max(v.RetryAfter, e.cache.timing.ttl)
		c.answer(v, nil)
	}
	return true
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

// serveParked gives the calls whose time is up a last try, and returns when the next one's will be.
func (e *entry) serveParked(now Time) Time {
	if !e.recall.hasParked() {
		return Never
	}
	r, wait := e.recall, e.cache.timing.recallWait
	over := slices.IndexFunc(r.parked, func(c *Call) bool { return now < c.since+wait })
	if over < 0 || e.cache.closed.Load() {
		e.unpark()
		_ = e.cache.standing.await(r, false) // the last try will meet any trouble
		return Never
	}
	e.calls.queued, r.parked = append(e.calls.queued, r.parked[:over]...), r.parked[over:]
	return r.parked[0].since + wait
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
	} else if trouble != nil {
		e.failCalls(now, r.parked, fmt.Errorf("%w: %w", ErrUnavailable, trouble))
		r.parked = nil
	}
}
