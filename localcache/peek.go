package localcache

import (
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Peek is an exchange that asks how a bucket stands. It is not one of the key's syncs: it
// moves no token, is no demand for any, and leaves no entry behind.
type Peek struct {
	protocol.Exchange

	cache  *Cache
	sentAt Time
}

// NewPeek returns the exchange for a key, or the error of the limit function.
func (c *Cache) NewPeek(key string) (*Peek, error) {
	limit, since, err := c.config.Limit(key)
	if err != nil {
		return nil, err
	}
	p := &Peek{cache: c, sentAt: c.config.Now()}
	r := &p.Request
	*r = protocol.Request{
		Peek: true, Name: c.config.Name, Key: key, Node: c.config.Node, Limit: limit, LimitAge: p.sentAt - since,
		TTL: c.timing.ttl, WarmUp: c.config.WarmUp, Calendar: c.config.Calendar,
	}
	if e := c.lookUp(key); e != nil {
		e.run(func(now Time, _ error) {
			r.LimitAge = now - e.ownSince
			if e.syncer.inFlight == nil && e.syncer.unanswered == nil {
				r.Seq, r.Report.Tokens = e.syncer.seq, e.pool.claimed-e.pool.short(0)
			}
		})
	}
	return p, nil
}

// Verdict is what a call for one token would be told, once the store has set Reply.
func (p *Peek) Verdict() Verdict {
	r, now := &p.Reply, p.cache.config.Now()
	s := newSnapshot(r, p.sentAt, now, &p.cache.timing)
	if m := p.cache.standing; m != nil {
		s.level -= m.shares.lacks(p.Request.Key) // only this node knows of it
	}
	v := Verdict{Limit: r.Limit, Paused: r.Conditions.Pause > 0, Remaining: s.reachableAt(now) + s.credit()}
	retryAt := Never
	if r.Limit.Burst == 0 {
		v.Remaining = 0
	} else {
		retryAt = max(s.quietUntil, s.holdsAt(1+r.Conditions.Queued-s.credit(), s.free))
	}
	if isQuota(r.Limit) && r.Reset.At != 0 {
		v.ResetAfter, retryAt = r.Reset.In, min(retryAt, now+r.Reset.In)
	}
	if v.Admitted = !v.Paused && v.Remaining+epsilon >= 1; !v.Admitted {
		v.RetryAfter = max(time.Microsecond, until(now, s.allowFor(retryAt)))
	}
	return v
}

// PeekFallback returns what TakeFallback would say to a call for one token, and takes nothing.
func (c *Cache) PeekFallback(key string, nodes int) Verdict {
	const neverAdmit = -1 // as a patience
	v := c.TakeFallback(key, nodes, 1, neverAdmit)
	v.Admitted = v.RetryAfter == 0
	return v
}
