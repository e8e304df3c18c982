package lease

import (
	"context"
	"errors"
	"fmt"
	"reflect"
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
// remaining. With no checks it admits.
//
// Two limiters with one name share their buckets, so checking the same key of both is an error.
//
// Hot checks stay off the network. Cold checks on one store share a round trip
// per shard. If one of them refuses, the others give their tokens back in another.
func AllowAll(ctx context.Context, checks ...Check) (Decision, error) {
	if err := validate(checks); err != nil {
		return Decision{}, err
	}
	if len(checks) == 1 {
		return checks[0].Limiter.AllowN(ctx, checks[0].Key, checks[0].count())
	}
	if d, ok := allowHot(ctx, checks); ok {
		return d, nil
	}
	return allowByClaims(ctx, checks)
}

func validate(checks []Check) error {
	for i, c := range checks {
		if c.Limiter == nil {
			return errors.New("invalid check: its limiter is nil")
		}
		for j := range i {
			if a, b := checks[j].Limiter, c.Limiter; a != b && a.name == b.name && checks[j].Key == c.Key && sameBuckets(a.store, b.store) {
				return fmt.Errorf("invalid checks: two limiters are named %q, so their limits would clash in one bucket; give each its own name", a.name)
			}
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

// tighter says that a decision tells the caller more than another with the same answer:
// a longer wait, or fewer tokens, or as many with longer to go until the next.
func tighter(a, b *Decision) bool {
	switch {
	case a.Limit.unlimited() || b.Limit.unlimited():
		return !a.Limit.unlimited()
	case a.RetryAfter != b.RetryAfter:
		return a.RetryAfter > b.RetryAfter
	case a.Remaining != b.Remaining:
		return a.Remaining < b.Remaining
	}
	return a.Limit.Rate < b.Limit.Rate
}

// runsOutFirst compares two fast paths whose remaining tokens are less than one apart.
func runsOutFirst(remaining float64, path *localcache.FastPath, otherRemaining float64, other *localcache.FastPath) bool {
	if a, b := whole(remaining), whole(otherRemaining); a != b {
		return a < b
	}
	return path.Limit().Rate < other.Limit().Rate
}

// fewChecks fit on the stack.
const fewChecks = 8

// allowHot decides from the keys' fast paths alone, if they know every check's answer.
func allowHot(ctx context.Context, checks []Check) (d Decision, ok bool) {
	if len(checks) == 0 || len(checks) > fewChecks || ctx.Err() != nil {
		return d, false
	}
	var paths [fewChecks]*localcache.FastPath
	for i, c := range checks {
		if paths[i] = c.Limiter.cache.FastPath(c.Key); paths[i] == nil || c.N < 0 || !c.Limiter.plain {
			return d, false
		}
	}
	var taken [fewChecks]int
	var decider struct {
		check      int
		remaining  float64
		retryAfter time.Duration // 0 while all are admitted
	}
	// The clock is read once, and moved to each limiter's origin.
	first := checks[0].Limiter
	firstNow, held := first.now(), 0
	for ok = true; ok && held < len(checks) && paths[held].Hold(); held++ {
		c, path := &checks[held], paths[held]
		now := firstNow + first.origin.Sub(c.Limiter.origin)
		remaining, admitted := path.Take(now, c.count())
		var retryAfter time.Duration
		if admitted {
			taken[held] = c.count()
		} else {
			remaining, retryAfter, ok = path.Refuse(now, c.count())
		}
		// This is the order of tighter, on the fast path's own numbers.
		switch more := remaining - decider.remaining; {
		case held > 0 && retryAfter < decider.retryAfter:
		case held == 0, retryAfter > decider.retryAfter, more <= -1,
			more < 1 && runsOutFirst(remaining, path, decider.remaining, paths[decider.check]):
			decider.check, decider.remaining, decider.retryAfter = held, remaining, retryAfter
		}
	}
	ok = ok && held == len(checks)
	d.Allowed, d.RetryAfter = ok && decider.retryAfter == 0, decider.retryAfter
	for i, path := range paths[:held] {
		if d.Allowed {
			path.Release(0)
		} else {
			path.Release(taken[i])
		}
	}
	path := paths[decider.check]
	checks[decider.check].Limiter.describe(&d, path.Limit(), decider.remaining, path.Paused())
	return d, ok
}
