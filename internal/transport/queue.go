package transport

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// No sync is delayed in order to fill a batch. Batches form because only a few
// round trips run at once, and the syncs that arrive meanwhile queue up.
const (
	// maxBatch is the most syncs in a round trip. That many keep Redis from its other
	// clients for under a millisecond.
	maxBatch = 128
	// usualRoundTrips may run at once: with two, Redis works on one batch while the node
	// handles the replies to the other. The second waits until it is as large as the
	// first, since a round trip costs as much as several syncs in it.
	usualRoundTrips = 2
	// slowRoundTrip is longer than a round trip to a nearby server. When the latest
	// has taken this long, the time goes on distance and not on work, so another may
	// start. So may one for a full batch, which gains nothing by waiting.
	slowRoundTrip = 500 * time.Microsecond
	// maxRoundTrips leaves room in go-redis's default pool, which has 20 connections
	// on two cores.
	maxRoundTrips = 16
	// maxDrainingRoundTrips is fewer. Close may give back thousands of leases, which are dear
	// to the script, and its batches must not time out while they wait behind each other in Redis.
	maxDrainingRoundTrips = 3
	// maxQueued bounds memory. It is more than a server takes in a default timeout, so
	// a sync beyond it would only fail later.
	maxQueued = 1 << 15
)

var errQueueFull = fmt.Errorf("more than %d syncs are queued", maxQueued)

// shardQueue holds the syncs for one shard from Send until they are answered.
type shardQueue struct {
	transport *Transport

	// mu guards the fields below, and the round trips' counts of failed syncs.
	mu        sync.Mutex
	waiting   []queued     // oldest first
	underWay  []*roundTrip // oldest first
	lastBatch int          // the size of the last round trip to return
	workers   workerCounts
	hasBatch  *sync.Cond // idle workers wait on it
	clock     alarmClock
	breaker   breaker
	// answeredAt is when the shard last answered since Drain.
	answeredAt time.Duration
}

// queued is a sync and the running time at which it fails.
type queued struct {
	sync     Sync
	deadline time.Duration
}

// roundTrip is a batch that is with the store.
type roundTrip struct {
	batch []queued
	// sentAt is by the shard's clock, and realSentAt by sinceNew.
	sentAt, realSentAt time.Duration
	// deadline is the one that the store is told.
	deadline time.Time
	// failed counts the syncs, from the front, that were failed without waiting for
	// the store. They are the oldest, so their deadlines come first.
	failed int
	// cancel ends the context that the store was given.
	cancel context.CancelFunc
}

func newShardQueue(t *Transport) *shardQueue {
	q := &shardQueue{transport: t}
	q.hasBatch = sync.NewCond(&q.mu)
	q.clock = alarmClock{origin: t.origin, ring: q.watch, alarm: never}
	return q
}

// add queues the syncs, or returns why it will not.
func (q *shardQueue) add(syncs []Sync) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch t := q.transport; {
	case t.stopped():
		return t.config.ErrStopped
	case t.draining.Load():
	case q.breaker.cause != nil:
		return q.breaker.cause
	case len(q.waiting) >= maxQueued:
		return errQueueFull
	}
	q.push(syncs...)
	return nil
}

func (q *shardQueue) push(syncs ...Sync) {
	now := q.clock.now()
	q.waiting = slices.Grow(q.waiting, len(syncs))
	for _, s := range syncs {
		q.waiting = append(q.waiting, queued{s, now + q.transport.config.Timeout})
	}
	q.clock.ringBy(now + q.transport.checkInterval())
	q.callWorker()
}

// batchReady reports whether a round trip may start. If one is only held back for
// a while, it has the watchdog look again then.
func (q *shardQueue) batchReady() bool {
	switch {
	case len(q.waiting) == 0 || len(q.underWay) >= maxRoundTrips:
		return false
	case len(q.waiting) >= maxBatch && len(q.underWay) >= maxDrainingRoundTrips && q.transport.draining.Load():
		return false
	case len(q.underWay) == 0 || len(q.waiting) >= maxBatch:
		return true
	case len(q.underWay) < usualRoundTrips && len(q.waiting) >= len(q.underWay[0].batch):
		return true
	}
	slowAt := q.underWay[len(q.underWay)-1].sentAt + slowRoundTrip
	if q.clock.now() < slowAt {
		q.clock.ringBy(slowAt)
		return false
	}
	return true
}

func (q *shardQueue) empty() bool { return len(q.waiting)+len(q.underWay) == 0 }

// takeWaiting removes the n oldest syncs from the queue.
func (q *shardQueue) takeWaiting(n int) []queued {
	taken := q.waiting[:n:n]
	if q.waiting = q.waiting[n:]; len(q.waiting) == 0 {
		q.waiting = nil // or an idle queue would keep its last syncs alive
	}
	return taken
}

// takeUnanswered returns every sync that has no answer yet, for the caller to fail.
func (q *shardQueue) takeUnanswered() []queued {
	taken := q.takeWaiting(len(q.waiting))
	for _, trip := range q.underWay {
		taken = append(taken, trip.takeUnanswered()...)
	}
	return taken
}

func (trip *roundTrip) takeUnanswered() []queued {
	taken := trip.batch[trip.failed:]
	trip.failed = len(trip.batch)
	return taken
}

// recordResult tells the breaker how a round trip ended. The cause is nil if the
// shard answered. In an outage it returns the other syncs, for the caller to fail
// at once, since they would only wait for the same result.
func (q *shardQueue) recordResult(trip *roundTrip, cause error) (doomed []queued) {
	t, wasAway := q.transport, q.breaker.cause != nil
	switch {
	case cause == nil:
		q.breaker.succeed()
		if t.draining.Load() {
			q.answeredAt = q.clock.now()
			t.answeredAt.Store(int64(t.sinceNew()))
		}
	case t.draining.Load(): // each of the last syncs gets its own try
	case q.breaker.fail(q.clock.now(), cause, &trip.batch[0].sync.Message().Request):
		q.clock.ringBy(q.breaker.probeAt)
		doomed = q.takeUnanswered()
	}
	if isAway := q.breaker.cause != nil; isAway != wasAway {
		t.outages.shardChanged(q.breaker.cause)
	}
	return doomed
}

func (q *shardQueue) stop() {
	q.mu.Lock()
	left := q.takeUnanswered()
	q.underWay = nil
	q.clock.stop()
	q.hasBatch.Broadcast()
	q.mu.Unlock()
	failAll(left, q.transport.config.ErrStopped)
}

func failAll(syncs []queued, cause error) {
	for _, s := range syncs {
		s.sync.Fail(cause)
	}
}
