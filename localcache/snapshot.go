package localcache

import (
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// snapshot is the bucket as the last reply showed it. It lets a node refuse a call,
// and say when to come back, without asking again.
//
// Other nodes can only draw the unleased slice down, unless they give back a lease or
// make a refund. So a call that the snapshot refuses, the store would refuse too.
type snapshot struct {
	sentAt, at Time // of the sync that it came from
	staleAt    Time // zero if there is no snapshot
	limit      protocol.Limit

	// The unleased slice holds level tokens, and refills at free a second up to room.
	level, free, room float64
	// unreported is what the node's share of the standing lease lacked, which the level leaves out.
	unreported float64
	// quietUntil is how long the node leaves the store alone after finding it empty.
	quietUntil Time

	// conditions is never nil and never changed. Most keys share the zero value, which
	// keeps their entries small.
	conditions *protocol.Conditions
}

var (
	noConditions protocol.Conditions
	noSnapshot   = snapshot{conditions: &noConditions}
)

func newSnapshot(r *protocol.Reply, sentAt, now Time, t *timing) snapshot {
	s := snapshot{
		sentAt: sentAt, at: now, staleAt: now + t.snapshotLife,
		limit: r.Limit, level: r.Level, free: r.Free, room: r.Room, conditions: &noConditions,
	}
	if r.Conditions != noConditions {
		s.conditions = new(r.Conditions)
	}
	if r.Conditions.Override > 0 {
		s.staleAt = min(s.staleAt, s.overrideUntil())
	}
	if r.Conditions.Queued > 0 {
		s.quietUntil = now + t.recheck
	}
	return s
}

func (s *snapshot) roundTrip() time.Duration { return s.at - s.sentAt }

// ending turns the time that a condition had left into an instant, or 0 if there is no such condition.
func (s *snapshot) ending(left time.Duration) Time {
	if left == 0 {
		return 0
	}
	return after(s.at, left)
}

func (s *snapshot) overrideUntil() Time { return s.ending(s.conditions.Override) }
func (s *snapshot) pausedUntil() Time   { return s.ending(s.conditions.Pause) }

// credit is the granted tokens that wait beside the bucket. A blocked key cannot reach them.
func (s *snapshot) credit() float64 {
	if s.limit.Burst == 0 {
		return 0
	}
	return s.conditions.Credit
}

// leased says that some node holds a part of the bucket, and may give it back.
func (s *snapshot) leased() bool {
	return s.room+s.conditions.Withheld+epsilon < float64(s.limit.Burst)
}

// levelAt is what the unleased slice holds at a time, if nobody else takes from it.
func (s *snapshot) levelAt(now Time) float64 {
	level := min(s.room, s.level+s.free*(now-s.at).Seconds())
	if c := s.conditions; c.Withheld > 0 {
		level += c.Withheld * min(1, float64(now-s.at)/float64(c.WarmUp))
	}
	return level
}

// reachableAt is the part of the level that a call on this node could have. Debt counts in full.
func (s *snapshot) reachableAt(now Time) float64 {
	level := s.levelAt(now) - s.conditions.Queued
	if now < s.quietUntil {
		return min(0, level)
	}
	return level - min(max(0, level), s.conditions.Aside)
}

// holdsAt is when the unleased slice will hold n tokens.
func (s *snapshot) holdsAt(n, rate float64) Time { return after(s.at, s.timeToHold(n, rate)) }

// timeToHold is how long after the snapshot the unleased slice will hold n tokens, if
// it refills at rate and nobody else takes from it.
func (s *snapshot) timeToHold(n, rate float64) time.Duration {
	c, short := s.conditions, n-s.level
	if c.Withheld == 0 {
		return timeFor(short, rate)
	}
	return max(timeFor(short, rate+c.Withheld/c.WarmUp.Seconds()), timeFor(short-c.Withheld, rate))
}

// askAt is the earliest time at which the store could have n tokens for this node.
// It counts from the sending, since the store may have answered at once.
func (s *snapshot) askAt(n float64, t *timing) Time {
	at := after(s.sentAt, s.timeToHold(n+s.conditions.Aside, s.free))
	if s.leased() {
		at = min(at, s.at+t.recheck)
	}
	return min(s.staleAt, max(at, s.pausedUntil(), s.quietUntil))
}

// allowFor corrects a forecast for a pause, and for the end of an override, beyond
// which the snapshot knows nothing.
func (s *snapshot) allowFor(t Time) Time {
	if end := s.overrideUntil(); end > 0 {
		t = min(t, end)
	}
	return max(t, s.pausedUntil())
}
