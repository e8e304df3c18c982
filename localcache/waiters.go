package localcache

import (
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file serves the calls that wait for their tokens, first in, first out. Tokens
// reach them from the pool, or as turns: tokens that the store has spent ahead of time,
// and that may be used from a given instant.

// maxNamedWaiters bounds the waiters that one sync names, and so the script's work.
const maxNamedWaiters = 128

func (e *entry) startWait(now Time, c *Call) {
	if !e.waiters.any() && e.pool.take(c.N) {
		e.admit(now, c)
		return
	}
	// Whether a wait can never end is left to the store, which knows of refunds.
	if err := e.hopeless(now, c, e.waiters.shortfall()); err != nil && (c.Deadline != Never || e.exceeds(c.N) != nil) {
		e.fail(now, c, err)
		return
	}
	if e.waiters == nil {
		e.waiters = new(waitQueue)
	}
	e.waiters.push(c)
	e.serveWaiters(now)
}

// hopeless says why a waiter cannot be served in time, even if all the fleet's tokens
// went to this node. Those before it still lack ahead tokens.
func (e *entry) hopeless(now Time, c *Call, ahead float64) error {
	s, p := &e.snapshot, &e.pool
	if now >= s.staleAt || ahead+float64(c.N) <= 0 {
		return nil
	}
	if err := e.exceeds(c.N); err != nil {
		return err
	}
	ready := Never
	if s.limit.Burst > 0 {
		refilled := (s.limit.Rate - p.rate) * (now - s.sentAt).Seconds()
		elsewhere := s.level + s.conditions.OtherCaps + s.conditions.Withheld + s.credit() + p.claimed + p.unused + refilled
		ready = after(now, timeFor(ahead+p.short(float64(c.N))-elsewhere, s.limit.Rate))
		ready = min(ready, e.nextReset())
	}
	endless := ready == Never && (s.overrideUntil() == 0 || s.overrideUntil() == Never)
	switch {
	case endless && s.limit.Burst == 0:
		return fmt.Errorf("%w: the key is blocked", ErrExceedsBurst)
	case s.allowFor(ready) > c.Deadline:
		return ErrTooLate
	case endless:
		return fmt.Errorf("%w: %d tokens, and the quota has fewer left", ErrExceedsBurst, c.N)
	}
	return nil
}

func (e *entry) endWait(now Time, c *Call, err error) {
	e.waiters.remove(c)
	if err == nil {
		e.admit(now, c)
	} else {
		e.fail(now, c, err)
	}
}

// endWaits ends every wait, and gives up the turns.
func (e *entry) endWaits(now Time, err error) {
	for e.waiters.any() {
		e.endWait(now, e.waiters.first(), err)
	}
	e.giveUpTurns()
}

func (e *entry) giveUpTurns() {
	for e.waiters.hasTurns() {
		t := e.waiters.popTurn()
		e.pool.leaveUnused(float64(t.tokens), t.bookedAt)
		e.waiters.askAgain()
	}
}

// serveWaiters admits those whose tokens have come, and returns when the next one's will.
func (e *entry) serveWaiters(now Time) Time {
	q, p := e.waiters, &e.pool
	for q.hasTurns() {
		if at := q.turns[0].readyAt; at > now {
			return at
		}
		e.useTurn(now, q.popTurn())
	}
	if s := e.syncer.inFlight; s != nil && len(s.waiters) > 0 {
		return Never // the store may be giving them turns
	}
	for q.any() {
		c := q.first()
		if p.take(c.N) {
			e.endWait(now, c, nil)
		} else if float64(c.N) > p.cap-p.claimed {
			return Never
		} else {
			return after(now, max(time.Microsecond, timeFor(p.short(float64(c.N)), p.rate)))
		}
	}
	return Never
}

// useTurn gives a turn to the first waiters. A turn belongs to the node, so one whose
// waiter has left passes to the next. What nobody can use goes back to the store.
func (e *entry) useTurn(now Time, t turn) {
	q := e.waiters
	for q.any() && q.first().N <= t.tokens && q.first().since <= t.arriveBy {
		t.tokens -= q.first().N
		e.endWait(now, q.first(), nil)
	}
	if t.tokens > 0 {
		e.pool.leaveUnused(float64(t.tokens), t.bookedAt)
		q.askAgain()
	}
}

// waitersDue is when the waiters need a sync. That is never while the leased rate serves
// them, unless the node is well short of its fair rate, or while it has turns enough.
func (e *entry) waitersDue() Time {
	q, p := e.waiters, &e.pool
	if q.withoutTurn() == 0 || p.rate > 0 && float64(q.first().N) <= p.cap && e.terms.rate >= e.terms.fairRate/2 {
		return Never
	}
	if q.turnTokens > e.mostTurnTokens()/2 {
		return Never
	}
	return q.askAt
}

// mostTurnTokens is how many tokens the node should hold as turns. On a slow link that is
// more, so that the next turns arrive before these run out.
func (e *entry) mostTurnTokens() float64 {
	const roundTrips = 4
	return e.limit().Rate * max(e.cache.timing.turnsAhead, roundTrips*e.snapshot.roundTrip()).Seconds()
}

// addWaiters names the first waiters that have no turn in a sync.
func (e *entry) addWaiters(now Time, s *Sync) {
	if e.waitersDue() == Never {
		return
	}
	r, roundTrip := &s.Request, e.snapshot.roundTrip()
	// Beside its turns, the node asks for the tokens that the store may have now.
	there := float64(e.limit().Burst)
	if now < e.snapshot.staleAt {
		there = max(0, e.snapshot.levelAt(now))
	}
	wanted := there + e.mostTurnTokens() - e.waiters.turnTokens
	for c := range e.waiters.turnless() {
		c.Remote, c.mustNotReuse = true, true
		s.waiters = append(s.waiters, c)
		r.Waiters = append(r.Waiters, protocol.Waiter{N: c.N, Waited: now - c.since, Patience: max(0, until(now, c.Deadline)-roundTrip)})
		if wanted -= float64(c.N); wanted <= 0 || len(s.waiters) == maxNamedWaiters {
			break
		}
	}
	// A node that could have a lease first lets the bucket's debt be paid. No lease
	// grows until it is, and asking for turns would keep it from ever being.
	first := s.waiters[0]
	r.Reserve = first.declined || e.terms.fairRate == 0 || float64(first.N) > e.terms.fairCap
}

// answerWaiters takes in a reply's turns, and ends the waits that it shows to be in
// vain. before is the limit that the node knew until this reply.
func (e *entry) answerWaiters(now Time, s *Sync, before protocol.Limit) {
	q, r := e.waiters, &s.Reply
	if q == nil {
		return
	}
	if r.Conditions.Pause > 0 || r.Limit.Burst < before.Burst || r.Limit.Rate < before.Rate {
		e.giveUpTurns() // they were given under terms that no longer hold
	}
	for i, c := range s.waiters {
		if i < len(r.Turns) {
			q.pushTurn(newTurn(c.N, r.Turns[i], s, now))
			continue
		}
		if c.declined = true; i == len(r.Turns) && !c.done {
			q.askLater(c, now+max(r.Retry, e.cache.timing.fastestPoll))
		}
	}
	q.draining = r.Conditions.Queued > 0 && len(s.waiters) > 0

	ahead := -q.turnTokens
	for c := range q.all() {
		if err := e.hopeless(now, c, ahead); err != nil {
			e.endWait(now, c, err)
		} else {
			ahead += float64(c.N)
		}
	}
}

// newTurn makes a turn that a reply gave with a delay.
//
// It must not go to a caller who arrives after the bucket could have been full, since
// others may then take the whole burst beside it. Without leases that is not before the
// turn. With them it can be, because they may all go back and refill the bucket faster.
func newTurn(tokens int, delay time.Duration, s *Sync, now Time) turn {
	r := &s.Reply
	couldBeFull := timeFor(r.Room-float64(tokens)+r.Free*delay.Seconds(), r.Limit.Rate)
	return turn{tokens: tokens, readyAt: now + delay, arriveBy: min(s.sentAt+min(delay, couldBeFull), s.entry.periodEnd()), bookedAt: r.Now}
}

// failWaiters ends the waits that depended on a failed sync. Those that the
// store has answered before sit out one lost reply.
func (e *entry) failWaiters(now Time, err error) {
	if e.waitersDue() == Never {
		return
	}
	for c := range e.waiters.turnless() {
		if tooLarge := e.exceeds(c.N); tooLarge != nil {
			e.endWait(now, c, tooLarge)
		} else if !c.declined || e.syncer.failures() > 1 {
			e.endWait(now, c, err)
		}
	}
}
