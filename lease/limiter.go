// Package lease gives a fleet of services one shared rate limit.
//
// Each node leases a slice of a key's global token bucket, decides from that
// slice in memory, and renews it in the background. Together the nodes never
// admit more than burst + rate x T in any time T. The price is that a node that
// crashes loses its slice until the lease expires. Keys with little traffic take
// no lease, and are decided by the store.
package lease

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/transport"
	"github.com/tokenlease/tokenlease/localcache"
)

// firstInstant is where a limiter's clock starts, since a time of 0 means none.
const firstInstant = time.Nanosecond

// Limiter is one node's view of a limit that applies to each key separately.
// It is safe for concurrent use. Close it, or its leases are lost until they expire.
type Limiter struct {
	cache  *localcache.Cache
	origin time.Time
	name   string
	// plain is set if no option looks at the decisions of the hot path.
	plain bool
	config

	store     Store
	limit     atomic.Pointer[datedLimit]
	transport *transport.Transport
	counters  counters
	calls     sync.Pool // per limiter, because a channel belongs to its synctest bubble

	hooks                     *hooks
	badBucketLog, standingLog *rate.Limiter

	wake    chan struct{}
	closing chan struct{}
	// The timer runs until stop is closed, and then closes stopped.
	stop, stopped chan struct{}
	close         func() error

	stopReports func(context.Context)
}

// New returns a limiter. Limiters that have the same name and store share their
// buckets. New makes no call to the store, so it works while the store is away.
func New(store Store, name string, limit Limit, options ...Option) (*Limiter, error) {
	if store == nil {
		return nil, errors.New("invalid store: nil")
	}
	if err := within("the name's length", len(name), 1, MaxKeyLength); err != nil {
		return nil, fmt.Errorf("invalid name: %w", err)
	}
	if err := limit.Validate(); err != nil {
		return nil, err
	}
	config, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	if err := config.checkReset(limit); err != nil {
		return nil, err
	}
	l := &Limiter{
		origin: time.Now().Add(-firstInstant), name: name, config: config, store: store,
		plain: !config.shadow && config.observer.Decision == nil,
		wake:  make(chan struct{}, 1), closing: make(chan struct{}), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	l.limit.Store(&datedLimit{limit, firstInstant})
	l.calls.New = newCall
	l.hooks, l.badBucketLog, l.standingLog = newHooks(name, config.logger, config.observer), newLogThrottle(), newLogThrottle()
	l.logger, l.observer = l.hooks.logger, l.hooks.observer // so that nothing calls the application's own directly
	l.transport = l.newTransport()
	l.cache = localcache.New(localcache.Config{
		Name: name, Node: protocol.NewNodeID(rand.Uint64()),
		LeaseSize: config.leaseSize, TTL: config.ttl, WarmUp: config.warmUp, MaxKeys: config.maxKeys, Timeout: config.timeout,
		Calendar: config.calendar, Origin: l.origin, Standing: config.standing, Tally: config.tally,
		Limit: l.limitOf,
		Now:   l.now,
		Send:  l.send,
		Wake:  l.reschedule,
	})
	l.close = sync.OnceValue(l.shutDown)
	l.stopReports = l.startReports()
	go l.tick()
	return l, nil
}

// Name returns the name given to New.
func (l *Limiter) Name() string { return l.name }

func (l *Limiter) now() localcache.Time { return time.Since(l.origin) }

// datedLimit is the limiter's own limit, and when it was set.
type datedLimit struct {
	Limit
	since localcache.Time
}

// limitOf returns the node's limit for a key, and since when it has been that. The
// limit function does not say, so its limits count from the limiter's start. A rate that
// it raises thus refills an idle key from that key's last call, and never beyond the new limit.
func (l *Limiter) limitOf(key string) (_ protocol.Limit, since localcache.Time, err error) {
	if l.limitFunc == nil {
		own := l.limit.Load()
		return own.local(), own.since, nil
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the limit function panicked: %v", value)
		}
	}()
	limit := l.limitFunc(key)
	if err := limit.Validate(); err != nil {
		return protocol.Limit{}, 0, fmt.Errorf("the limit function returned an %w", err)
	}
	return limit.local(), firstInstant, nil
}

func (l *Limiter) reschedule(localcache.Time) {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// tick is the one timer behind all keys' renewals, waiters and expiry.
func (l *Limiter) tick() {
	defer close(l.stopped)
	timer := time.NewTimer(Never)
	defer timer.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-l.wake:
		case <-timer.C:
		}
		if next := l.cache.Tick(); next != Never {
			timer.Reset(next - l.now())
		}
	}
}

// Close gives back every unspent token, delivers the events that the logger and
// the Observer have yet to see, and stops the limiter. It goes on for as long as
// the store keeps answering, and gives up after two store timeouts without an
// answer. It returns an error if the store did not take all the tokens. Later calls
// get ErrClosed, and a second Close returns what the first did. The store and
// its Redis client stay open.
func (l *Limiter) Close() error { return l.close() }

func (l *Limiter) shutDown() error {
	ctx, cancel := l.transport.Drain()
	defer cancel()
	close(l.closing)
	var err error
	select {
	case <-l.cache.Close():
		err = l.cache.Unreturned()
	case <-ctx.Done():
		err = fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
	}
	close(l.stop)
	<-l.stopped
	l.transport.Stop(ctx)
	l.hooks.await(ctx)
	l.stopReports(ctx)
	if err != nil {
		return fmt.Errorf("some tokens were not given back: %w", err)
	}
	return nil
}

func (l *Limiter) closed() bool {
	select {
	case <-l.closing:
		return true
	default:
		return false
	}
}
