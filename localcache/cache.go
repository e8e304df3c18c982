// Package localcache makes every per-key decision of one node: it admits from
// the leased pool, refuses from what the store last said, queues waiters, sizes
// leases and says when to sync. It also keeps the bounded table of keys.
//
// It does no I/O, starts no goroutine and owns no clock. Package lease supplies
// those, and so does the simulator, in virtual time. ARCHITECTURE.md has the map of
// its files, and the timelines in testdata show the protocol event by event.
//
// This package is not a stable API: any release may change it. Programs use package lease.
package localcache

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/reports"
)

// The defaults of a limiter.
const (
	DefaultTTL     = time.Second
	DefaultMaxKeys = 100_000
	DefaultTimeout = 250 * time.Millisecond
)

// Config is a node's settings, and its connections to the world.
type Config struct {
	Name      string
	Node      protocol.NodeID
	LeaseSize int // 0 for the adaptive lease
	TTL       time.Duration
	WarmUp    time.Duration
	MaxKeys   int
	Standing  bool // whether the node takes part in the standing lease
	// Timeout is how long a sync may take. Whoever sends the syncs enforces it.
	Timeout time.Duration
	// Calendar is nil unless quotas are filled at set times. Origin is then the wall clock's time when Now was 0.
	Calendar *protocol.Calendar
	Origin   time.Time
	// Tally, unless it is nil, hears which keys the fast path and TakeShare decide.
	Tally *reports.Tally

	// Limit returns this node's limit for a key, and a positive time since which it has
	// been that. It runs under the key's lock.
	Limit func(key string) (limit protocol.Limit, since Time, err error)
	// Now returns a positive time that never runs backward.
	Now func() Time
	// Send starts a sync, which must end in Finish, Fail or Reject.
	Send func(*Sync)
	// Wake asks for a Tick at the given time, or sooner. It must not block.
	Wake func(at Time)
}

// Cache is all the keys of one limiter on one node. It is safe for concurrent use.
type Cache struct {
	busiest          atomic.Pointer[FastPath]
	shortcuts        shortcuts
	config           Config
	timing           timing
	table            table
	schedule         schedule
	evictedFallbacks evictedFallbacks
	counters         counters
	standing         *membership // nil without the standing lease

	// lastSeq is the highest number of any sync by an entry that is gone. A new entry
	// counts on from it, so a key's numbers keep rising however often it is forgotten.
	lastSeq atomic.Int64
	// debtors counts the evicted entries that still owe the store.
	debtors atomic.Int64
	// period is the calendar's, as the last reply showed it.
	period atomic.Pointer[period]

	closed atomic.Bool
	// unfinished counts what Close waits for: syncs in flight, entries with claims, and
	// one for the cache itself until Close has visited every key.
	unfinished   atomic.Int64
	allEnded     chan struct{}
	markAllEnded func()
	unreturned   atomic.Pointer[error]
}

// New returns an empty cache.
func New(config Config) *Cache {
	c := &Cache{config: config, timing: newTiming(config.TTL, config.Timeout), allEnded: make(chan struct{})}
	c.table.index, c.table.sweepAt = xsync.NewMap[string, *entry](), Never
	c.schedule.wake, c.shortcuts.seed = config.Wake, maphash.MakeSeed()
	c.markAllEnded = sync.OnceFunc(func() { close(c.allEnded) })
	c.unfinished.Store(1)
	c.period.Store(firstPeriod(&config))
	if config.Standing {
		c.standing = &membership{cache: c, shares: newShareTable(&config)}
	}
	return c
}

// Do starts a call. If it is not done at once, its Notify will be called. The caller
// must send the sync that Do returns, if any: that lets it send several together.
func (c *Cache) Do(key string, call *Call) (s *Sync, done bool) {
	if c.decideByShare(key, call) {
		return nil, true
	}
	s = c.step(key, func(e *entry, now Time, badLimit error) {
		if call.entry = e; badLimit != nil {
			e.fail(now, call, badLimit)
		} else {
			e.start(now, call)
		}
		done, call.pending = call.done, !call.done
	})
	return s, done
}

// step runs a step on the key's entry. If that leaves the index first, it makes another.
func (c *Cache) step(key string, op func(e *entry, now Time, badLimit error)) *Sync {
	for {
		e := c.entry(key)
		if s, ran := e.step(func(now Time, badLimit error) { op(e, now, badLimit) }); ran {
			return s
		}
	}
}

func (c *Cache) run(key string, op func(e *entry, now Time, badLimit error)) {
	if s := c.step(key, op); s != nil {
		c.config.Send(s)
	}
}

// Knows says that the node remembers something of a key.
func (c *Cache) Knows(key string) bool { return c.lookUp(key) != nil }

// Tick does what is due, and returns when to tick again.
func (c *Cache) Tick() Time {
	now := c.config.Now()
	sweepAt := c.sweep(now)
	for {
		e, next := c.schedule.pop(now)
		if e == nil {
			return min(next, sweepAt, c.tickStanding())
		}
		e.run(func(Time, error) { e.wakeAt = Never })
	}
}

func (c *Cache) tickStanding() Time {
	if c.standing == nil {
		return Never
	}
	return c.standing.step(func(Time) {})
}

// Reconsider makes every key look up its limit now.
func (c *Cache) Reconsider() {
	for _, e := range c.entries() {
		e.run(func(Time, error) {})
	}
}

// Close ends all waits and starts giving back every lease and debt. A key gives up
// after two failures in a row. The channel is closed when no sync is left in flight, and
// Tick must be called until then.
func (c *Cache) Close() <-chan struct{} {
	if c.closed.Swap(true) {
		return c.allEnded
	}
	if c.standing != nil {
		c.standing.close()
	}
	for _, e := range c.entries() {
		e.run(func(Time, error) {
			// A key that has been failing gets one more try, at once.
			if u := e.syncer.unanswered; u != nil && u.retryAt != Never {
				u.failures, u.retryAt = min(u.failures, 1), 0
			}
		})
	}
	c.finished()
	return c.allEnded
}

// Unreturned is why some tokens or debt did not reach the store after Close, or nil.
func (c *Cache) Unreturned() error {
	if err := c.unreturned.Load(); err != nil {
		return *err
	}
	return nil
}

// holdClose starts or ends one reason for Close to wait. holding remembers which it was last.
func (c *Cache) holdClose(holding *bool, holds bool) {
	switch was := *holding; {
	case holds && !was:
		c.unfinished.Add(1)
	case !holds && was:
		c.finished()
	}
	*holding = holds
}

// finished takes one off the count of what Close waits for.
func (c *Cache) finished() {
	if c.unfinished.Add(-1) == 0 {
		c.markAllEnded()
	}
}
