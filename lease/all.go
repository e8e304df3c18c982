package lease

import (
	"context"
	"errors"
	"math"
	"reflect"

	"github.com/tokenlease/tokenlease/internal/transport"
	"github.com/tokenlease/tokenlease/localcache"
)

// Check is one limit that a request must pass. An N of 0 means 1.
type Check struct {
	Limiter *Limiter
	Key     string
	N       int
}

func (c Check) count() int {
	if c.N == 0 {
		return 1
	}
	return c.N
}

// part is a check on its way through AllowAll.
type part struct {
	Check
	call    *call // nil until the check is started
	outcome outcome
	result  result
}

// AllowAll takes the tokens of every check, or of none. It returns the decision
// of the limit that refused, or else that of the limit with the least remaining.
// With no checks it admits.
//
// Hot checks stay off the network. Cold checks on one store share a round trip
// per shard; if there are several, each costs a second sync in the background.
func AllowAll(ctx context.Context, checks ...Check) (Decision, error) {
	for _, check := range checks {
		if check.Limiter == nil {
			return Decision{}, errors.New("invalid check: its limiter is nil")
		}
	}
	if len(checks) == 1 {
		return checks[0].Limiter.AllowN(ctx, checks[0].Key, checks[0].count())
	}
	if d, ok := allowHot(ctx, checks); ok {
		return d, nil
	}
	return allowPinned(ctx, checks)
}

// fewChecks fit on the stack.
const fewChecks = 8

// allowHot decides from the keys' loans alone, if it can.
func allowHot(ctx context.Context, checks []Check) (d Decision, ok bool) {
	if len(checks) == 0 || len(checks) > fewChecks || ctx.Err() != nil {
		return d, false
	}
	var loans [fewChecks]*localcache.Loan
	for i, c := range checks {
		if loans[i] = c.Limiter.cache.Loan(c.Key); loans[i] == nil || c.N < 0 || !c.Limiter.plain {
			return d, false
		}
	}
	first := checks[0].Limiter
	firstNow, taken, decider, least := first.now(), 0, 0, math.Inf(1)
	for i, c := range checks {
		loan, now := loans[i], firstNow+first.origin.Sub(c.Limiter.origin)
		if !loan.Hold() {
			break
		}
		remaining, admitted := loan.Take(now, c.count())
		if !admitted {
			least, d.RetryAfter, ok = loan.Refuse(now, c.count())
			decider = i
			loan.Release(0)
			break
		}
		if taken++; remaining < least {
			decider, least = i, remaining
		}
	}
	d.Allowed = taken == len(checks)
	for i, loan := range loans[:taken] {
		if d.Allowed {
			loan.Release(0)
		} else {
			loan.Release(checks[i].count())
		}
	}
	checks[decider].Limiter.describe(&d, loans[decider].Limit(), least, loans[decider].Paused())
	return d, d.Allowed || ok
}

func allowPinned(ctx context.Context, checks []Check) (Decision, error) {
	parts := make([]part, 0, len(checks))
	for _, check := range checks {
		if !check.Limiter.shadow {
			parts = append(parts, part{Check: check})
		}
	}
	refused := pinAll(ctx, parts)
	if refused == nil {
		refused = takeShares(parts)
	}
	for i := range parts {
		parts[i].unpin(refused == nil)
	}
	if refused != nil {
		return refused.Limiter.conclude(refused.Key, refused.outcome.remote, refused.result)
	}

	tightest := Decision{Allowed: true, Reason: WithinLimit, Limit: Unlimited}
	for _, p := range parts {
		d, _ := p.Limiter.conclude(p.Key, p.outcome.remote, p.result)
		if tightest.Limit.unlimited() || !d.Limit.unlimited() && d.Remaining < tightest.Remaining {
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

// pinAll sets aside the tokens of each part, and returns the first that is refused.
func pinAll(ctx context.Context, parts []part) *part {
	var cold []int
	for i := range parts {
		p := &parts[i]
		p.start(ctx, localcache.PinLocal)
		if p.await(ctx); errors.Is(p.outcome.err, localcache.ErrNotLocal) {
			cold = append(cold, i)
		} else if !p.judge() {
			return p
		}
	}
	// A single cold check decides the whole, so the store can spend its tokens outright.
	kind := localcache.Pin
	if len(cold) == 1 {
		kind = localcache.Take
	}
	var syncs []transport.Sync
	var via *Limiter
	for _, i := range cold {
		p := &parts[i]
		if via != nil && !sameStore(via, p.Limiter) {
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
	var refused *part
	for _, i := range cold {
		p := &parts[i]
		if p.await(ctx); !p.judge() && refused == nil {
			refused = p
		}
	}
	return refused
}

// sameStore says that one limiter's transport can carry the other's syncs.
func sameStore(a, b *Limiter) bool {
	return a == b || a.timeout == b.timeout && reflect.ValueOf(a.store).Comparable() && a.store == b.store
}

func (p *part) start(ctx context.Context, kind localcache.Kind) *localcache.Sync {
	if p.call == nil {
		p.call = p.Limiter.calls.Get().(*call)
	}
	s := p.Limiter.start(ctx, p.call, kind, p.Key, p.count())
	if s != nil && kind == localcache.PinLocal { // a renewal that happened to be due
		p.Limiter.send(s)
		return nil
	}
	return s
}

func (p *part) await(ctx context.Context) { p.outcome = p.call.await(ctx) }

// judge reports whether the part would pass. It takes nothing from a local share.
func (p *part) judge() bool {
	p.result = p.Limiter.judge(p.outcome, p.count(), localcache.Peek)
	return p.result.Allowed
}

// takeShares spends for the parts that FailLocal decides, once all have passed.
func takeShares(parts []part) *part {
	for i := range parts {
		if p := &parts[i]; p.result.Reason == OutageLocal {
			if p.result = p.Limiter.judge(p.outcome, p.count(), 0); !p.result.Allowed {
				return p
			}
		}
	}
	return nil
}

func (p *part) unpin(spent bool) {
	if p.call == nil {
		return
	}
	if p.outcome.verdict.Admitted && p.outcome.entry != nil && p.call.Kind != localcache.Take {
		p.outcome.entry.Unpin(&p.call.Call, spent)
	}
	p.Limiter.recycle(p.call)
}
