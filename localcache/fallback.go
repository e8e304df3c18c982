package localcache

import (
	"hash/maphash"
	"sync"
	"time"
)

// fallback is the bucket that decides a key's calls in an outage, under the policy
// that gives each node a fixed part of the limit. The store never hears of its tokens.
//
// It is not an x/time/rate.Limiter because that cannot take back exactly what an
// all-or-nothing call took, nor start with a fraction of a token missing.
type fallback struct {
	at                  Time
	tokens, rate, burst float64
}

func (f *fallback) advance(now Time) {
	f.at, f.tokens = now, min(f.burst, f.tokens+f.rate*(now-f.at).Seconds())
}

func (f *fallback) fullAt() Time { return after(f.at, timeFor(f.burst-f.tokens, f.rate)) }

// TakeFallback decides a call for n on 1/nodes of the key's limit, as last known. If
// the tokens are at most patience away it takes them, and RetryAfter says how far.
func (c *Cache) TakeFallback(key string, nodes, n int, patience time.Duration) (v Verdict) {
	c.run(key, func(e *entry, now Time, _ error) { v = e.takeFallback(now, nodes, n, patience) })
	return v
}

// ReturnFallback undoes a TakeFallback that admitted n tokens.
func (c *Cache) ReturnFallback(key string, nodes, n int) {
	c.run(key, func(e *entry, now Time, _ error) {
		f := e.fallbackAt(now, nodes)
		f.tokens = min(f.burst, f.tokens+float64(n))
	})
}

func (e *entry) takeFallback(now Time, nodes, n int, patience time.Duration) Verdict {
	s := &e.snapshot
	v := Verdict{Limit: e.limit(), Paused: now < s.pausedUntil(), ResetAfter: e.resetAfter(now)}
	switch {
	case v.Paused:
		v.RetryAfter = until(now, s.pausedUntil())
		return v
	case v.Limit.Burst == 0:
		v.RetryAfter = until(now, s.allowFor(Never))
		return v
	}
	f := e.fallbackAt(now, nodes)
	v.RetryAfter = timeFor(float64(n)-f.tokens, f.rate)
	if float64(n) > f.burst {
		v.RetryAfter = e.cache.timing.ttl // only the store can admit it
	} else if v.Admitted = v.RetryAfter <= patience; v.Admitted {
		f.tokens -= float64(n)
	}
	if v.ResetAfter > 0 {
		v.RetryAfter = min(v.RetryAfter, v.ResetAfter)
	}
	v.Remaining = f.tokens
	return v
}

// fallbackAt returns the entry's fallback, brought up to now and to the limit.
func (e *entry) fallbackAt(now Time, nodes int) *fallback {
	limit := e.limit()
	rate, burst := limit.Rate/float64(nodes), float64(max(1, limit.Burst/nodes))
	if e.fallback == nil {
		e.fallback = &fallback{at: now, tokens: burst, burst: burst}
		if refill := until(now, e.cache.evictedFallbacks.fullAt(e.key)); refill > 0 && rate == 0 {
			e.fallback.tokens = 0
		} else {
			e.fallback.tokens -= rate * refill.Seconds()
		}
	}
	f := e.fallback
	f.advance(now)
	f.rate, f.burst, f.tokens = rate, burst, min(f.tokens, burst)
	return f
}

// fallbackInUse says that forgetting the entry would hand its key some tokens.
func (e *entry) fallbackInUse(now Time) bool { return e.fallback != nil && e.fallbackFullAt() > now }

func (e *entry) fallbackFullAt() Time {
	if e.fallback.rate == 0 {
		return min(e.fallback.fullAt(), e.periodEnd())
	}
	return e.fallback.fullAt()
}

func (e *entry) rememberFallback() {
	if now := e.cache.config.Now(); e.fallbackInUse(now) {
		e.cache.evictedFallbacks.remember(e.key, min(e.fallbackFullAt(), now+longestMemory), e.cache.config.MaxKeys)
	}
}

// evictedFallbacks remembers when the fallbacks of evicted keys will be full again, so
// that eviction hands none a fresh burst. Keys whose hashes collide share the later
// time. Its memory is taken at the first such eviction, which only a full table makes.
type evictedFallbacks struct {
	mu    sync.Mutex
	seed  maphash.Seed
	slots []Time
}

// longestMemory outlasts any outage. A quota is never full again, and without this bound
// it would leave every key that collides with it empty for good.
const longestMemory = 24 * time.Hour

// With slotsPerKey, most slots stay free while a whole table of keys is evicted.
// leastSlots does the same for a very small table.
const slotsPerKey, leastSlots = 4, 1 << 16

func (m *evictedFallbacks) remember(key string, fullAt Time, maxKeys int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots == nil {
		m.seed, m.slots = maphash.MakeSeed(), make([]Time, max(slotsPerKey*maxKeys, leastSlots))
	}
	slot := m.slot(key)
	*slot = max(*slot, fullAt)
}

func (m *evictedFallbacks) fullAt(key string) Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots == nil {
		return 0
	}
	return *m.slot(key)
}

func (m *evictedFallbacks) slot(key string) *Time {
	return &m.slots[maphash.String(m.seed, key)%uint64(len(m.slots))]
}
