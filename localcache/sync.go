package localcache

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file is an entry's conversation with the store: when to sync, what to send, and
// what to do with a reply or without one.
//
// A key has one sync in flight at a time. When one fails, the node cannot know whether
// it ran. So the next carries the same report again, and the store, which remembers the
// node's last sync, books the report once and takes back whatever the lost reply gave.

var errRepeated = errors.New("its replies keep being lost")

const (
	// maxFailures stops the count of failures where the backoff has long stopped growing.
	maxFailures = 8
	// A limit's age is rounded down to limitAgeStep. The requests in a batch then mostly
	// read the same, and the script decodes them once.
	limitAgeStep = 10 * time.Millisecond
)

// Sync is one exchange with the store. A store reads its Request and sets its Reply
// or Err. Then whoever sent it calls one of Finish, Fail and Reject.
type Sync struct {
	protocol.Exchange

	entry   *entry
	sentAt  Time
	calls   []*Call
	waiters []*Call
	// lastTopUp says that it carries a closing node's last top-up of the key's share.
	lastTopUp bool
	// ended is set in place of entry, for a request about the roster. It gets nil if there is a reply.
	ended func(cause error)
}

// Message returns the part of the sync that a store sees.
func (s *Sync) Message() *protocol.Exchange { return &s.Exchange }

// Finish applies Reply, or Err if it is set.
func (s *Sync) Finish() {
	s.end(s.Err, func(now Time) {
		switch {
		case s.Err != nil:
			// The script leaves a bad bucket alone. After any other error it may have run.
			s.entry.failed(now, s, s.Err, !errors.Is(s.Err, protocol.ErrBadBucket))
		case s.Reply.Repeat:
			s.entry.repeated(now, s)
		default:
			s.entry.replied(now, s)
		}
	})
}

// Fail discards whatever reply may still come. It does not read Reply or Err,
// so the store may still be writing them.
func (s *Sync) Fail(cause error) {
	s.end(cause, func(now Time) { s.entry.failed(now, s, cause, true) })
}

// Reject fails a sync that was never sent, so its calls did not wait for the store.
func (s *Sync) Reject(cause error) {
	s.end(cause, func(now Time) {
		s.entry.cache.counters.syncs.Add(^uint64(0))
		for _, c := range slices.Concat(s.calls, s.waiters) {
			if !c.done {
				c.Remote = c.declined // only if an earlier sync took it to the store
			}
		}
		s.entry.failed(now, s, cause, false)
	})
}

func (s *Sync) end(cause error, apply func(now Time)) {
	if s.ended != nil {
		s.ended(cause)
		return
	}
	e := s.entry
	e.run(func(now Time, _ error) {
		e.syncer.inFlight = nil
		e.finishTopUp(s, cause == nil)
		apply(now)
	})
	if s.lastTopUp {
		e.cache.standing.topUpNext(cause)
	}
	e.cache.finished()
}

// syncer is an entry's state for its syncs.
type syncer struct {
	seq      int64
	inFlight *Sync
	// unanswered is nil unless the last sync failed.
	unanswered *unanswered
}

// unanswered is a report that the store may or may not have, and the tries to deliver it.
type unanswered struct {
	report protocol.Report
	// firstSeq and firstSentAt are those of the first try that may have run, or 0.
	firstSeq    int64
	firstSentAt Time
	// The tokens that those tries may have cost are worth a sync until worthUntil. By
	// then any lease has ended, and the whole bucket has refilled.
	worthUntil Time

	failures uint8
	retryAt  Time
}

// owes says that the node has charges or refunds that the store may not have booked.
func (e *entry) owes() bool {
	u := e.syncer.unanswered
	return e.pool.owed != 0 || u != nil && u.report.Owed != 0
}

// refillTime is how long the bucket takes to refill from empty, under the node's own
// limit or an override. Tokens that were booked longer ago are not worth returning.
func (e *entry) refillTime() time.Duration {
	known := e.limit()
	return max(timeFor(float64(e.own.Burst), e.own.Rate), timeFor(float64(known.Burst), known.Rate))
}

