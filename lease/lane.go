package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/localcache"
)

const (
	// A batch holds Redis for under a millisecond.
	maxBatch = 128
	// With few round trips at once, the syncs that come meanwhile form batches.
	// More start only for a full batch, or if the last has been away for slowFlight.
	fewFlights = 2
	maxFlights = 16
	slowFlight = 500 * time.Microsecond
	// maxWorkers includes those that a Redis client keeps past the timeout.
	maxWorkers = 128
	// maxQueued is more than a server could take within a store timeout.
	maxQueued = 1 << 15
)

var errQueueFull = fmt.Errorf("more than %d syncs are queued", maxQueued)

// lane carries the syncs for one shard. Workers make the round trips, and a
// watchdog answers for them at the timeout, so no call depends on a Redis client
// to return. No sync waits for company.
type lane struct {
	*link

	mu       sync.Mutex
	work     *sync.Cond
	queue    []job
	flights  []*flight
	running  int // workers
	idle     int
	stuck    int // in a flight that was given up on
	watchdog *time.Timer
	watchAt  localcache.Time
	breaker  breaker

	announcing    sync.Mutex
	announcedAway bool
}

type job struct {
	sync     *localcache.Sync
	deadline localcache.Time
}

// flight is a round trip that has not yet returned or timed out.
type flight struct {
	jobs    []job
	sentAt  localcache.Time
	cancel  context.CancelFunc // of its worker, which ends with a flight that is given up on
	expired int                // jobs that the watchdog has answered, from the front
}

func newLane(k *link) *lane {
	n := &lane{link: k, watchAt: Never}
	n.work = sync.NewCond(&n.mu)
	return n
}

func (n *lane) enqueue(syncs []*localcache.Sync) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.ctx.Err() != nil:
		return ErrClosed
	case n.closed(): // a last give-back is worth trying, whatever the odds
	case n.breaker.cause != nil:
		return n.breaker.cause
	case len(n.queue) >= maxQueued:
		return errQueueFull
	}
	n.push(syncs...)
	return nil
}

func (n *lane) push(syncs ...*localcache.Sync) {
	deadline := n.now() + n.timeout
	for _, s := range syncs {
		n.queue = append(n.queue, job{s, deadline})
	}
	n.watch(deadline)
	n.staff()
}

// ready says that a batch can go. If one is only held back, the watchdog will release it.
func (n *lane) ready() bool {
	switch {
	case len(n.queue) == 0 || len(n.flights) >= maxFlights:
		return false
	case len(n.flights) < fewFlights || len(n.queue) >= maxBatch:
		return true
	}
	at := n.flights[len(n.flights)-1].sentAt + slowFlight
	if n.now() < at {
		n.watch(at)
		return false
	}
	return true
}

// staff sees that a worker is on its way, if a batch can go. A worker that is
// between flights will come by itself.
func (n *lane) staff() {
	switch {
	case n.ctx.Err() != nil || !n.ready():
	case n.idle > 0:
		n.work.Signal()
	case n.running < maxWorkers && n.running-n.stuck <= len(n.flights):
		n.running++
		n.workers.Go(n.serve)
	}
}

// deadlineContext has a deadline but no timer, which would cost a cold call
// dearly. The watchdog cancels it.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (n *lane) serve() {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	var syncs []*Exchange
	for f := n.next(cancel); f != nil; f = n.next(cancel) {
		syncs = syncs[:0]
		for _, j := range f.jobs {
			syncs = append(syncs, &j.sync.Exchange)
		}
		n.store.Sync(deadlineContext{ctx, n.origin.Add(f.sentAt + n.timeout)}, syncs)
		clear(syncs)
		if !n.land(f) {
			return
		}
	}
}

// next waits for a batch, and returns nil if the worker should end.
func (n *lane) next(cancel context.CancelFunc) *flight {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.ctx.Err() != nil || !n.ready() {
		if n.ctx.Err() != nil || n.idle >= maxFlights/4 {
			n.running--
			return nil
		}
		n.idle++
		n.work.Wait()
		n.idle--
	}
	size := min(len(n.queue), maxBatch)
	f := &flight{jobs: slices.Clone(n.queue[:size]), sentAt: n.now(), cancel: cancel}
	n.queue = slices.Delete(n.queue, 0, size)
	n.flights = append(n.flights, f)
	n.staff()
	return f
}

// land hands out a round trip's replies, and reports false if it has been given up on.
func (n *lane) land(f *flight) bool {
	var cause error
	failed, answered := 0, false
	for _, j := range f.jobs {
		if err := j.sync.Err; err != nil {
			failed, cause = failed+1, err
		}
		bad := errors.Is(j.sync.Err, ErrBadBucket)
		if bad {
			n.reportBadBucket(j.sync)
		}
		answered = answered || bad || j.sync.Err == nil
	}
	n.mu.Lock()
	i := slices.Index(n.flights, f)
	if i < 0 {
		n.stuck--
		n.running--
		n.staff()
		n.mu.Unlock()
		return false
	}
	n.flights = slices.Delete(n.flights, i, i+1)
	jobs := f.jobs[f.expired:]
	changed, shed := n.judgeShard(f, answered, cause)
	n.mu.Unlock()

	n.reportFlight(f, max(failed, f.expired), cause)
	if changed {
		n.announce()
	}
	for _, j := range jobs {
		j.sync.Finish()
	}
	fail(shed, cause)
	return true
}

func (n *lane) reportFlight(f *flight, failed int, cause error) {
	took := n.now() - f.sentAt
	n.counters.roundTrip(len(f.jobs), failed, took)
	if n.observer.RoundTrip != nil {
		n.observer.RoundTrip(len(f.jobs), took, cause)
	}
}

func fail(jobs []job, cause error) {
	for _, j := range jobs {
		j.sync.Fail(cause)
	}
}

// drop returns every job that has no answer yet, for the caller to fail.
func (n *lane) drop() []job {
	jobs := n.queue
	for _, f := range n.flights {
		jobs, f.expired = append(jobs, f.jobs[f.expired:]...), len(f.jobs)
	}
	n.queue = nil
	return jobs
}

func (n *lane) stop() {
	n.mu.Lock()
	left := n.drop()
	n.flights = nil
	if n.watchdog != nil {
		n.watchdog.Stop()
	}
	n.work.Broadcast()
	n.mu.Unlock()
	fail(left, ErrClosed)
}
