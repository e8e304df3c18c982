package localcache

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// entry is one key on one node. It holds the key's parts together, and runs everything
// that happens to them as one step under its lock.
//
// A node has at most one entry for a key, because the store tells a node's syncs apart
// by their order. So an entry that is evicted stays in the index until it has nothing
// left to tell the store, and a new call for the key takes it back into the table.
type entry struct {
	fast    atomic.Pointer[FastPath] // nil until the key is more than cold
	key     string
	cache   *Cache
	next    *entry // under the table's lock
	slot    slot   // under the schedule's lock
	evicted atomic.Bool

	mu sync.Mutex
	// gone says that the entry has left the index, and that nothing may happen to it.
	gone bool
	// own is this node's limit for the key. The store may know another.
	own       protocol.Limit
	ownSince  Time
	unlimited bool

	pool     pool
	terms    *terms
	snapshot snapshot
	meter    meter
	syncer   syncer
	calls    admission
	waiters  *waitQueue
	fallback *fallback
	period   *period // nil without a calendar
	recall   *recallState

	wakeAt Time // the schedule will run a step by then
	// The cache counts the entry among its debtors, or among the things that Close waits for.
	countedAsDebtor, holdsClose bool
}

func newEntry(c *Cache, key string, now Time) *entry {
	return &entry{
		key: key, cache: c, terms: &noTerms, snapshot: noSnapshot, meter: newMeter(now), wakeAt: Never,
		syncer: syncer{seq: c.lastSeq.Load()}, period: c.period.Load(),
	}
}

// step is the frame of every call, reply and timer on an entry. It brings the entry up to
// date, applies op, does what has become due, and arranges for what will. It returns
// the sync to send, if any, and false if the entry is gone and op did not run.
//
// op gets the error of the limit function, if that failed.
func (e *entry) step(op func(now Time, badLimit error)) (s *Sync, ran bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.gone {
		return nil, false
	}
	now := e.catchUp()
	e.passReset(now)
	op(now, e.lookUpLimit(now))
	wakeAt := e.serveParked(now)
	if e.cache.closed.Load() {
		e.endWaits(now, ErrClosed)
		e.failQueued(now, ErrClosed)
	}

	wakeAt = min(wakeAt, e.serveWaiters(now))
	if due := e.syncDue(now); due <= now {
		s = e.newSync(now)
	} else {
		wakeAt = min(wakeAt, due)
	}
	e.wakeBy(wakeAt)
	e.updateDebtors()
	e.updateHoldOnClose()
	if e.evicted.Load() && wakeAt == Never && !e.busy() {
		e.leave()
	}
	e.openFastPath(now)
	return s, true
}

// run is a step that sends its own sync.
func (e *entry) run(op func(now Time, badLimit error)) {
	if s, _ := e.step(op); s != nil {
		e.cache.config.Send(s)
	}
}

func (e *entry) wakeBy(at Time) {
	if at < e.wakeAt {
		e.wakeAt = at
		e.cache.schedule.set(e, at)
	}
}

// lookUpLimit asks for the node's limit for the key. A new one voids the snapshot,
// unless that shows an override, which the node's limit does not affect.
func (e *entry) lookUpLimit(now Time) error {
	limit, since, err := e.cache.config.Limit(e.key)
	if err != nil {
		return err
	}
	// An unlimited key gives back its lease under the limit that it had.
	if e.unlimited = math.IsInf(limit.Rate, 1); e.unlimited {
		e.endWaits(now, nil)
		return nil
	}
	if e.ownSince == 0 {
		e.own, e.ownSince = limit, since
	}
	if limit != e.own {
		e.own, e.ownSince = limit, now
		if e.snapshot.overrideUntil() <= now {
			e.snapshot = noSnapshot
		}
		e.waiters.askAgain()
	}
	return nil
}

// limit is the one in force, as far as the node knows.
func (e *entry) limit() protocol.Limit {
	if end := e.snapshot.overrideUntil(); e.snapshot.staleAt == 0 || end != 0 && end <= e.pool.at {
		return e.own
	}
	return e.snapshot.limit
}

// record tells the meter of calls that came up to now.
func (e *entry) record(now Time, calls uint64, tokens float64) {
	t := &e.cache.timing
	e.cache.counters.calls.Add(calls)
	if calls > 0 && now-e.meter.lastCall > t.silence && e.meter.waited == 0 {
		// The traffic from before the silence says nothing about this.
		e.meter, e.calls.refusals, e.calls.pressedUntil = newMeter(now), 0, 0
	}
	e.meter.record(now, float64(calls), tokens, changeSpan(e.limit(), t))
}

func (e *entry) leaving() bool { return e.evicted.Load() || e.cache.closed.Load() }

func (e *entry) observe(now Time) observation {
	c := e.cache
	return observation{
		now: now, timing: &c.timing, fixedSize: c.config.LeaseSize, syncsSaved: c.counters.syncsSaved(),
		limit: e.limit(), traffic: e.meter, pool: e.pool, store: e.snapshot, lease: *e.terms,
		advisedUntil: e.calls.advisedUntil, pressedUntil: e.calls.pressedUntil,
		waiting: e.waiters.any(), leaving: e.unlimited || e.leaving(),
	}
}

// updateDebtors keeps the cache's count of the evicted entries that owe the store, which is bounded.
func (e *entry) updateDebtors() {
	switch isDebtor := e.evicted.Load() && e.owes(); {
	case isDebtor && !e.countedAsDebtor:
		e.countedAsDebtor = true
		e.cache.debtors.Add(1)
	case !isDebtor && e.countedAsDebtor:
		e.countedAsDebtor = false
		e.cache.debtors.Add(-1)
	}
}

// updateHoldOnClose makes Close wait while the entry has claims, whose tokens may yet have to go back.
func (e *entry) updateHoldOnClose() {
	e.cache.holdClose(&e.holdsClose, e.calls.claims > 0 && e.cache.closed.Load())
}

// busy says that a caller or the store has yet to hear from the entry.
func (e *entry) busy() bool {
	return e.syncer.inFlight != nil || e.calls.claims > 0 || e.waiters.any() || e.waiters.hasTurns() || e.owes() || e.recall.underWay(e.pool.at)
}

// leave takes the entry out of the index for good.
func (e *entry) leave() {
	c := e.cache
	e.gone = true
	e.rememberFallback()
	for last := c.lastSeq.Load(); last < e.syncer.seq && !c.lastSeq.CompareAndSwap(last, e.syncer.seq); {
		last = c.lastSeq.Load()
	}
	if f := e.fast.Load(); f != nil {
		c.busiest.CompareAndSwap(f, nil)
		c.shortcuts.remove(f)
	}
	c.table.index.Delete(e.key)
}
