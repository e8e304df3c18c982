package localcache

import (
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file works out what a caller is told beside yes or no: the tokens that remain,
// and when to come back.

// Verdict is the answer to a call.
type Verdict struct {
	Admitted, Paused bool
	Limit            protocol.Limit
	// Remaining is the tokens that this node could reach: its pool and the unleased
	// slice. Those in other nodes' pools are left out, since a call here cannot have them.
	Remaining  float64
	RetryAfter time.Duration
	// ResetAfter is the time to the reset of a calendar quota, and 0 for any other limit.
	ResetAfter time.Duration
}

func (e *entry) verdict(now Time) Verdict {
	if e.unlimited {
		return Verdict{Limit: protocol.Limit{Rate: math.Inf(1)}}
	}
	s, limit := &e.snapshot, e.limit()
	remaining := -e.pool.short(0)
	if s.staleAt > 0 {
		remaining += s.reachableAt(now) - s.unreported
	}
	return Verdict{Limit: limit, Remaining: min(remaining, float64(limit.Burst)) + s.credit(), ResetAfter: e.resetAfter(now)}
}

// refusal is the verdict on a call for n that is refused when the pool holds pooled tokens.
func (e *entry) refusal(now Time, n int, pooled float64) Verdict {
	v := e.verdict(now)
	v.Paused = now < e.snapshot.pausedUntil()
	v.RetryAfter = max(time.Microsecond, until(now, e.retryAt(now, float64(n), pooled)))
	// An estimate of what remains must not contradict the refusal.
	if v.Remaining += pooled - e.pool.tokens; !v.Paused && v.Remaining+epsilon >= float64(n) {
		v.Remaining = float64(n - 1)
	}
	return v
}

// retryAt is when a refused call for n will be admitted, on whichever node it then
// arrives, if no other call comes first.
func (e *entry) retryAt(now Time, n, pooled float64) Time {
	s := &e.snapshot
	// The call comes after the node's debt, and after its waiters or those that the bucket saves up for.
	need := n + e.pool.owed + max(e.waiters.withoutTurn(), s.conditions.Queued) - s.credit()
	switch {
	case s.limit.Burst == 0:
		return s.allowFor(Never)
	case !s.leased():
		return e.byReset(s.allowFor(max(s.quietUntil, s.holdsAt(need, s.free))))
	}
	// Each of the two times is enough by itself, so the earlier will do.
	return e.byReset(s.allowFor(min(e.refilledEverywhereAt(now, n, need, pooled), e.leasesBackAt(now, need-pooled))))
}

// refilledEverywhereAt is when every node could admit a call for n with the leases as they are,
// or Never if they cannot be counted on for that.
func (e *entry) refilledEverywhereAt(now Time, n, need, pooled float64) Time {
	s, p, t := &e.snapshot, &e.pool, &e.cache.timing
	if n > s.room+epsilon || s.conditions.Queued > 0 {
		return Never
	}
	here := max(e.refusesUntil(n+p.tokens-pooled), s.holdsAt(need-pooled+s.conditions.Aside, s.free))
	if p.rate > 0 && n <= p.cap {
		here = min(here, after(now, timeFor(need-pooled, p.rate)))
	}
	if e.calls.wouldPress(now) {
		return here // no time could hold on every node while other callers keep taking tokens
	}

	// The leases are sized for the usual call, and may shift before a larger one comes back.
	if c := s.conditions; c.OtherLeases > 0 && n > max(1, c.OtherCaps/float64(c.OtherLeases)/leastCalls) {
		return Never
	}
	withNoLease := s.holdsAt(need, s.free)
	// Another node's pool refills from empty, or else that node asks the store again.
	var withAnotherLease Time
	if s.conditions.OtherLeases > 0 {
		withAnotherLease = now + min(timeFor(n, s.conditions.Slowest), t.recheck+t.slowestReaction)
	}
	return max(withNoLease, here, withAnotherLease)
}

// leasesBackAt is when, with all the leases gone back, the bucket will have the tokens
// that this node's pool is short of.
func (e *entry) leasesBackAt(now Time, short float64) Time {
	s := &e.snapshot
	// The other pools may be empty by then, so a refilling bucket does not count on them.
	// A quota must, because it would be wrong to say that it will never have the tokens.
	var elsewhere float64
	if s.limit.Rate == 0 {
		elsewhere = s.conditions.OtherCaps
	}
	// The leased rates have gone to the pools since the snapshot, and so not to the store.
	short += (s.limit.Rate-s.free)*(now-s.at).Seconds() - e.pool.claimed - elsewhere
	return max(now+e.cache.timing.leasesBack, s.holdsAt(short, s.limit.Rate))
}
