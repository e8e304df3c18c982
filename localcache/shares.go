package localcache

import (
	"hash/maphash"
	"maps"
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/reports"
)

// This file is the node's share of the standing lease: one small token bucket for every
// key, of which only those that are not full take any memory. membership.go decides how
// large the share is and until when it may be used.

const (
	// The keys are split over at most maxShards locks, each with at least keysPerShard of the table.
	maxShards, keysPerShard = 64, 512
	// A shard looks for shares that are full again whenever it has doubled, but not below
	// leastSweep keys. A full one looks no more often than every fullSweepEvery.
	leastSweep, fullSweepEvery = 64, 20 * time.Millisecond
	// In a shard with under keepBelow keys, a share that is full stays for keepFull after its last
	// use, so that a user who comes back often costs no allocation.
	keepFull, keepBelow = time.Second, 1024

	// While one share refills, the rate of the others overflows. One central bucket would have
	// had that refill, so a recall would miss what a share has lacked for long. A share may
	// therefore lack more than its part of agedBurst of the burst, and of agedTTLs of refill, only until
	// it has refilled agedAfter of its cap without being full. Then its next call goes to the store.
	agedBurst, agedTTLs, agedAfter = 1.0 / 10, 1.0 / 6, 1.0 / 4
)

// shareTerms say what part of the standing lease the node may use, and when.
type shareTerms struct {
	fraction    float64
	from, until Time
}

// share is what a key's share lacks. A key that has none is full.
type share struct {
	fullAt, usedAt Time
	// rate is what it refills at, and spent is what it has admitted since it was last full.
	// They are small so that a key takes under 100 bytes.
	rate, spent float32
}

func (s *share) lacks(now Time) float64 {
	if s == nil || s.fullAt <= now {
		return 0
	}
	return float64(s.rate) * float64(s.fullAt-now) / float64(time.Second)
}

// recalledKey is a key whose share may not be used.
type recalledKey struct {
	until Time
	// counted says that the roster is being told, or knows, what the share lacks.
	counted bool
}

type shareShard struct {
	mu       sync.Mutex
	at       Time
	admitted uint64
	shares   map[string]*share
	recalled map[string]recalledKey
	// toppingUp has the keys whose top-up is in flight. Its tokens count against the cap, so the share is not used meanwhile.
	toppingUp map[string]struct{}
	// allRecalledUntil stands in for the recalled keys that there was no room for.
	allRecalledUntil Time

	sweepAtSize int
	sweptAt     Time
	nextSample  shareSample
	_           [64]byte // so that no two locks share a cache line
}

// shareTable is the shares of all keys.
type shareTable struct {
	now   func() Time
	ttl   time.Duration
	terms atomic.Pointer[shareTerms]
	tally *reports.Tally

	seed    maphash.Seed
	shards  []shareShard
	maxKeys int // in each shard
}

func newShareTable(config *Config) *shareTable {
	shards := 1 << (bits.Len(uint(min(maxShards, max(1, config.MaxKeys/keysPerShard)))) - 1)
	t := &shareTable{
		now: config.Now, ttl: config.TTL, seed: maphash.MakeSeed(), shards: make([]shareShard, shards), maxKeys: config.MaxKeys / shards,
		tally: config.Tally,
	}
	t.terms.Store(&shareTerms{})
	for i := range t.shards {
		s := &t.shards[i]
		s.shares, s.recalled, s.toppingUp = map[string]*share{}, map[string]recalledKey{}, map[string]struct{}{}
	}
	return t
}

// lock returns the key's shard, which the caller must unlock, and the time.
func (t *shareTable) lock(key string) (*shareShard, Time) {
	s := &t.shards[maphash.String(t.seed, key)&uint64(len(t.shards)-1)]
	return s, s.lock(t.now())
}

// lock takes a time that was just read, and returns one that never runs backward for the shard.
// Reading the clock is the slowest part of a decision, so it is not done under the lock.
func (s *shareShard) lock(now Time) Time {
	s.mu.Lock()
	s.at = max(s.at, now)
	return s.at
}

// each visits every shard under its lock.
func (t *shareTable) each(visit func(s *shareShard, now Time)) {
	for i := range t.shards {
		s := &t.shards[i]
		visit(s, s.lock(t.now()))
		s.mu.Unlock()
	}
}

// usable says that the node may admit from its share of the key.
func (s *shareShard) usable(key string, now Time, terms *shareTerms) bool {
	_, toppingUp := s.toppingUp[key]
	return terms.from <= now && now < terms.until && !toppingUp && now >= s.allRecalledUntil && now >= s.recalled[key].until
}

// shareUse is what a caller wants of a share.
type shareUse uint8

const (
	decideOnly     shareUse = iota // take the tokens
	decideAndCount                 // take them, and count an admission
	lookOnly                       // say whether they are there
)

