package localcache

import (
	"math"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file joins the standing lease to the rest of the cache. A call first tries the node's
// share, which needs no entry. If it misses, it goes to the key's entry as any call does, and
// recall.go has the entry's part.

// TakeShare admits a call for n > 0 tokens from the node's share of the key, if it can.
func (c *Cache) TakeShare(key string, n int) (limit protocol.Limit, remaining float64, ok bool) {
	limit, ok = c.shareLimit(key)
	if !ok {
		return limit, 0, false
	}
	lacks, _, ok := c.standing.shares.take(key, limit, n, decideAndCount)
	return limit, float64(limit.Burst) - lacks, ok
}

// shareLimit returns the key's limit, and whether it is worth trying a share.
func (c *Cache) shareLimit(key string) (protocol.Limit, bool) {
	if c.standing == nil || c.standing.shares.terms.Load().fraction == 0 {
		return protocol.Limit{}, false
	}
	limit, _, err := c.config.Limit(key)
	return limit, err == nil && !math.IsInf(limit.Rate, 1)
}

// decideByShare answers a call from the node's share, if it can.
func (c *Cache) decideByShare(key string, call *Call) bool {
	limit, ok := c.shareLimit(key)
	if !ok || call.Kind == Refresh || call.Kind == AwaitReturn || call.Kind == Refund {
		return false
	}
	return c.standing.admit(key, limit, call)
}

func (m *membership) admit(key string, limit protocol.Limit, c *Call) bool {
	use := decideOnly
	if c.Kind == Forecast {
		use = lookOnly
	}
	lacks, now, ok := m.shares.take(key, limit, c.N, use)
	if !ok {
		return false
	}
	m.spared.Add(1)
	if c.Kind.claims() {
		c.shareClaim = shareClaim{cache: m.cache, key: key, takenAt: now}
	}
	c.answer(Verdict{Admitted: true, Limit: limit, Remaining: float64(limit.Burst) - lacks}, nil)
	return true
}

// shareClaim is tokens that a claim has taken from a share. The zero value is none.
type shareClaim struct {
	cache   *Cache
	key     string
	takenAt Time
}

// giveBack returns the tokens to the share or, if a recall has booked them meanwhile, to the store.
func (claim shareClaim) giveBack(tokens float64) {
	c := claim.cache
	if c.standing.shares.putBack(claim.key, tokens, claim.takenAt) {
		return
	}
	c.run(claim.key, func(e *entry, _ Time, _ error) {
		if e.snapshot.staleAt > 0 { // or else the node does not know the bucket's clock
			e.pool.leaveUnused(tokens, e.pool.storeTime(claim.takenAt))
		}
	})
}

// refundShare puts a refund into the node's share, and returns what is left for the store.
func (e *entry) refundShare(n int) float64 {
	if e.cache.standing == nil {
		return float64(n)
	}
	return e.cache.standing.shares.refund(e.key, float64(n))
}

// NoteChange makes an operator's change hold for the node's share at once. The roster will tell for how long.
func (c *Cache) NoteChange(key string, reset bool) {
	switch {
	case c.standing == nil:
	case reset:
		c.standing.shares.reset(key, Never)
	default:
		c.standing.shares.recall(key, c.timing.ttl, true)
	}
}
