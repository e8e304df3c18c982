package localcache

import (
	"fmt"
	"slices"
)

// This file decides the calls that miss the fast path: from the pool, from the
// snapshot, or by queueing them for a sync.

const (
	// maxQueued bounds the calls that queue for one key's next sync.
	maxQueued = 1 << 15
	// After this many refusals from the store with no silence between, a client is
	// ignoring its advice, and the node refuses it from the snapshot.
	stubbornRefusals = 16
)

// admission is an entry's state for the calls that do not wait for tokens.
type admission struct {
	queued []*Call // for the next sync
	claims int32   // admitted, and not yet resolved
	// refusals counts those that the store gave, up to stubbornRefusals.
	refusals uint8
	// advisedUntil is when the last refused caller was told to come back, or 0. After a call
	// that comes sooner, here or as the store tells on another node, callers count as pressing until pressedUntil.
	advisedUntil, pressedUntil Time
}

// wouldPress says that a call that came now would find callers pressing, or make them so.
func (a *admission) wouldPress(now Time) bool { return now < max(a.advisedUntil, a.pressedUntil) }

// noteArrival takes in that a call for tokens came at some time between from and now.
func (e *entry) noteArrival(from, now Time) {
	if from < e.calls.advisedUntil {
		e.notePressing(now)
	}
}

func (e *entry) notePressing(now Time) { e.calls.pressedUntil = now + e.cache.timing.pressedFor }

// start takes in a new call.
func (e *entry) start(now Time, c *Call) {
	c.since = now
	switch {
	case e.cache.closed.Load():
		e.fail(now, c, ErrClosed)
	case e.unlimited:
		e.admit(now, c)
	case int64(c.N) > MaxTokens:
		e.fail(now, c, fmt.Errorf("%w: %d tokens", ErrExceedsBurst, c.N))
	case c.Kind.changesDebt():
		e.bookOwed(now, c)
	case c.Kind == Refresh:
		e.queue(now, c)
	case c.Kind == AwaitReturn && e.pool.unused > 0:
		e.queue(now, c)
	case c.Kind == AwaitReturn && e.syncer.inFlight == nil:
		e.admit(now, c)
	case c.Kind == AwaitReturn:
		e.syncer.inFlight.calls = append(e.syncer.inFlight.calls, c)
	case c.Kind == ClaimLocal:
		if e.decide(now, c) {
			e.recordCall(now, c)
		} else {
			c.Contended = e.syncer.inFlight != nil || e.recall.hasParked()
			e.fail(now, c, ErrNotLocal)
		}
	case c.Kind == Wait:
		e.recordCall(now, c)
		e.startWait(now, c)
	default:
		e.recordCall(now, c)
		if !e.decide(now, c) {
			e.queue(now, c)
		}
	}
}

// recordCall counts a call. It is no demand for tokens if it could never have any.
func (e *entry) recordCall(now Time, c *Call) {
	if c.N <= e.limit().Burst && c.Kind != Forecast {
		e.record(now, 1, float64(c.N))
	} else {
		e.record(now, 1, 0)
	}
	e.noteArrival(now, now)
}

// decide answers a call for tokens, or a Forecast, if the node can do so alone.
func (e *entry) decide(now Time, c *Call) bool {
	tooLarge, fresh := e.exceeds(c.N), now < e.snapshot.staleAt
	switch {
	case tooLarge != nil && fresh:
		e.fail(now, c, tooLarge)
	case tooLarge != nil:
		return false // an override may allow it
	case !e.waiters.any() && e.takeFromPool(c):
		e.admit(now, c)
	case now < e.refusesUntil(float64(c.N)):
		e.refuse(now, c)
	case c.Kind == Forecast && fresh && e.calls.refusals >= stubbornRefusals:
		e.forecast(now, c)
	default:
		return false
	}
	return true
}

func (e *entry) takeFromPool(c *Call) (ok bool) {
	switch c.Kind {
	case Take:
		return e.pool.take(c.N)
	case Forecast:
		return e.pool.has(c.N)
	}
	c.claim, ok = e.pool.claim(c.N)
	return ok
}

// forecast answers a Forecast from the snapshot.
func (e *entry) forecast(now Time, c *Call) {
	s := &e.snapshot
	if s.limit.Burst > 0 && now >= s.pausedUntil() && e.verdict(now).Remaining+epsilon >= float64(c.N) {
		e.admit(now, c)
	} else {
		e.refuse(now, c)
	}
}

// refusesUntil is the time before which a call for n that the pool cannot serve is
// refused without a sync.
func (e *entry) refusesUntil(n float64) Time {
	s, t := &e.snapshot, &e.cache.timing
	if e.cache.config.LeaseSize == 1 { // the user asked for the store to decide every call
		return 0
	}
	at := s.askAt(e.pool.short(n)+e.waiters.withoutTurn(), t)
	if !e.refusesFromSnapshot(n, at) {
		return 0
	}
	if e.pool.rate > 0 && s.quietUntil > s.at {
		// A pool with a rate asks for tokens in the background at quietUntil. Its callers are
		// refused while it does, so that none of them waits for the network.
		grace := s.quietUntil + reactionTime(e.limit(), t)
		if sync := e.syncer.inFlight; sync != nil && sync.sentAt <= grace {
			grace = s.staleAt
		}
		at = max(at, min(grace, s.staleAt))
	}
	return at
}

