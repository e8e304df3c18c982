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
}

func (e *entry) verdict(now Time) Verdict {
	if e.unlimited {
		return Verdict{Limit: protocol.Limit{Rate: math.Inf(1)}}
	}
	s, limit := &e.snapshot, e.limit()
	remaining := -e.pool.short(0)
	if s.staleAt > 0 {
		remaining += s.levelAt(now) - s.conditions.Queued
	}
	return Verdict{Limit: limit, Remaining: min(remaining, float64(limit.Burst))}
}

// refusal is the verdict on a call for n that is refused.
func (e *entry) refusal(now Time, n int) Verdict {
	v := e.verdict(now)
	v.Paused = now < e.snapshot.pausedUntil()
	v.RetryAfter = max(time.Microsecond, until(now, e.retryAt(now, float64(n))))
	if !v.Paused {
		v.Remaining = belowCall(v.Remaining, n)
	}
	return v
}

// belowCall keeps an estimate of what remains from contradicting the refusal of a call for n.
func belowCall(remaining float64, n int) float64 {
	if remaining+epsilon < float64(n) {
		return remaining
	}
	return float64(n - 1)
}

// retryAt is when a refused call for n will be admitted, on whichever node it then
// arrives, if no other call comes first.
func (e *entry) retryAt(now Time, n float64) Time {
	s := &e.snapshot
	switch {
	case s.limit.Burst == 0:
		return s.allowFor(Never)
	case !s.leased():
		return s.allowFor(max(s.quietUntil, after(s.at, s.timeToHold(e.queueBefore(n), s.free))))
	}
	return s.allowFor(min(e.refilledEverywhereAt(now, n), e.leasesBackAt(now, n)))
}

// queueBefore is the tokens that must come before a call for n is served: its own, the
// node's debt, and those of waiters here or of the waiters that the bucket saves up for.
func (e *entry) queueBefore(n float64) float64 {
	return n + e.pool.owed + max(e.waiters.withoutTurn(), e.snapshot.conditions.Queued)
}

// refilledEverywhereAt is when every node could admit a call for n with the leases as they are.
func (e *entry) refilledEverywhereAt(now Time, n float64) Time {
	s, p, t := &e.snapshot, &e.pool, &e.cache.timing
	need := e.queueBefore(n)
	if n > s.room+epsilon || s.conditions.Queued > 0 {
		return Never
	}
	// A node with no lease has only the unleased slice.
	at := after(s.at, s.timeToHold(need, s.free))

	here := max(e.refusesUntil(n), after(s.at, s.timeToHold(need-p.tokens+s.conditions.Aside, s.free)))
	if p.rate > 0 && n <= p.cap {
		here = min(here, after(now, timeFor(need-p.tokens, p.rate)))
	}
	at = max(at, here)

	if s.conditions.OtherLeases > 0 {
		// Another node's pool refills from empty, or that node asks the store again.
		at = max(at, now+min(timeFor(n, s.conditions.Slowest), t.recheck+t.slowestReaction))
	}
	return at
}

// leasesBackAt is when the bucket will have n tokens once all the leases have gone back.
func (e *entry) leasesBackAt(now Time, n float64) Time {
	s := &e.snapshot
	// A pool that runs low syncs, so one that has not must hold at least its low water.
	// A quota never makes up a wrong guess, so there only the whole caps rule a call out.
	elsewhere := s.conditions.OtherCaps * lowWater
	if s.limit.Rate == 0 {
		elsewhere = s.conditions.OtherCaps
	}
	short := e.queueBefore(n) - e.pool.tokens - e.pool.claimed - elsewhere
	return max(now+e.cache.timing.leasesBack, after(s.at, s.timeToHold(short, s.limit.Rate)))
}
