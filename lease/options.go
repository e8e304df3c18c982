package lease

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/localcache"
)

// Option is a setting for New.
type Option func(*config) error

type config struct {
	leaseSize, maxKeys   int
	ttl, timeout, warmUp time.Duration
	logger               *slog.Logger
	policy               OutagePolicy
	limitFunc            func(key string) Limit
	shadow, standing     bool
	observer             Observer
	calendar             *protocol.Calendar
	tally                *reports.Tally // nil without WithReports
}

func newConfig(options []Option) (config, error) {
	c := config{
		maxKeys: localcache.DefaultMaxKeys, ttl: localcache.DefaultTTL, timeout: localcache.DefaultTimeout,
		logger: slog.Default(),
	}
	for _, option := range options {
		if option == nil {
			return c, errors.New("invalid option: nil")
		}
		if err := option(&c); err != nil {
			return c, fmt.Errorf("invalid option: %w", err)
		}
	}
	if c.standing && (c.leaseSize > 0 || c.warmUp > 0) {
		return c, errors.New("invalid options: WithStandingLease cannot be used with WithLeaseSize or WithWarmUp")
	}
	return c, nil
}

func within[T cmp.Ordered](what string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %v, and must be from %v to %v", what, value, least, most)
	}
	return nil
}

// WithLeaseSize leases plain batches in place of the adaptive lease: a node
// holds, and a crash loses, at most n tokens of a key. A node gets fewer where
// the burst cannot cover n for each active node. A size of 1 is pure Redis, with
// no lease and no cached refusal.
func WithLeaseSize(n int) Option {
	return func(c *config) error {
		c.leaseSize = n
		return within("the lease size", int64(n), 1, MaxTokens)
	}
}

// WithStandingLease takes per-user limits off the network. A busy node then holds a share of
// every key's bucket at once, and admits a key that it has never seen without asking the
// store. A key that needs more is recalled, and gets the whole limit from the store.
//
// Every node of the limiter must have the option, and Remaining is an estimate until a key
// is recalled. It does nothing for a quota. The Redis user needs the right to SCAN.
func WithStandingLease() Option {
	return func(c *config) error {
		c.standing = true
		return nil
	}
}

// WithLeaseTTL sets how long a lease lasts without renewal, 1 s by default. A
// longer one means fewer round trips, a larger loss on a crash, and slower news
// of overrides. It must be several round trips long.
func WithLeaseTTL(d time.Duration) Option {
	return func(c *config) error {
		c.ttl = d.Truncate(time.Microsecond)
		return within("the lease TTL", d, 10*time.Millisecond, 24*time.Hour)
	}
}

// WithMaxKeys bounds the keys that the node remembers, 100,000 by default. Past
// it, cold keys are evicted first. Their buckets stay in the store.
func WithMaxKeys(n int) Option {
	return func(c *config) error {
		c.maxKeys = n
		return within("the number of keys", n, 1, 1<<28)
	}
}

// WithStoreTimeout bounds how long a sync waits for the store, whatever the
// Redis client's own options. The default is 250 ms. Time in which the process
// could not run does not count.
func WithStoreTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.timeout = d
		return within("the store timeout", d, time.Millisecond, 24*time.Hour)
	}
}

// WithLogger sets where outages and changes to live limits are logged, by
// default slog.Default. Keys are never logged, only their hashes. Lines are written
// in the background and in order, and no call waits more than 10 ms for one.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		if c.logger = logger; logger == nil {
			return errors.New("the logger is nil")
		}
		return nil
	}
}

// WithOutagePolicy says what happens when a key's lease has run out and the
// store is away. The default is FailClosed.
func WithOutagePolicy(p OutagePolicy) Option {
	return func(c *config) error {
		if c.policy = p; p.mode == OutageLocal && p.nodes < 1 {
			return fmt.Errorf("FailLocal needs at least 1 node, not %d", p.nodes)
		}
		return nil
	}
}

// WithLimitFunc gives each key its own limit, in place of the limiter's. An
// override beats it. It is consulted at each sync, and at least four times a TTL
// on a busy key, or with WithStandingLease on most calls. So it must be quick, do no
// I/O and not call the limiter. If it panics, the call gets an error.
func WithLimitFunc(limitOf func(key string) Limit) Option {
	return func(c *config) error {
		if c.limitFunc = limitOf; limitOf == nil {
			return errors.New("the limit function is nil")
		}
		return nil
	}
}

// WithWarmUp starts a key that has been idle for d at a third of its rate and
// burst, and raises both evenly to all of them in d.
func WithWarmUp(d time.Duration) Option {
	return func(c *config) error {
		c.warmUp = d
		return within("the warm-up", d, 0, 365*24*time.Hour)
	}
}

// WithShadow admits everything, and counts what would have been refused in
// Stats.Shadowed. Calls that take, charge or refund tokens return no error, and
// Wait does not wait for tokens.
func WithShadow() Option {
	return func(c *config) error {
		c.shadow = true
		return nil
	}
}

// Observer has hooks for a metrics system. Nil ones are skipped, and a panic in
// one becomes a log line. RoundTrip and Outage each run in the background, one event
// at a time and in order. One that falls 4,096 events behind misses the oldest.
type Observer struct {
	// Decision sees each result of Allow, Wait and AllowAll. It runs on the caller's
	// goroutine before the call returns, so it must be quick and safe for concurrent use.
	Decision func(key string, d Decision, err error)
	// RoundTrip sees each exchange with the store, and how many keys it synced.
	RoundTrip func(syncs int, took time.Duration, err error)
	// Outage sees the cause when an outage starts, and nil when it ends.
	Outage func(cause error)
}

// WithObserver reports events as they happen. Stats has the totals.
func WithObserver(o Observer) Option {
	return func(c *config) error {
		c.observer = o
		return nil
	}
}
