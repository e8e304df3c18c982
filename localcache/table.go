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
// evicted is also in one of two queues, so that eviction need not search. Evicting a
// key of the costly queue would cost round trips, and one of the cheap queue would not.
type table struct {
	index *xsync.Map[string, *entry]

	mu            sync.Mutex
	cheap, costly fifo
	sweepAt       Time
	// The current sweep has this many entries of each queue left to visit.
	cheapLeft, costlyLeft int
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
	if t.cheap.len+t.costly.len >= c.config.MaxKeys {
		c.makeRoom(now)
	}
	if e == nil || !e.readmit() {
		// The caller's string may be a part of something much larger.
		e = newEntry(c, strings.Clone(key), now)
		t.index.Store(e.key, e)
	}
	t.cheap.push(e)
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
	for t.cheap.len > 0 {
		e := t.cheap.pop()
		if costly, _ := e.usage(now); !costly {
			e.evict()
			return
		}
		t.costly.push(e)
	}
	t.costly.pop().evict()
}

// usage says whether the entry is costly to evict, and whether it has nothing left to remember.
func (e *entry) usage(now Time) (costly, idle bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, o := &e.cache.timing, e.observe(now)
	costly = e.pool.cap > 0 || e.terms.fairCap > 0 && now < e.terms.recordedUntil || e.waiters.any() || o.worthLeasing()
	life := t.forgetAfter
	if now < max(e.snapshot.overrideUntil(), e.snapshot.pausedUntil()) {
		life = t.forgetOverrideAfter
	}
	lastUse := max(e.meter.lastCall, e.fastPathEnd())
	return costly, !costly && !e.busy() && !e.fallbackInUse(now) && now-lastUse >= life
}

// evict marks an entry that has been taken off its queue. If it has business left, the
// schedule sees to that, because no sync may be sent under the table's lock.
func (e *entry) evict() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.evicted.Store(true)
	now := e.catchUp()
	if e.busy() || e.backgroundDue(now) != Never {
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
	if t.cheapLeft+t.costlyLeft == 0 {
		t.cheapLeft, t.costlyLeft = t.cheap.len, t.costly.len
	}
	for range sweepChunk {
		t.cheapLeft, t.costlyLeft = min(t.cheapLeft, t.cheap.len), min(t.costlyLeft, t.costly.len)
		from, left := &t.cheap, &t.cheapLeft
		if *left == 0 {
			from, left = &t.costly, &t.costlyLeft
		}
		if *left == 0 {
			break
		}
		*left--
		e := from.pop()
		switch costly, idle := e.usage(now); {
		case idle:
			e.evict()
		case costly:
			t.costly.push(e)
		default:
			t.cheap.push(e)
		}
	}
	switch {
	case t.cheapLeft+t.costlyLeft > 0: // the sweep goes on at the next tick, which is due at once
	case t.cheap.len+t.costly.len > 0:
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
	for _, e := range []*entry{t.costly.head, t.cheap.head} {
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
