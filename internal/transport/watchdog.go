package transport

import (
	"slices"
	"time"
)

// watch is the watchdog, which the shard's alarm starts. It fails the syncs whose
// time is up, gives up on the round trips that have had a whole timeout, and sends
// the breaker's probes. Each step sets the alarm for when it next has work.
func (q *shardQueue) watch() {
	t := q.transport
	t.config.Yield() // see checksPerTimeout
	q.mu.Lock()
	if t.stopped() {
		q.mu.Unlock()
		return
	}
	t.goroutines.Add(1)
	defer t.goroutines.Done()
	q.clock.acknowledge()
	now := q.clock.now()
	overdue, timedOut := q.takeOverdue(now), q.takeTimedOut(now)
	// The store is asked for the cause first, since cancelling ends what it could see.
	var cause error
	if len(timedOut) > 0 {
		cause = t.timeoutOf(timedOut[0].batch[0].sync)
	} else if len(overdue) > 0 {
		cause = t.timeoutOf(overdue[0].sync)
	}
	for _, trip := range timedOut {
		q.workers.stuck++
		trip.cancel()
		overdue = append(overdue, trip.takeUnanswered()...)
		overdue = append(overdue, q.recordResult(trip, cause)...)
	}
	q.sendProbe(now)
	q.callWorker()
	if !q.empty() {
		q.clock.ringBy(now + t.checkInterval())
	}
	q.mu.Unlock()

	for _, trip := range timedOut {
		t.config.OnRoundTrip(Report{Syncs: len(trip.batch), Failed: len(trip.batch), Took: t.sinceNew() - trip.realSentAt, Err: cause})
	}
	failAll(overdue, cause)
}

// takeOverdue returns the syncs whose deadlines have passed, sent or not.
func (q *shardQueue) takeOverdue(now time.Duration) []queued {
	// The last syncs come all at once, and may be more than the store can take in a
	// timeout. They wait their turn for as long as it keeps answering.
	if patientUntil := q.answeredAt + q.transport.config.Timeout; q.transport.draining.Load() && now < patientUntil {
		q.clock.ringBy(patientUntil)
		return nil
	}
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
			q.clock.ringBy(s.deadline)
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
			q.clock.ringBy(deadline)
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
	if q.breaker.probeDue(now) && q.empty() {
		q.push(q.breaker.newProbe())
	}
	q.clock.ringBy(q.breaker.probeAt)
}
