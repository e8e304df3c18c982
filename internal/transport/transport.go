// Package transport carries one limiter's syncs to its store.
//
// Each shard of the store has a queue of its own, so that a slow shard delays no
// other. Workers take batches from the queue and make one round trip for each
// (queue.go, worker.go). A watchdog fails the syncs that have had no reply by the
// timeout, so no caller depends on the store to return (watchdog.go). After
// several failed round trips a breaker rejects the shard's syncs at once, until a
// probe gets through (breaker.go). Timeouts leave out the time in which the process
// could not run (clock.go).
//
// There are two locks: a shard queue's, and after it that of the count of
// outages. A Sync's methods are called with neither held, so they may call Send.
package transport

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Store is what the transport needs of a store.
type Store interface {
	// Shard names the server that holds a key, without I/O.
	Shard(name, key string) string
	// Sync carries out the exchanges in one round trip, and sets each one's Reply or Err.
	Sync(ctx context.Context, exchanges []*protocol.Exchange)
}

// Sync is one key's message and the way to answer it. The transport calls exactly
// one of Finish, Fail and Reject, once.
type Sync interface {
	// Message returns the exchange to hand to the store.
	Message() *protocol.Exchange
	// Finish says that the store has set the message's Reply or Err.
	Finish()
	// Fail says that no reply will be passed on. The store may have received the
	// message, and may still be writing to it.
	Fail(cause error)
	// Reject says that the message was not accepted, so the store never saw it.
	Reject(cause error)
}

// Report describes a round trip that has returned or timed out.
type Report struct {
	// Syncs is how many it carried, and Failed how many of them got no good reply in time.
	Syncs, Failed int
	Took          time.Duration
	// Err is the cause of one of the failures, or nil.
	Err error
}

// Config is all that a transport depends on. Every field must be set.
type Config struct {
	Store Store
	// Timeout is how much running time a sync may wait for its reply, counted from Send.
	Timeout time.Duration
	// ErrStopped is the cause given to the syncs that Stop cuts short, and to later ones.
	ErrStopped error
	// Obstacle returns what keeps a request for the key from reaching the store, or
	// nil. It is asked at a timeout, with a lock held, and must not block.
	Obstacle func(name, key string) error
	// Yield lets the other goroutines that are ready run first. It is runtime.Gosched,
	// except in tests that starve the process in virtual time.
	Yield func()
	// OnRoundTrip is told of each round trip before its syncs are answered, and after
	// OnOutage is told of what the round trip changed. No lock is held.
	OnRoundTrip func(Report)
	// OnOutage is told the cause when the first shard goes away, and nil when the
	// last one is back. It runs under both locks, which keeps its calls in order, so
	// it must neither block nor call the transport.
	OnOutage func(cause error)
}

// Transport is safe for concurrent use. It starts no goroutine before the first Send.
type Transport struct {
	config     Config
	origin     time.Time
	errTimeout error
	queues     *xsync.Map[string, *shardQueue]
	outages    outages
	draining   atomic.Bool
	// answeredAt is when the store last answered since Drain, by sinceNew.
	answeredAt atomic.Int64

	// running ends at Stop, and no worker starts after that.
	running    context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup
	starting   sync.Mutex // keeps SendLong from starting a goroutine while Stop waits
}

// New returns a transport, which must be ended with Stop.
func New(config Config) *Transport {
	t := &Transport{
		config: config, origin: time.Now(), errTimeout: fmt.Errorf("no reply within %v", config.Timeout),
		queues: xsync.NewMap[string, *shardQueue](), outages: outages{onChange: config.OnOutage},
	}
	t.running, t.stop = context.WithCancel(context.Background())
	return t
}

// Send starts the syncs and does not wait for them. Those for one shard are queued
// together, so that they can share a round trip. It may reorder the slice.
func (t *Transport) Send(syncs ...Sync) {
	for len(syncs) > 0 {
		queue, n := t.queueFor(syncs[0]), 1
		for i := 1; i < len(syncs); i++ {
			if t.queueFor(syncs[i]) == queue {
				syncs[n], syncs[i] = syncs[i], syncs[n]
				n++
			}
		}
		if err := queue.add(syncs[:n]); err != nil {
			for _, s := range syncs[:n] {
				s.Reject(err)
			}
		}
		syncs = syncs[n:]
	}
}

// SendLong starts a request that may take any time, and does not wait for it. It goes to the
// store by itself, has no timeout, and tells the breakers nothing. Stop cuts it short.
func (t *Transport) SendLong(s Sync) {
	t.starting.Lock()
	stopped := t.stopped()
	if !stopped {
		t.goroutines.Go(func() {
			if t.config.Store.Sync(t.running, []*protocol.Exchange{s.Message()}); t.stopped() {
				s.Fail(t.config.ErrStopped)
			} else {
				s.Finish()
			}
		})
	}
	t.starting.Unlock()
	if stopped {
		s.Reject(t.config.ErrStopped)
	}
}

func (t *Transport) queueFor(s Sync) *shardQueue {
	request := &s.Message().Request
	shard := t.config.Store.Shard(request.Name, request.Key)
	if queue, ok := t.queues.Load(shard); ok {
		return queue
	}
	queue, _ := t.queues.LoadOrStore(shard, newShardQueue(t))
	return queue
}

// Outage reports whether some shard is away, and how many outages there have been.
func (t *Transport) Outage() (now bool, total uint64) { return t.outages.state() }

// WithTimeout returns a context for a request that goes to the store directly. It
// ends when a sync for the key would time out, and with the same cause.
func (t *Transport) WithTimeout(ctx context.Context, name, key string) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(t.config.Timeout)
	if sooner, ok := ctx.Deadline(); ok && sooner.Before(deadline) {
		deadline = sooner
	}
	ctx, cancel := t.countDown(ctx, t.config.Timeout, nil, func() error { return t.timeout(name, key) })
	return deadlineContext{ctx, deadline}, cancel
}

// timeout returns the cause to give for a key whose request had no reply in time.
func (t *Transport) timeout(name, key string) error {
	if obstacle := t.config.Obstacle(name, key); obstacle != nil {
		return fmt.Errorf("%w: %w", t.errTimeout, obstacle)
	}
	return t.errTimeout
}

func (t *Transport) timeoutOf(s Sync) error {
	request := &s.Message().Request
	return t.timeout(request.Name, request.Key)
}

// drainTimeouts lets a sync that gets no reply be tried a second time.
const drainTimeouts = 2

// Drain says that the syncs from here on are the last. Each is the only chance to
// give some tokens back, so it is sent even in an outage or past a full queue, and
// waits in the queue for as long as its shard keeps answering. The context ends
// when the store has answered nothing for two timeouts.
func (t *Transport) Drain() (context.Context, context.CancelFunc) {
	t.draining.Store(true)
	answeredAt := func() time.Time { return t.origin.Add(time.Duration(t.answeredAt.Load())) }
	return t.countDown(context.Background(), drainTimeouts*t.config.Timeout, answeredAt, func() error { return t.errTimeout })
}

// Stop fails the syncs that are left, and waits for the workers until ctx ends. A
// worker that the store keeps for longer ends when the store returns.
func (t *Transport) Stop(ctx context.Context) {
	t.starting.Lock()
	t.stop()
	t.starting.Unlock()
	for _, queue := range t.queues.All() {
		queue.stop()
	}
	done := make(chan struct{})
	go func() {
		t.goroutines.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (t *Transport) stopped() bool { return t.running.Err() != nil }

// sinceNew is real time, in a form that is cheaper to read than the time of day.
func (t *Transport) sinceNew() time.Duration { return time.Since(t.origin) }
