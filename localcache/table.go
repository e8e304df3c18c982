package localcache

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/puzpuzpuz/xsync/v4"
)

// sweepChunk bounds how long a sweep keeps new keys and waiters waiting.
const sweepChunk = 256

// table is the bounded set of keys. Lookups take no lock. Each entry that is not
// evicted is also in one of two queues, so that eviction finds a cold key without
// searching. A warm key is one whose eviction would cost round trips.
type table struct {
	index *xsync.Map[string, *entry]

	mu         sync.Mutex
	cold, warm fifo
	sweepAt    Time
	// The current sweep has this many entries of each queue left to visit.
	coldLeft, warmLeft int
}

type fifo struct {
	head, tail *entry
	len        int
}

func (q *fifo) push(e *entry) {
	if q.len++; q.tail == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
}

func (q *fifo) pop() *entry {
	e := q.head
	if q.head, e.next = e.next, nil; q.head == nil {
		q.tail = nil
	}
	q.len--
	return e
}

func (c *Cache) lookUp(key string) *entry {
	e, _ := c.table.index.Load(key)
	return e
}

// entry returns the key's entry. If that is new or was evicted, it makes room for it.
func (c *Cache) entry(key string) *entry {
	if e := c.lookUp(key); e != nil && !e.evicted.Load() {
		return e
	}
	now, t := c.config.Now(), &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	e := c.lookUp(key)
	if e != nil && !e.evicted.Load() {
		return e
	}
	if t.cold.len+t.warm.len >= c.config.MaxKeys {
		c.makeRoom(now)
	}
	if e == nil || !e.readmit() {
		// The caller's string may be a part of something much larger.
		e = newEntry(c, strings.Clone(key), now)
		t.index.Store(e.key, e)
	}
	t.cold.push(e)
	if t.sweepAt == Never {
		t.sweepAt = now + c.timing.sweepEvery
		c.config.Wake(t.sweepAt)
	}
	return e
}

// readmit undoes an eviction, unless the entry is gone already.
func (e *entry) readmit() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.evicted.Store(e.gone)
	return !e.gone
}

func (c *Cache) makeRoom(now Time) {
	t := &c.table
	c.counters.evictions.Add(1)
	for t.cold.len > 0 {
		e := t.cold.pop()
		if warm, _ := e.usage(now); !warm {
			e.evict()
			return
		}
		t.warm.push(e)
	}
	t.warm.pop().evict()
}

// usage says whether the entry is warm, and whether it has nothing left to remember.
func (e *entry) usage(now Time) (warm, idle bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, o := &e.cache.timing, e.observe(now)
	warm = e.pool.cap > 0 || e.terms.fairCap > 0 && now < e.terms.recordedUntil || e.waiters.any() || o.hot()
	life := t.forgetAfter
	if now < max(e.snapshot.overrideUntil(), e.snapshot.pausedUntil()) {
		life = t.forgetOverrideAfter
	}
	lastUse := max(e.meter.lastCall, e.fastPathEnd())
	return warm, !warm && !e.busy() && !e.fallbackInUse(now) && now-lastUse >= life
}

// evict marks an entry that has been taken off its queue. If it has business left, the
// schedule sees to that, because no sync may be sent under the table's lock.
func (e *entry) evict() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.evicted.Store(true)
	e.cache.busiest.CompareAndSwap(e, nil)
	now := e.catchUp()
	if e.busy() || e.waiters.hasTurns() || e.backgroundDue(now) != Never {
		e.wakeBy(now)
	} else {
		e.leave()
	}
}

// sweep evicts some idle entries and sorts the rest anew. It returns when to go on.
func (c *Cache) sweep(now Time) Time {
	t := &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if now < t.sweepAt {
		return t.sweepAt
	}
	if t.coldLeft+t.warmLeft == 0 {
		t.coldLeft, t.warmLeft = t.cold.len, t.warm.len
	}
	for range sweepChunk {
		t.coldLeft, t.warmLeft = min(t.coldLeft, t.cold.len), min(t.warmLeft, t.warm.len)
		from, left := &t.cold, &t.coldLeft
		if *left == 0 {
			from, left = &t.warm, &t.warmLeft
		}
		if *left == 0 {
			break
		}
		*left--
		e := from.pop()
		switch warm, idle := e.usage(now); {
		case idle:
			e.evict()
		case warm:
			t.warm.push(e)
		default:
			t.cold.push(e)
		}
	}
	switch {
	case t.coldLeft+t.warmLeft > 0: // the sweep goes on at the next tick, which is due at once
	case t.cold.len+t.warm.len > 0:
		t.sweepAt = now + c.timing.sweepEvery
	default:
		t.sweepAt = Never
	}
	return t.sweepAt
}

// entries lists every entry, evicted ones too. The order depends only on the calls
// made, so that a simulation can be repeated.
func (c *Cache) entries() []*entry {
	t := &c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]*entry, 0, t.index.Size())
	for _, e := range []*entry{t.warm.head, t.cold.head} {
		for ; e != nil; e = e.next {
			all = append(all, e)
		}
	}
	queued := len(all)
	t.index.Range(func(_ string, e *entry) bool {
		if e.evicted.Load() {
			all = append(all, e)
		}
		return true
	})
	slices.SortFunc(all[queued:], func(a, b *entry) int { return cmp.Compare(a.key, b.key) })
	return all
}