// take takes n tokens from the key's share, if it has them. It returns what the share then
// lacks, and the time.
func (t *shareTable) take(key string, limit protocol.Limit, n int, use shareUse) (lacks float64, now Time, ok bool) {
	standingCap, standingRate := limit.Standing()
	s, now := t.lock(key)
	defer s.mu.Unlock()
	terms := t.terms.Load()
	if !s.usable(key, now, terms) {
		return 0, now, false
	}
	sh := s.shares[key]
	lacked, shareCap, spent := sh.lacks(now), terms.fraction*standingCap, 0.0
	if lacked > 0 {
		spent = float64(sh.spent)
	}
	if lacks = lacked + float64(n); lacks > shareCap+epsilon || t.aged(sh, lacked, limit, terms.fraction) {
		return 0, now, false
	}
	if use == lookOnly {
		return lacked, now, true
	}
	if sh == nil {
		if !s.makeRoom(now, t.maxKeys) {
			return 0, now, false
		}
		sh = new(share)
		s.shares[strings.Clone(key)] = sh // the caller's string may be a part of something much larger
	}
	// The rate is rounded down, so that the share refills no faster than it may.
	sh.rate = float32(terms.fraction * standingRate * (1 - 1e-7))
	sh.fullAt, sh.usedAt, sh.spent = now+refillTime(lacks, sh.rate), now, float32(spent)+float32(n)
	if use == decideAndCount {
		if s.admitted++; s.admitted == s.nextSample.at {
			s.sample(t.tally, key)
		}
	}
	return lacks, now, true
}

// refillTime rounds up to a nanosecond.
func refillTime(tokens float64, rate float32) time.Duration {
	return time.Duration(tokens/float64(rate)*float64(time.Second)) + 1
}

// makeRoom reports whether the shard can take another key. Nothing is evicted, since a
// forgotten share would be full.
func (s *shareShard) makeRoom(now Time, maxKeys int) bool {
	if size := len(s.shares); size >= s.sweepAtSize && (size < maxKeys || now >= s.sweptAt+fullSweepEvery) {
		s.sweep(now, maxKeys, size < min(maxKeys, keepBelow))
	}
	return len(s.shares) < maxKeys
}

func (s *shareShard) sweep(now Time, maxKeys int, keepRecent bool) {
	maps.DeleteFunc(s.shares, func(_ string, sh *share) bool { return sh.fullAt <= now && (!keepRecent || sh.usedAt+keepFull <= now) })
	s.sweptAt, s.sweepAtSize = now, min(maxKeys, max(leastSweep, 2*len(s.shares)))
}

// fill puts tokens back into a share, and returns those that did not fit.
func (s *shareShard) fill(key string, now Time, tokens float64) float64 {
	sh := s.shares[key]
	lacks := sh.lacks(now)
	if tokens >= lacks {
		delete(s.shares, key)
		return tokens - lacks
	}
	sh.fullAt, sh.spent = now+refillTime(lacks-tokens, sh.rate), max(0, sh.spent-float32(tokens))
	return 0
}

// refund puts tokens back into the key's share, and returns those that are for the store.
// That is all of them once the roster has counted the share.
func (t *shareTable) refund(key string, tokens float64) (rest float64) {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	if _, toppingUp := s.toppingUp[key]; toppingUp || s.counted(key, now) {
		return tokens
	}
	return s.fill(key, now, tokens)
}

// putBack undoes a take that was made at a time, less the refill that may have overflowed
// since. It reports false if the roster has counted the tokens as used.
func (t *shareTable) putBack(key string, tokens float64, takenAt Time) bool {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	if s.counted(key, now) {
		return false
	}
	if sh := s.shares[key]; sh != nil {
		s.fill(key, now, max(0, tokens-float64(sh.rate)*(now-takenAt).Seconds()))
	}
	return true
}

func (s *shareShard) counted(key string, now Time) bool {
	r := s.recalled[key]
	return r.counted && now < r.until
}

// lacks returns what the key's share lacks that the store does not know of.
func (t *shareTable) lacks(key string) float64 {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	if s.counted(key, now) {
		return 0
	}
	return s.shares[key].lacks(now)
}

// startTopUp returns how many tokens to ask the store for, and whether to insist on them.
// Unless that is 0, finishTopUp must follow.
func (t *shareTable) startTopUp(key string, limit protocol.Limit, leaving bool) (tokens float64, insist bool) {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	sh, terms := s.shares[key], t.terms.Load()
	lacks := sh.lacks(now)
	if lacks == 0 || s.counted(key, now) || !leaving && !s.usable(key, now, terms) {
		return 0, false
	}
	s.toppingUp[key] = struct{}{}
	return lacks, leaving || t.aged(sh, lacks, limit, terms.fraction)
}

// aged says that a share has lacked too much for too long.
func (t *shareTable) aged(sh *share, lacks float64, limit protocol.Limit, fraction float64) bool {
	standingCap, _ := limit.Standing()
	return lacks > max(1, fraction*(agedBurst*float64(limit.Burst)+limit.Rate*t.ttl.Seconds()*agedTTLs)) &&
		float64(sh.spent)-lacks > agedAfter*fraction*standingCap
}

func (t *shareTable) finishTopUp(key string, granted float64) {
	s, now := t.lock(key)
	defer s.mu.Unlock()
	delete(s.toppingUp, key)
	if granted > 0 {
		s.fill(key, now, granted)
	}
}

// fullAt returns when the shares of all keys will be full. Those that the roster has
// counted are left out, unless withCounted is set.
func (t *shareTable) fullAt(withCounted bool) (latest Time) {
	t.each(func(s *shareShard, now Time) {
		for key, sh := range s.shares {
			if sh.fullAt > latest && (withCounted || !s.counted(key, now)) {
				latest = sh.fullAt
			}
		}
	})
	return latest
}
