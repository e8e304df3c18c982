package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tokenlease/tokenlease/localcache"
)

// This file is AllowAll off the fast path. Its keys may be on different servers, so no
// one script call can decide them all. It claims the tokens of each check, and then
// spends all the claims or gives them all back.

// part is a check on its way through AllowAll.
type part struct {
	Check
	index   int   // of the check
	call    *call // nil until the check is started
	outcome outcome
	result  result
	// cold says that the node could not decide alone, and claimed that the store was
	// then asked to set the tokens aside.
	cold, claimed bool
}

func allowByClaims(ctx context.Context, results []Decision, checks []Check) (Decision, error) {
	var few [fewChecks]part
	parts := slices.Grow(few[:0], len(checks))
	for i, check := range checks {
		if results != nil {
			results[i] = Decision{Name: check.Limiter.name, Shadow: check.Limiter.shadow}
		}
		if !check.Limiter.shadow {
			parts = append(parts, part{Check: check, index: i})
		}
	}
	refused := claimAll(ctx, parts)
	for i := range parts {
		parts[i].resolve(refused == nil)
	}
	if refused != nil {
		return concludeRefusal(ctx, results, parts, refused)
	}

	tightest := Decision{Allowed: true, Reason: WithinLimit, Limit: Unlimited}
	for i := range parts {
		p := &parts[i]
		d, _ := p.Limiter.conclude(p.Key, p.outcome.remote, p.result)
		if i == 0 || d.tightness().exceeds(tightest.tightness()) {
			tightest = d
		}
		if results != nil {
			results[p.index] = d
		}
	}
	// A shadow limit sees what it would have: the requests that the others admit.
	for i, check := range checks {
		if check.Limiter.shadow {
			if d, _ := check.Limiter.AllowN(ctx, check.Key, check.count()); results != nil {
				results[i] = d
			}
		}
	}
	return tightest, nil
}

// concludeRefusal ends a call whose claims have been given up. Only the refusing limiter counts it.
func concludeRefusal(ctx context.Context, results []Decision, parts []part, refused *part) (Decision, error) {
	for i := range parts {
		p := &parts[i]
		// The client's next call may go to another node, and must find the tokens there.
		if p.claimed && p.outcome.verdict.Admitted {
			p.Limiter.ask(ctx, localcache.AwaitReturn, p.Key, 1)
		}
		if results != nil && p.result.Reason != Undecided {
			results[p.index] = p.uncharged()
		}
	}
	return refused.Limiter.conclude(refused.Key, refused.outcome.remote, refused.result)
}

// uncharged is the part's decision once its tokens have gone back.
func (p *part) uncharged() Decision {
	d, forecast := p.result.Decision, p.cold && !p.claimed
	switch {
	case !d.Allowed || forecast || d.Limit.unlimited():
	case d.Reason == WithinLimit:
		v := p.outcome.verdict
		v.Remaining = min(v.Remaining+float64(p.count()), float64(v.Limit.Burst))
		d = p.Limiter.decision(v)
	case d.Reason == OutageLocal:
		d.Remaining += p.count()
	}
	return d
}

// claimAll claims the tokens of each part. It returns nil if all have them, and
// otherwise the first part that failed, or the refused one with the longest wait.
func claimAll(ctx context.Context, parts []part) (refused *part) {
	var few [fewChecks]int
	cold, contended := few[:0], false // as indexes, since pointers would move the parts to the heap
	for i := range parts {
		p := &parts[i]
		if s := p.start(ctx, localcache.ClaimLocal); s != nil {
			p.Limiter.send(s) // a renewal that happened to be due
		}
		if p.outcome = p.call.await(ctx); errors.Is(p.outcome.err, localcache.ErrNotLocal) {
			p.cold, cold, contended = true, append(cold, i), contended || p.call.Contended
		} else if refused = p.judge(refused); refused != nil && refused.result.err != nil {
			return refused
		}
	}

	// Claims that queue behind other calls reach their buckets in different orders. One call could
	// then win the first limit and another the second, and both be refused. So in a burst each
	// call claims its limits one after another, in the order that all calls use.
	if contended {
		slices.SortFunc(cold, func(a, b int) int {
			return cmp.Or(cmp.Compare(parts[a].Limiter.name, parts[b].Limiter.name), cmp.Compare(parts[a].Key, parts[b].Key))
		})
		for away := false; len(cold) > 1 && refused == nil && !away; cold = cold[1:] {
			refused = claimCold(ctx, parts, cold[:1], nil)
			away = parts[cold[0]].outcome.err != nil // each further check would wait for a timeout of its own
		}
	}
	if len(cold) == 0 || refused != nil && refused.result.err != nil {
		return refused
	}
	return claimCold(ctx, parts, cold, refused)
}

// claimCold asks the store about some parts, in as few round trips as it can. It returns the
// worst of them and the refused part so far.
func claimCold(ctx context.Context, parts []part, which []int, refused *part) *part {
	kind := localcache.Claim
	if refused != nil {
		kind = localcache.Forecast // the answer is no, but another check may have the longer wait
	}
	syncs := make([]sharedSync, 0, len(which))
	for _, i := range which {
		p := &parts[i]
		if s := p.start(ctx, kind); s != nil {
			syncs = append(syncs, sharedSync{ownedSync: ownedSync{s, p.Limiter}})
		}
	}
	sendTogether(syncs)
	for _, i := range which {
		p := &parts[i]
		p.outcome, p.claimed = p.call.await(ctx), kind != localcache.Forecast
		if unknown := errors.Is(p.outcome.err, ErrUnavailable); p.claimed || !unknown {
			refused = p.judge(refused)
		}
	}
	return refused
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
	case worst == nil, p.result.err != nil, p.result.tightness().exceeds(worst.result.tightness()):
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