// syncDue is when the entry needs a sync, if nothing else happens.
func (e *entry) syncDue(now Time) Time {
	if e.syncer.inFlight != nil {
		return Never
	}
	if len(e.calls.queued) > 0 || e.recall != nil && e.recall.needsLastTopUp {
		return now
	}
	due := e.backgroundDue(now)
	if u := e.syncer.unanswered; u != nil {
		due = max(due, u.retryAt)
	}
	return min(due, e.waitersDue())
}

// backgroundDue is when the entry needs a sync that no caller is waiting for.
func (e *entry) backgroundDue(now Time) Time {
	e.pool.forgetUnusedAfter(e.refillTime())
	u := e.syncer.unanswered
	switch {
	case u != nil && (u.report.Owed != 0 || now < u.worthUntil), e.pool.unused > 0, e.waiters.drainAbandoned(), e.hasCompletion():
		return now
	case math.Abs(e.pool.owed) > e.pool.cap: // a smaller sum waits for the lease's next sync
		return now
	case now >= e.terms.recordedUntil:
		return Never
	}
	o := e.observe(now)
	return o.renewalDue()
}

func (e *entry) newSync(now Time) *Sync {
	c, u := e.cache, e.syncer.unanswered
	e.syncer.seq++
	s := &Sync{entry: e, sentAt: now}
	r := &s.Request
	r.Name, r.Key, r.TTL, r.WarmUp = c.config.Name, e.key, c.timing.ttl, c.config.WarmUp
	r.Node, r.Seq, r.Limit, r.LimitAge = c.config.Node, e.syncer.seq, e.own, (now - e.ownSince).Truncate(limitAgeStep)
	r.Calendar = c.config.Calendar

	if u == nil || !e.needsNewReport() {
		e.addCalls(s)
		e.addWaiters(now, s)
	}
	e.addLease(now, s)
	e.addStanding(s)
	if u != nil && u.firstSeq != 0 {
		r.Report.FirstSeq, r.Report.Age = u.firstSeq, max(time.Microsecond, now-u.firstSentAt)
	}

	e.meter.fade(now, reactionTime(e.limit(), &c.timing), c.timing.meterMemory)
	e.syncer.inFlight = s
	c.counters.syncs.Add(1)
	c.unfinished.Add(1)
	return s
}

// needsNewReport says that the queued calls cannot go with a report that is being repeated.
// The store would decide them without knowing of a later charge, refund or unused token, or
// would not get the lease back for a Refresh. They wait for the next sync.
func (e *entry) needsNewReport() bool {
	isNews := func(c *Call) bool { return c.Kind == Refresh || c.Kind.changesDebt() }
	return e.pool.owed != 0 || e.pool.unused > 0 || slices.ContainsFunc(e.calls.queued, isNews)
}

func (e *entry) addCalls(s *Sync) {
	s.calls, e.calls.queued = slices.DeleteFunc(e.calls.queued, func(c *Call) bool { return c.done }), nil
	for _, c := range s.calls {
		if c.Kind.takes() {
			s.Request.Take = append(s.Request.Take, c.N)
		}
	}
}

// addLease adds the node's wish and its report, for which it lowers the pool.
func (e *entry) addLease(now Time, s *Sync) {
	r, o := &s.Request, e.observe(now)
	var firstCall, firstWaiter int
	if len(r.Take) > 0 {
		firstCall = r.Take[0]
	}
	if len(r.Waiters) > 0 {
		firstWaiter = r.Waiters[0].N
	}
	if !slices.ContainsFunc(s.calls, func(c *Call) bool { return c.Kind == Refresh }) {
		r.Wish = o.wish(firstCall, firstWaiter)
	}
	if r.Wish.Cap > 0 {
		t := *e.terms
		t.askedCap, t.askedRate = max(t.askedCap, r.Wish.Cap), max(t.askedRate, r.Wish.Rate)
		e.terms = &t
		e.ownFastPath() // so that Stats looks at this key
	}
	if u := e.syncer.unanswered; u != nil {
		r.Report, r.Wish.Fill = u.report, r.Wish.Cap > 0
		return
	}
	var to cut
	to, r.Wish.Fill = o.keep(r.Wish, firstCall)
	r.Report = e.pool.lower(to, firstCall+firstWaiter > 0)
	e.dateOwed(&r.Report)
	// Until the reply, calls must not be refused for want of tokens that are on their way back.
	e.snapshot.level += r.Report.Given + r.Report.Unused - r.Report.Owed
	e.cache.counters.returned.add(r.Report.Given)
}

