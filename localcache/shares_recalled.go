package localcache

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// This file keeps the keys whose shares the node may not use, and answers the roster's
// questions about them.

// recall stops the use of a key's share for a time from now. It replaces what the node knew,
// since an override can be cleared. With atLeast it only ever lengthens that.
func (t *shareTable) recall(key string, d time.Duration, atLeast bool) {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	old, known := s.recalled[key]
	until := after(now, d)
	if !known && len(s.recalled) >= t.maxKeys && now >= s.allRecalledUntil {
		s.forgetEndedRecalls(now)
	}
	switch {
	case atLeast && old.until >= until:
	case d == 0:
		delete(s.recalled, key)
	case !known && len(s.recalled) >= t.maxKeys:
		s.allRecalledUntil = max(s.allRecalledUntil, until)
	default:
		s.recalled[strings.Clone(key)] = recalledKey{until: until, counted: s.counted(key, now)}
	}
}

func (s *shareShard) forgetEndedRecalls(now Time) {
	maps.DeleteFunc(s.recalled, func(_ string, r recalledKey) bool { return r.until <= now })
}

// expireRecalls prepares for the roster's whole list. What the node knew may have been cleared
// meanwhile, so it stands for only a TTL more, and what it has counted may not have arrived.
func (t *shareTable) expireRecalls() {
	t.each(func(s *shareShard, now Time) {
		s.allRecalledUntil = min(s.allRecalledUntil, now+t.ttl)
		for key, r := range s.recalled {
			s.recalled[key] = recalledKey{until: min(r.until, now+t.ttl)}
		}
	})
}

// count returns what a recalled key's share lacks and how long that takes to refill, once.
func (t *shareTable) count(key string) (lacks float64, fullIn time.Duration) {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	if s.counted(key, now) {
		return 0, 0
	}
	if r, ok := s.recalled[key]; ok {
		r.counted = true
		s.recalled[key] = r
	}
	if sh := s.shares[key]; sh != nil {
		return sh.lacks(now), until(now, sh.fullAt)
	}
	return 0, 0
}

// reset fills the key's share, unless that may have been used since the bucket was reset.
func (t *shareTable) reset(key string, notBefore Time) {
	s, _ := t.lock(key)
	defer s.mu.Unlock()
	if sh := s.shares[key]; sh != nil && sh.usedAt < notBefore {
		delete(s.shares, key)
	}
}

// lacking lists the keys whose shares will not be full within a time, and that the roster has not counted.
func (t *shareTable) lacking(within time.Duration) (keys []string) {
	t.each(func(s *shareShard, now Time) {
		for key, sh := range s.shares {
			if sh.fullAt > now+within && !s.counted(key, now) {
				keys = append(keys, key)
			}
		}
	})
	slices.Sort(keys) // so that a simulation can be repeated
	return keys
}

// shareCounts is the size of the table, and how many calls it has admitted without the entries.
type shareCounts struct {
	keys, recalled int
	admitted       uint64
}

// tidy forgets what has run out, and returns what is left.
func (t *shareTable) tidy() (counts shareCounts) {
	t.each(func(s *shareShard, now Time) {
		s.sweep(now, t.maxKeys, false)
		s.forgetEndedRecalls(now)
		counts.keys, counts.recalled, counts.admitted = counts.keys+len(s.shares), counts.recalled+len(s.recalled), counts.admitted+s.admitted
	})
	return counts
}
