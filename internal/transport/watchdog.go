package transport

import (
	"math"
	"slices"
	"time"
)

const never = time.Duration(math.MaxInt64)

// alarm is one timer for all of a shard's deadlines. It is only ever moved to an
// earlier time, so a sync that returns in time costs no work on a timer.
type alarm struct {
	at    time.Duration // never if it is not set
	ring  func()
	timer *time.Timer
}

func (a *alarm) setBy(now, at time.Duration) {
	if at >= a.at {
		return
	}
	a.at = at
	if a.timer == nil {
		a.timer = time.AfterFunc(at-now, a.ring)
	} else {
		a.timer.Reset(at - now)
	}
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

// watchBy makes the watchdog run no later than the given time.
func (q *shardQueue) watchBy(at time.Duration) {
	if at < q.alarm.at {
		q.alarm.setBy(q.transport.now(), at)
	}
}

// watch is the watchdog. It fails the syncs whose time is up, gives up on the round
// trips that have had a whole timeout, and sends the breaker's probes. Each step
// sets the alarm for the next time that it has something to do.
func (q *shardQueue) watch() {
	t := q.transport
	q.mu.Lock()
	if t.stopped() {
		q.mu.Unlock()
		return
	}
	now := t.now()
	q.alarm.at = never
	overdue := q.takeOverdue(now)
	timedOut := q.takeTimedOut(now)
	wasAway := q.breaker.cause != nil
	for _, trip := range timedOut {
		q.workers.stuck++
		trip.cancel()
		overdue = append(overdue, q.recordResult(trip, t.errTimeout)...)
	}
	changed := wasAway != (q.breaker.cause != nil)
	q.sendProbe(now)
	q.callWorker()
	q.mu.Unlock()

	for _, trip := range timedOut {
		t.config.OnRoundTrip(Report{Syncs: len(trip.batch), Failed: len(trip.batch), Took: now - trip.sentAt, Err: t.errTimeout})
	}
	if changed {
		q.announce()
	}
	failAll(overdue, t.errTimeout)
}

// takeOverdue returns the syncs whose deadlines have passed, sent or not.
func (q *shardQueue) takeOverdue(now time.Duration) []queued {
	overdue := q.takeWaiting(q.countOverdue(q.waiting, now))
	for _, trip := range q.underWay {
		unanswered := trip.batch[trip.failed:]
		n := q.countOverdue(unanswered, now)
		overdue = append(overdue, unanswered[:n]...)
		trip.failed += n
	}
	return overdue
}

func (q *shardQueue) countOverdue(oldestFirst []queued, now time.Duration) int {
	for i, s := range oldestFirst {
		if s.deadline > now {
			q.watchBy(s.deadline)
			return i
		}
	}
	return len(oldestFirst)
}

// takeTimedOut returns the round trips that have had a whole timeout. Their syncs
// may have failed sooner, from waiting in the queue, but that is no fault of the shard.
func (q *shardQueue) takeTimedOut(now time.Duration) (timedOut []*roundTrip) {
	q.underWay = slices.DeleteFunc(q.underWay, func(trip *roundTrip) bool {
		if deadline := trip.sentAt + q.transport.config.Timeout; now < deadline {
			q.watchBy(deadline)
			return false
		}
		timedOut = append(timedOut, trip)
		return true
	})
	return timedOut
}

// sendProbe keeps at most one probe under way during an outage.
func (q *shardQueue) sendProbe(now time.Duration) {
	if q.breaker.cause == nil {
		return
	}
	if q.breaker.probeDue(now) && len(q.underWay)+len(q.waiting) == 0 {
		q.push(q.breaker.newProbe())
	}
	q.watchBy(q.breaker.probeAt)
}
