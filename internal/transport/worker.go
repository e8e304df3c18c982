package transport

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

const (
	// maxIdleWorkers stay between batches, which spares a cold call the start of a
	// goroutine. It covers the usual round trips and the workers handing out replies.
	maxIdleWorkers = 2 * usualRoundTrips
	// maxWorkers bounds the goroutines of a shard whose store ignores its context, and
	// so keeps one for each round trip that timed out.
	maxWorkers = 8 * maxRoundTrips
)

// workerCounts counts the goroutines that make a shard's round trips.
type workerCounts struct {
	total int
	idle  int // waiting for a batch
	stuck int // still in the store, with a round trip that timed out
}

// callWorker sees that a worker will come, if a batch is ready. It starts none if
// one is between two round trips, because that one will come by itself.
func (q *shardQueue) callWorker() {
	switch w := &q.workers; {
	case q.transport.stopped() || !q.batchReady():
	case w.idle > 0:
		q.hasBatch.Signal()
	case w.total < maxWorkers && w.total-w.stuck <= len(q.underWay):
		w.total++
		q.transport.goroutines.Go(q.work)
	}
}

// deadlineContext tells the store a deadline but has no timer of its own, which
// would slow every cold call and would count real time. The context inside it is
// cancelled at the timeout.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

// work is a worker. All its round trips share one context, so it ends with the
// first of them that times out.
func (q *shardQueue) work() {
	t := q.transport
	ctx, cancel := context.WithCancel(t.running)
	defer cancel()
	var messages []*protocol.Exchange
	for trip := q.startRoundTrip(cancel); trip != nil; trip = q.startRoundTrip(cancel) {
		messages = messages[:0]
		for _, s := range trip.batch {
			messages = append(messages, s.sync.Message())
		}
		t.config.Store.Sync(deadlineContext{ctx, trip.deadline}, messages)
		clear(messages)
		if !q.finishRoundTrip(trip) {
			return
		}
	}
}

// startRoundTrip waits for a batch. It returns nil if the worker should end.
func (q *shardQueue) startRoundTrip(cancel context.CancelFunc) *roundTrip {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.transport.stopped() || !q.batchReady() {
		if q.transport.stopped() || q.workers.idle >= maxIdleWorkers {
			q.workers.total--
			return nil
		}
		q.workers.idle++
		q.hasBatch.Wait()
		if q.lastBatch > 1 {
			// The callers that the last batch answered are about to call again. The first of them
			// has woken this worker, which Go runs ahead of the others.
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
		q.workers.idle--
	}
	t := q.transport
	trip := &roundTrip{batch: q.takeWaiting(min(len(q.waiting), maxBatch)), sentAt: q.clock.now(), realSentAt: t.sinceNew(), cancel: cancel}
	trip.deadline = q.clock.realDeadline(t.config.Timeout, t.origin.Add(trip.realSentAt))
	q.underWay = append(q.underWay, trip)
	q.callWorker()
	return trip
}

// finishRoundTrip hands out the replies. It reports false if they come too late,
// because the round trip has timed out or the transport has stopped.
func (q *shardQueue) finishRoundTrip(trip *roundTrip) bool {
	report, shardErr := trip.result()

	q.mu.Lock()
	i := slices.Index(q.underWay, trip)
	// Stop cancels the store's context before it reaches this queue, and fails the syncs itself.
	if i < 0 || q.transport.stopped() {
		q.workers.stuck--
		q.workers.total--
		q.callWorker()
		q.mu.Unlock()
		return false
	}
	q.underWay, q.lastBatch = slices.Delete(q.underWay, i, i+1), len(trip.batch)
	doomed := q.recordResult(trip, shardErr)
	q.mu.Unlock()

	report.Failed, report.Took = max(report.Failed, trip.failed), q.transport.sinceNew()-trip.realSentAt
	q.transport.config.OnRoundTrip(report)
	for _, s := range trip.batch[trip.failed:] {
		s.sync.Finish()
	}
	failAll(doomed, shardErr)
	return true
}

// result reads what the store wrote. The error is nil if the shard answered for
// any key. A bad bucket is such an answer, since the fault is the key's alone.
func (trip *roundTrip) result() (report Report, shardErr error) {
	report.Syncs = len(trip.batch)
	answered := false
	for _, s := range trip.batch {
		err := s.sync.Message().Err
		if err != nil {
			report.Failed++
			report.Err = err
		}
		answered = answered || err == nil || errors.Is(err, protocol.ErrBadBucket)
	}
	if answered {
		return report, nil
	}
	return report, report.Err
}