// refusesFromSnapshot says that the snapshot may refuse a call for n, which it shows no
// tokens for until a time.
//
// A snapshot knows nothing of later calls, charges and refunds on other nodes. So the
// store decides, unless the key is paused or blocked, or its callers press. Even then, on a
// key with no leases the snapshot refuses only a single token that will be there before it
// goes stale. Other calls go to the store until that has refused stubbornRefusals of them.
func (e *entry) refusesFromSnapshot(n float64, until Time) bool {
	s, a := &e.snapshot, &e.calls
	switch {
	case s.limit.Burst == 0 || s.conditions.Pause > 0:
		return true
	case !a.wouldPress(e.pool.at) && !e.waiters.any(), s.credit() > 0:
		return false
	}
	return s.leased() || n <= 1 && until < s.staleAt || a.refusals >= stubbornRefusals
}

// exceeds says that no wait could admit n under the limit as last known. A
// blocked key is refused instead: that is what its owner asked for.
func (e *entry) exceeds(n int) error {
	if burst := e.limit().Burst; n > burst && burst > 0 {
		return fmt.Errorf("%w: %d tokens, and the burst is %d", ErrExceedsBurst, n, burst)
	}
	return nil
}

// bookOwed books a Charge or a Refund. Without a lease the caller waits for the sync,
// so that every node sees the change when the call returns.
func (e *entry) bookOwed(now Time, c *Call) {
	e.cache.counters.calls.Add(1)
	if !e.owes() && e.cache.debtors.Load() >= int64(e.cache.config.MaxKeys) {
		e.fail(now, c, errBacklog)
		return
	}
	if c.Kind == Charge {
		e.pool.charge(float64(c.N))
		e.record(now, 0, float64(c.N))
	} else if e.pool.refund(e.refundShare(c.N)); e.pool.owed < 0 {
		e.snapshot.quietUntil = 0
	}
	if e.pool.cap > 0 || e.cache.standing != nil && !e.owes() || len(e.calls.queued) >= maxQueued {
		e.admit(now, c)
	} else {
		e.queue(now, c)
	}
}

func (e *entry) queue(now Time, c *Call) {
	if len(e.calls.queued) >= maxQueued {
		e.fail(now, c, errBacklog)
		return
	}
	if c.Remote = true; c.Kind.takes() && e.recall.hasParked() && len(e.recall.parked) < maxQueued {
		e.park(c)
	} else {
		e.calls.queued = append(e.calls.queued, c)
	}
}

// answerCalls answers the calls that went with a sync, and those queued behind them
// that its reply decides.
func (e *entry) answerCalls(now Time, s *Sync) {
	spent := s.Reply.Spent
	if spent > 0 && s.Reply.Level >= 1 {
		e.calls.refusals = 0 // the key has recovered
	}
	for _, c := range s.calls {
		switch {
		case c.Kind.takes() && c.N <= spent: // the same choice, in the same order, as the store made
			spent -= c.N
			if c.done {
				e.pool.leaveUnused(float64(c.N), s.Reply.Now)
			} else if c.Kind.claims() {
				c.claim = claim{tokens: float64(c.N), bookedAt: s.Reply.Now}
			}
			e.admit(now, c)
		case c.done:
		case !c.Kind.takes() && c.Kind != Forecast:
			e.admit(now, c)
		case e.awaitRecall(now, c, &s.Reply), e.decide(now, c):
		default:
			e.calls.refusals = min(e.calls.refusals+1, stubbornRefusals)
			if c.Kind == Forecast {
				e.forecast(now, c)
			} else {
				e.refuse(now, c)
			}
		}
	}
	e.calls.queued = slices.DeleteFunc(e.calls.queued, func(c *Call) bool {
		return c.done || (c.Kind.takes() || c.Kind == Forecast) && (s.Reply.Standing.ToppedUp > 0 && e.cache.standing.admit(e.key, e.own, c) || e.decide(now, c))
	})
}

// failCalls ends calls that the store did not answer. A charge or a refund succeeds all
// the same, because it stays in the node's account until the store has it.
func (e *entry) failCalls(now Time, calls []*Call, err error) {
	for _, c := range calls {
		switch {
		case c.Kind.changesDebt():
			e.admit(now, c)
		case c.Kind == Refresh:
			// The bucket has changed and the node could not learn how, so it stops using what it holds.
			e.cache.counters.lapsed.add(e.pool.expireNow())
			e.giveUpTurns()
			e.fail(now, c, err)
		case c.Kind.takes() && e.exceeds(c.N) != nil:
			e.fail(now, c, e.exceeds(c.N))
		default:
			e.fail(now, c, err)
		}
	}
}

func (e *entry) failQueued(now Time, err error) {
	e.failCalls(now, e.calls.queued, err)
	e.calls.queued = nil
}

func (e *entry) admit(now Time, c *Call) {
	if c.claim.tokens > 0 {
		e.calls.claims++
	}
	v := e.verdict(now)
	v.Admitted = true
	c.answer(v, nil)
}

func (e *entry) refuse(now Time, c *Call) {
	e.noteArrival(c.since, now) // it may have come while the last refusal was being decided
	v := e.refusal(now, c.N, e.pool.tokens)
	e.calls.advisedUntil = after(now, v.RetryAfter)
	c.answer(v, nil)
}

func (e *entry) fail(now Time, c *Call, err error) { c.answer(e.verdict(now), err) }

// answer ends a call, unless its caller has gone.
func (c *Call) answer(v Verdict, err error) {
	if c.done {
		return
	}
	c.Verdict, c.Err, c.done = v, err, true
	if c.pending {
		c.Notify()
	}
}
