package lease

import (
	"context"
	"errors"

	"github.com/tokenlease/tokenlease/internal/transport"
	"github.com/tokenlease/tokenlease/localcache"
)

// This file is AllowAll off the fast path. Its keys may be on different servers, so no
// one script call can decide them all. It claims the tokens of each check, and then
// spends all the claims or gives them all back.

// part is a check on its way through AllowAll.
type part struct {
	Check
	call    *call // nil until the check is started
	outcome outcome
	result  result
	// claimed says that the store was asked to set the tokens aside.
	claimed bool
}

func allowByClaims(ctx context.Context, checks []Check) (Decision, error) {
	parts := make([]part, 0, len(checks))
	for _, check := range checks {
		if !check.Limiter.shadow {
			parts = append(parts, part{Check: check})
		}
	}
	refused := claimAll(ctx, parts)
	for i := range parts {
		parts[i].resolve(refused == nil)
	}
	if refused != nil {
		// The client's next call may go to another node, and must find the tokens there.
		for _, p := range parts {
			if p.claimed && p.outcome.verdict.Admitted {
				p.Limiter.ask(ctx, localcache.AwaitReturn, p.Key, 1)
			}
		}
		return refused.Limiter.conclude(refused.Key, refused.outcome.remote, refused.result)
	}

	tightest := Decision{Allowed: true, Reason: WithinLimit, Limit: Unlimited}
	for _, p := range parts {
		if d, _ := p.Limiter.conclude(p.Key, p.outcome.remote, p.result); tightest.Name == "" || tighter(&d, &tightest) {
			tightest = d
		}
	}
	// A shadow limit sees what it would have: the requests that the others admit.
	for _, check := range checks {
		if check.Limiter.shadow {
			_, _ = check.Limiter.AllowN(ctx, check.Key, check.count())
		}
	}
	return tightest, nil
}

// claimAll claims the tokens of each part. It returns nil if all have them, and
// otherwise the first part that failed, or the refused one with the longest wait.
func claimAll(ctx context.Context, parts []part) (refused *part) {
	var cold []*part
	for i := range parts {
		p := &parts[i]
		if s := p.start(ctx, localcache.ClaimLocal); s != nil {
			p.Limiter.send(s) // a renewal that happened to be due
		}
		if p.outcome = p.call.await(ctx); errors.Is(p.outcome.err, localcache.ErrNotLocal) {
			cold = append(cold, p)
		} else if refused = p.judge(refused); refused != nil && refused.result.err != nil {
			return refused
		}
	}

	kind := localcache.Claim
	if refused != nil {
		kind = localcache.Forecast // the answer is no, but another check may have the longer wait
	}
	startTogether(ctx, cold, kind)
	for _, p := range cold {
		p.outcome, p.claimed = p.call.await(ctx), kind != localcache.Forecast
		if unknown := errors.Is(p.outcome.err, ErrUnavailable); p.claimed || !unknown {
			refused = p.judge(refused)
		}
	}
	return refused
}

// startTogether starts the parts, and sends neighbours on one store in one batch.
func startTogether(ctx context.Context, parts []*part, kind localcache.Kind) {
	var syncs []transport.Sync
	var via *Limiter
	for _, p := range parts {
		if via != nil && (via.timeout != p.Limiter.timeout || !sameStore(via.store, p.Limiter.store)) {
			via.transport.Send(syncs...)
			syncs, via = nil, nil
		}
		if s := p.start(ctx, kind); s != nil {
			if syncs = append(syncs, ownedSync{s, p.Limiter}); via == nil {
				via = p.Limiter
			}
		}
	}
	if via != nil {
		via.transport.Send(syncs...)
	}
}

func (p *part) start(ctx context.Context, kind localcache.Kind) *localcache.Sync {
	if p.call == nil {
		p.call = p.Limiter.calls.Get().(*call)
	}
	return p.Limiter.start(ctx, p.call, kind, p.Key, p.count())
}

// judge decides the part, and returns the worse of it and the worst part so far.
func (p *part) judge(worst *part) *part {
	p.result = p.Limiter.judge(p.Key, p.outcome, p.count(), 0)
	switch {
	case p.result.Allowed, worst != nil && worst.result.err != nil:
		return worst
	case worst == nil, p.result.err != nil, tighter(&p.result.Decision, &worst.result.Decision):
		return p
	}
	return worst
}

// resolve spends what the part has claimed, or gives it back.
func (p *part) resolve(spent bool) {
	if p.call == nil {
		return
	}
	l := p.Limiter
	p.call.Resolve(spent)
	if !spent && p.result.Allowed && p.result.Reason == OutageLocal {
		l.cache.ReturnFallback(p.Key, l.policy.nodes, p.count())
	}
	l.recycle(p.call)
}
