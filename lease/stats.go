package lease

import (
	"slices"
	"sync/atomic"
	"time"
)

// Stats is a limiter's counters since New, and what it holds now.
type Stats struct {
	// Decisions of Allow, Wait and AllowAll, by result. Failed ones returned an
	// error. In shadow mode Shadowed counts what would have been Refused or Failed.
	Allowed, Refused, Shadowed, Failed uint64
	// The same decisions, by whether they waited for the store.
	Local, Remote uint64
	// Degraded counts those of them that the outage policy made.
	Degraded uint64

	// A sync is one key's exchange with the store. A round trip carries many.
	Syncs, SyncErrors, RoundTrips uint64
	// Latency is that of round trips.
	Latency Histogram

	// Tokens that came to the node's pools in grants, that went back, and that
	// were in a lease when it lapsed. What a leased rate yields is not in TokensLeased.
	TokensLeased, TokensReturned, TokensLapsed float64

	// Keys is how many the node remembers, and Leases how many of them it leases.
	Keys, Leases int
	Evictions    uint64
	// LargestLease is the largest cap that the node holds.
	LargestLease float64
	// CrashLoss is the most tokens that would be lost, over all keys, if the process died now.
	CrashLoss float64

	// Standing is all zero without WithStandingLease.
	Standing StandingStats

	// Outage says that some shard of the store is known to be away.
	Outage  bool
	Outages uint64
}

// StandingStats is a node's part in its limiter's standing lease.
type StandingStats struct {
	// Share is the fraction of it that the node may use now.
	Share float64
	// Keys is how many keys' shares are refilling, and RecalledKeys how many the node may not use.
	Keys, RecalledKeys int
	// Admitted counts the calls that shares have served. Recalls counts those that the node's
	// syncs have brought, and Heartbeats its calls to the roster, which are among the Syncs.
	Admitted, Recalls, Heartbeats uint64
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count   uint64
	Sum     time.Duration
	Buckets []HistogramBucket
}

// HistogramBucket counts all the durations of at most UpTo.
type HistogramBucket struct {
	UpTo  time.Duration
	Count uint64
}

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second,
}

// counters cover what is decided off the hot path, which the cache counts itself.
type counters struct {
	allowed, refused, failed, remote, degraded atomic.Uint64
	syncs, syncErrors                          atomic.Uint64
	latencies                                  [len(latencyBounds) + 1]atomic.Uint64
	latencySum                                 atomic.Int64
	local                                      atomic.Uint64
}

func (c *counters) count(r result, remote bool) {
	switch {
	case r.err != nil:
		c.failed.Add(1)
	case r.Allowed:
		c.allowed.Add(1)
	default:
		c.refused.Add(1)
	}
	if remote {
		c.remote.Add(1)
	} else {
		c.local.Add(1)
	}
	if r.Reason == Unavailable || r.Reason == OutageLocal || r.Reason == OutageOpen {
		c.degraded.Add(1)
	}
}

func (c *counters) roundTrip(syncs, failed int, took time.Duration) {
	c.syncs.Add(uint64(syncs))
	c.syncErrors.Add(uint64(failed))
	bucket, _ := slices.BinarySearch(latencyBounds[:], took)
	c.latencies[bucket].Add(1)
	c.latencySum.Add(int64(took))
}

// Stats returns the counters. It visits every key, so call it to scrape, not per request.
func (l *Limiter) Stats() Stats {
	cache, c := l.cache.Stats(), &l.counters
	s := Stats{
		Allowed: cache.Admitted + c.allowed.Load(), Refused: cache.Refused + c.refused.Load(), Failed: c.failed.Load(),
		Local: cache.Admitted + cache.Refused + c.local.Load(), Remote: c.remote.Load(), Degraded: c.degraded.Load(),
		Syncs: c.syncs.Load(), SyncErrors: c.syncErrors.Load(),
		Latency:      Histogram{Sum: time.Duration(c.latencySum.Load())},
		TokensLeased: cache.Leased, TokensReturned: cache.Returned, TokensLapsed: cache.Lapsed,
		Keys: cache.Keys, Leases: cache.Leases, Evictions: cache.Evictions,
		LargestLease: cache.LargestLease, CrashLoss: cache.CrashLoss, Standing: StandingStats(cache.Standing),
	}
	if l.shadow {
		s.Shadowed, s.Refused, s.Failed = s.Refused+s.Failed, 0, 0
	}
	for i := range c.latencies {
		if s.RoundTrips += c.latencies[i].Load(); i < len(latencyBounds) {
			s.Latency.Buckets = append(s.Latency.Buckets, HistogramBucket{latencyBounds[i], s.RoundTrips})
		}
	}
	s.Latency.Count = s.RoundTrips
	s.Outage, s.Outages = l.transport.Outage()
	return s
}
