package lease

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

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

// AllowAll takes the tokens of every check, or of none. A refusal is the decision of
// the limit with the longest wait. An admission is that of the limit with the least
// remaining. With no checks it admits. [AllowAllInto] gives every limit's decision.
//
// Two limiters with one name share their buckets, so checking the same key of both is an error.
//
// Hot checks stay off the network. Cold checks on one store share a round trip
// per shard. If one of them refuses, the others give their tokens back in another. While
// other calls for the same keys are waiting for the store, it asks about one check after another.
func AllowAll(ctx context.Context, checks ...Check) (Decision, error) {
	return allowAll(ctx, nil, checks)
}

// AllowAllInto is AllowAll that also puts each limit's own decision in results, at
// the index of its check. results must have room for all of them.
//
// If the call is refused, a limit that had the tokens is Allowed all the same, and
// its Remaining includes them, since it has not been charged. A limit that gave no
// answer, such as a shadow limit on a refused call, has the reason Undecided.
// After an error the results mean nothing.
func AllowAllInto(ctx context.Context, results []Decision, checks ...Check) (Decision, error) {
	if len(results) < len(checks) {
		return Decision{}, fmt.Errorf("invalid results: there is room for %d, and there are %d checks", len(results), len(checks))
	}
	return allowAll(ctx, results, checks)
}

// allowAll fills results unless they are nil.
func allowAll(ctx context.Context, results []Decision, checks []Check) (d Decision, err error) {
	if err := validate(checks); err != nil {
		return d, err
	}
	if len(checks) == 1 {
		if err = checks[0].Limiter.allow(ctx, checks[0].Key, checks[0].count(), &d); results != nil {
			results[0] = d
		}
		return d, err
	}
	if allowHot(ctx, results, checks, &d) {
		return d, nil
	}
	return allowByClaims(ctx, results, checks)
}

// fewChecks fit on the stack, and are quicker to compare in pairs than to hash.
const fewChecks = 8

func validate(checks []Check) error {
	for _, c := range checks {
		if c.Limiter == nil {
			return errors.New("invalid check: its limiter is nil")
		}
	}
	if len(checks) <= fewChecks {
		for i := 1; i < len(checks); i++ {
			if err := clash(&checks[i], checks[:i]); err != nil {
				return err
			}
		}
		return nil
	}
	type bucket struct{ name, key string }
	seen := make(map[bucket][]Check, len(checks)) // one check for each limiter
	for _, c := range checks {
		c.N = 0
		if b := (bucket{c.Limiter.name, c.Key}); !slices.Contains(seen[b], c) {
			if err := clash(&c, seen[b]); err != nil {
				return err
			}
			seen[b] = append(seen[b], c)
		}
	}
	return nil
}

// clash returns an error if one of the others puts another limiter's limit on c's bucket.
func clash(c *Check, others []Check) error {
	for i := range others {
		if a, b := others[i].Limiter, c.Limiter; a != b && a.name == b.name && others[i].Key == c.Key && sameBuckets(a.store, b.store) {
			return fmt.Errorf("invalid checks: two limiters are named %q, so their limits would clash in one bucket; give each its own name", a.name)
		}
	}
	return nil
}

// bucketSharer is an optional method of a Store.
type bucketSharer interface {
	SharesBuckets(other Store) bool
}

func sameBuckets(a, b Store) bool {
	sharer, ok := a.(bucketSharer)
	return sameStore(a, b) || ok && sharer.SharesBuckets(b)
}

// sameStore is a == b, which would panic on a type that cannot be compared.
func sameStore(a, b Store) bool { return reflect.ValueOf(a).Comparable() && a == b }

// tightness is the part of a decision by which AllowAll chooses the one to return.
type tightness struct {
	retryAfter time.Duration
	remaining  int
	rate       float64
}

func (d *Decision) tightness() tightness {
	return tightness{d.RetryAfter, d.Remaining, float64(d.Limit.Rate)}
}

// exceeds says that a limit tells the caller more than another: it has a longer wait,
// or fewer tokens, or as many with longer to go until the next. Unlimited tells least.
func (a tightness) exceeds(b tightness) bool {
	switch {
	case a.retryAfter != b.retryAfter:
		return a.retryAfter > b.retryAfter
	case a.remaining != b.remaining && a.rate < MaxTokens && b.rate < MaxTokens:
		return a.remaining < b.remaining
	}
	return a.rate < b.rate
}

// hotAnswer is what a key's fast path said to one check.
type hotAnswer struct {
	path       *localcache.FastPath
	taken      int // 0 if it refused
	remaining  float64
	retryAfter time.Duration
}

func (a *hotAnswer) tightness() tightness {
	return tightness{a.retryAfter, whole(a.remaining), a.path.Limit().Rate}
}

func (a *hotAnswer) describe(l *Limiter, d *Decision) {
	*d = Decision{Allowed: a.taken > 0, RetryAfter: a.retryAfter}
	l.describe(d, a.path.Limit(), a.remaining, a.path.Paused())
}

// allowHot decides from the keys' fast paths alone, if they know every check's answer.
func allowHot(ctx context.Context, results []Decision, checks []Check, d *Decision) (known bool) {
	if len(checks) == 0 || len(checks) > fewChecks || ctx.Err() != nil {
		return false
	}
	var few [fewChecks]hotAnswer
	answers := few[:len(checks)]
	for i := range checks {
		c := &checks[i]
		if answers[i].path = c.Limiter.cache.FastPath(c.Key); answers[i].path == nil || c.N < 0 || !c.Limiter.plain {
			return false
		}
	}
	if !takeHot(checks, answers) {
		return false
	}
	decider, tightest := 0, answers[0].tightness()
	for i := 1; i < len(answers); i++ {
		if t := answers[i].tightness(); t.exceeds(tightest) {
			decider, tightest = i, t
		}
	}
	answers[decider].describe(checks[decider].Limiter, d)
	if results != nil {
		for i := range answers {
			answers[i].describe(checks[i].Limiter, &results[i])
		}
	}
	return true
}

// takeHot gets each fast path's answer, and puts the tokens back unless all of them admit.
func takeHot(checks []Check, answers []hotAnswer) (known bool) {
	// The clock is read once, and moved to each limiter's origin.
	first := checks[0].Limiter
	firstNow, held, allAdmit := first.now(), 0, true
	for known = true; known && held < len(checks) && answers[held].path.Hold(); held++ {
		c, a := &checks[held], &answers[held]
		now := firstNow + first.origin.Sub(c.Limiter.origin)
		var admitted bool
		if a.remaining, admitted = a.path.Take(now, c.count()); admitted {
			a.taken = c.count()
		} else {
			allAdmit = false
			a.remaining, a.retryAfter, known = a.path.Refuse(now, c.count())
		}
	}
	known = known && held == len(checks)
	for i := range held {
		if a := &answers[i]; known && allAdmit {
			a.path.Release(0)
		} else {
			a.path.Release(a.taken)
			a.remaining += float64(a.taken)
		}
	}
	return known
}
