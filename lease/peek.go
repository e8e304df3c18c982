package lease

import (
	"context"
	"errors"

	"github.com/tokenlease/tokenlease/localcache"
)

// Peek returns what Allow would be told now, and spends nothing, so Remaining is one more
// than an admitted call would see. It suits a page that shows a customer's usage.
//
// Remaining includes the tokens in every node's lease. It is exact unless other nodes hold
// leases, and then may miss what they spent in the last lease TTL. With WithStandingLease it
// misses what other nodes' shares lack, until the key is recalled. Peek makes one call to the
// store, which writes nothing. It is not a decision, so Stats and the Observer do not see it.
// While the store is away, the outage policy answers.
func (l *Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	d, err := l.peek(ctx, key)
	if d.Shadow = l.shadow; l.shadow && !d.Allowed {
		d.Allowed, d.Reason, err = true, Shadowed, nil
	}
	return d, err
}

func (l *Limiter) peek(ctx context.Context, key string) (Decision, error) {
	if err := l.check(ctx, localcache.Forecast, key, 1); err != nil {
		return Decision{Name: l.name}, err
	}
	p, err := l.cache.NewPeek(key)
	if err != nil {
		return Decision{Name: l.name}, err
	}
	limit := p.Request.Limit
	if publicLimit(limit).unlimited() {
		return l.decision(localcache.Verdict{Admitted: true, Limit: limit}), nil
	}
	verdict, err := bounded(ctx, l, key, func(ctx context.Context) (localcache.Verdict, error) {
		if l.store.Sync(ctx, []*Exchange{&p.Exchange}); p.Err != nil {
			return localcache.Verdict{}, p.Err
		}
		return p.Verdict(), nil
	})
	switch {
	case err == nil:
		return l.decision(verdict), nil
	case l.policy.mode == OutageLocal && errors.Is(err, ErrUnavailable):
		d := l.decision(l.cache.PeekFallback(key, l.policy.nodes))
		d.Reason = OutageLocal
		return d, nil
	}
	r := l.judge(key, outcome{verdict: localcache.Verdict{Limit: limit}, err: err}, 1, 0)
	return r.Decision, r.err
}