func (e *entry) replied(now Time, s *Sync) {
	c, r := e.cache, &s.Reply
	before := e.limit()
	e.syncer.unanswered = nil
	e.snapshot = newSnapshot(r, s.sentAt, now, &c.timing)
	e.learnPeriod(now, s)
	c.counters.leased.add(r.Lease.Granted)
	c.counters.lapsed.add(e.pool.raise(r, s.sentAt))
	if r.RefusedAgain {
		e.notePressing(now)
	}
	if r.Lease.Stamp == 0 {
		e.terms = &noTerms
	} else {
		o := e.observe(now)
		o.lease = o.nextTerms(r.Lease, s.Request.Wish)
		e.terms = new(o.lease)
		e.snapshot.quietUntil = max(e.snapshot.quietUntil, now+o.quietFor())
	}
	e.hearStanding(now, s)
	e.answerCalls(now, s)
	e.answerWaiters(now, s, before)
	if s.Request.Limit != e.own {
		e.snapshot = noSnapshot // the node's limit changed meanwhile
	}
}

// repeated handles a sync whose first reply was lost, and which the Redis client then
// sent again. The store is there, so the calls go with the next sync and do not fail.
func (e *entry) repeated(now Time, s *Sync) {
	if len(s.calls) > 0 && now-s.calls[0].since > e.cache.config.Timeout || e.syncer.failures() >= maxFailures {
		e.failed(now, s, errRepeated, true)
		return
	}
	e.keepUnanswered(now, s, true)
	e.syncer.unanswered.retryAt = now
	e.calls.queued = append(s.calls, e.calls.queued...)
}

func (y *syncer) failures() uint8 {
	if y.unanswered == nil {
		return 0
	}
	return y.unanswered.failures
}

// failed ends the calls of a sync that has no reply, and arranges the next try. The pool
// stays as the sync lowered it, since the store may have given the difference away.
func (e *entry) failed(now Time, s *Sync, cause error, mayHaveRun bool) {
	c, t := e.cache, &e.cache.timing
	u := e.keepUnanswered(now, s, mayHaveRun)
	err := fmt.Errorf("%w: %w", ErrUnavailable, cause)
	e.failCalls(now, s.calls, err)
	e.failQueued(now, err)
	e.failWaiters(now, err)

	switch {
	case u.failures == 1: // one lost reply is no outage
		u.retryAt = now
	case c.closed.Load():
		u.retryAt = Never
		if e.backgroundDue(now) != Never {
			c.unreturned.Store(&err)
		}
	default:
		// Nodes and keys spread their tries, so that a store that comes back is not stampeded.
		backoff := min(t.longestBackoff, t.firstBackoff<<(u.failures-2))
		u.retryAt = now + backoff + time.Duration(uint64(c.config.Node)+uint64(s.sentAt))%(backoff/2)
	}
	if u.firstSeq == 0 && u.report == (protocol.Report{}) && e.backgroundDue(now) == Never && !e.waiters.any() {
		e.syncer.unanswered = nil // nothing was at stake
	}
}

// keepUnanswered holds on to a sync's report for the next, and notes what is at stake.
func (e *entry) keepUnanswered(now Time, s *Sync, mayHaveRun bool) *unanswered {
	r, u := &s.Request, e.syncer.unanswered
	atStake := false
	if u == nil {
		u = &unanswered{report: r.Report}
		e.syncer.unanswered = u
		atStake = r.Report.Stamp != 0 || r.Report.Unused > 0
	}
	u.failures = min(u.failures+1, maxFailures)
	if mayHaveRun {
		if u.firstSeq == 0 {
			u.firstSeq, u.firstSentAt = r.Seq, s.sentAt
		}
		atStake = atStake || len(r.Take)+len(r.Waiters) > 0 || r.Wish.Cap > 0
	}
	if atStake {
		u.worthUntil = after(now+e.cache.timing.ttl, e.refillTime())
	}
	return u
}
