package localcache

import "sync/atomic"

// Stats is a cache's counters and its present holdings.
type Stats struct {
	// Admitted and Refused count the decisions of the fast path and of TakeShare only.
	Admitted, Refused        uint64
	Evictions                uint64
	Leased, Returned, Lapsed float64
	Keys, Leases             int
	LargestLease, CrashLoss  float64
	Standing                 StandingStats
}

// StandingStats is the node's part in the standing lease.
type StandingStats struct {
	Share                         float64
	Keys, RecalledKeys            int
	Admitted, Recalls, Heartbeats uint64
}

type counters struct {
	admitted, refused, calls, syncs, evictions atomic.Uint64
	leased, returned, lapsed                   atomicFloat
}

// syncsSaved is how many fewer syncs the node has made than pure Redis would have.
func (n *counters) syncsSaved() float64 { return float64(int64(n.calls.Load() - n.syncs.Load())) }

// Stats visits every key, to collect what the fast path has decided.
func (c *Cache) Stats() Stats {
	var s Stats
	c.table.index.Range(func(_ string, e *entry) bool {
		if e.evicted.Load() {
			return true
		}
		if s.Keys++; e.fast.Load() == nil { // it has always been cold
			return true
		}
		leaseCap, loss := e.holding()
		if leaseCap > 0 {
			s.Leases++
		}
		s.LargestLease = max(s.LargestLease, leaseCap)
		s.CrashLoss += loss
		return true
	})
	n := &c.counters
	s.Admitted, s.Refused, s.Evictions = n.admitted.Load(), n.refused.Load(), n.evictions.Load()
	s.Leased, s.Returned, s.Lapsed = n.leased.load(), n.returned.load(), n.lapsed.load()
	if m := c.standing; m != nil {
		counts := m.shares.tidy()
		s.Admitted += counts.admitted
		s.Standing = StandingStats{Keys: counts.keys, RecalledKeys: counts.recalled, Admitted: counts.admitted + m.spared.Load()}
		if terms, now := m.shares.terms.Load(), c.config.Now(); terms.from <= now && now < terms.until {
			s.Standing.Share = terms.fraction
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		s.Standing.Recalls, s.Standing.Heartbeats = m.recalls, m.heartbeats
	}
	return s
}

// CrashLoss is the most tokens of one key that a crash now would lose.
func (c *Cache) CrashLoss(key string) (loss float64) {
	if e := c.lookUp(key); e != nil {
		_, loss = e.holding()
	}
	return loss
}

// holding returns the cap of the key's lease, and the most that a crash now would
// lose: the cap and a TTL of the rate, as recorded or as asked for by a sync whose
// reply is unknown, and the unused tokens that have yet to go back.
func (e *entry) holding() (leaseCap, crashLoss float64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now, t := e.catchUp(), e.terms
	if now >= t.recordedUntil && e.syncer.inFlight == nil && e.syncer.unanswered == nil {
		return 0, e.pool.unused
	}
	if now < t.recordedUntil {
		leaseCap = t.cap
	}
	return leaseCap, max(max(t.cap, t.askedCap)+max(t.rate, t.askedRate)*e.cache.timing.ttl.Seconds(), e.pool.unused)
}
