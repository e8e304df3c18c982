package lease

import (
	"errors"
	"time"
)

// OutagePolicy decides a call when the key's lease has run out and the store is away.
type OutagePolicy struct {
	mode  Reason
	nodes int
}

var (
	// FailClosed refuses, with ErrUnavailable. It is the only policy that keeps the limit.
	FailClosed = OutagePolicy{}
	// FailOpen admits, with the reason OutageOpen.
	FailOpen = OutagePolicy{mode: OutageOpen}
)

// FailLocal gives this node 1/nodes of the limit, with a burst of at least 1,
// and the reason OutageLocal. It obeys the overrides and pauses that the node knows.
func FailLocal(nodes int) OutagePolicy { return OutagePolicy{mode: OutageLocal, nodes: nodes} }

// judge turns an outcome into a decision, through the outage policy if the store
// was away. FailLocal admits a call whose tokens are at most patience away.
func (l *Limiter) judge(key string, o outcome, n int, patience time.Duration) result {
	if o.err == nil {
		return result{Decision: l.decision(o.verdict)}
	}
	d := Decision{Name: l.name, Limit: publicLimit(o.verdict.Limit)}
	if !errors.Is(o.err, ErrUnavailable) {
		return result{d, o.err}
	}
	switch l.policy.mode {
	case OutageOpen:
		d.Allowed = true
	case OutageLocal:
		d = l.decision(l.cache.TakeFallback(key, l.policy.nodes, n, patience))
	default:
		d.Reason = Unavailable
		return result{d, o.err}
	}
	d.Reason = l.policy.mode
	return result{Decision: d}
}
