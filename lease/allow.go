package lease

import (
	"context"
	"errors"
	"time"

	"github.com/tokenlease/tokenlease/localcache"
)

// Allow is AllowN for one token.
func (l *Limiter) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = l.allow(ctx, key, 1, &d)
	return d, err
}

// AllowN takes n tokens from the key's bucket if it has them now. A refusal is
// not an error, and takes nothing. On a hot key it neither allocates nor touches
// the network. On a cold one it waits for the store, until ctx or the store
// timeout ends.
func (l *Limiter) AllowN(ctx context.Context, key string, n int) (d Decision, err error) {
	err = l.allow(ctx, key, n, &d)
	return d, err
}

// allow decides in place: copying a Decision costs a tenth of the hot path.
func (l *Limiter) allow(ctx context.Context, key string, n int, d *Decision) (err error) {
	for try := 0; n > 0 && ctx.Err() == nil; try++ {
		fast := l.cache.FastPath(key)
		if fast == nil {
			break
		}
		now := time.Since(l.origin)
		remaining, ok := fast.Take(now, n)
		if d.Allowed = ok; !ok {
			remaining, d.RetryAfter, ok = fast.Refuse(now, n)
		}
		if ok {
			if l.describe(d, fast.Limit(), remaining, fast.Paused()); l.plain {
				return nil
			}
			return l.report(key, d, nil)
		}
		if try > 0 {
			break
		}
		l.cache.AwaitStep(key)
	}
	if l.standing && n > 0 && len(key) <= MaxKeyLength && ctx.Err() == nil {
		if limit, remaining, ok := l.cache.TakeShare(key, n); ok {
			d.Allowed, d.RetryAfter = true, 0
			l.describe(d, limit, remaining, false)
			return l.report(key, d, nil)
		}
	}
	o := l.ask(ctx, localcache.Take, key, n)
	*d, err = l.conclude(key, o.remote, l.judge(key, o, n, 0))
	return err
}

// Wait is WaitN for one token.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN blocks until the key's bucket has n tokens, and takes them. Waiters on
// a node are served first in, first out, and ahead of Allow. If the tokens cannot
// arrive before ctx's deadline it fails at once, with an error that matches
// context.DeadlineExceeded. With no deadline, a wait that can never end fails with
// ErrExceedsBurst.
func (l *Limiter) WaitN(ctx context.Context, key string, n int) error {
	if l.shadow {
		_, err := l.AllowN(ctx, key, n)
		return err
	}
	for try := 0; try < 2 && n > 0 && ctx.Err() == nil; try++ {
		fast := l.cache.FastPath(key)
		if fast == nil {
			break
		}
		if remaining, ok := fast.Take(l.now(), n); ok {
			if !l.plain {
				l.observer.Decision(key, l.decision(localcache.Verdict{Admitted: true, Limit: fast.Limit(), Remaining: remaining}), nil)
			}
			return nil
		}
		if try == 0 {
			l.cache.AwaitStep(key)
		}
	}
	for {
		o := l.ask(ctx, localcache.Wait, key, n)
		// The fallback is reserved at most a TTL ahead, so that the wait returns
		// to the store soon after the store does.
		patience := l.patience(ctx)
		r := l.judge(key, o, n, min(patience, l.ttl))
		if r.err == nil && r.RetryAfter > patience {
			r.err = localcache.ErrTooLate
		} else if r.err == nil && r.RetryAfter > 0 {
			r.err = l.sleep(ctx, min(r.RetryAfter, l.ttl))
		}
		if r.Allowed = r.Allowed && r.err == nil; r.Allowed || r.err != nil {
			_, err := l.conclude(key, o.remote, r)
			return err
		}
	}
}

func (l *Limiter) deadline(ctx context.Context) localcache.Time {
	if at, ok := ctx.Deadline(); ok {
		return at.Sub(l.origin)
	}
	return Never
}

// patience is how long a call may still wait.
func (l *Limiter) patience(ctx context.Context) time.Duration {
	if deadline := l.deadline(ctx); deadline != Never {
		return max(0, deadline-l.now())
	}
	return Never
}

func (l *Limiter) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.closing:
		return ErrClosed
	}
}

// Charge takes n tokens whether or not the bucket has them, to settle a cost
// that is known only after the work. Later calls, on every node, pay the debt.
// Unless it returns an error it is booked, even if ctx has ended or the store is
// away. On a hot key it does not wait for the store.
func (l *Limiter) Charge(ctx context.Context, key string, n int) error {
	return l.settle(ctx, localcache.Charge, key, n)
}

// Refund returns n tokens, up to the burst. Like a charge, it is booked even if ctx
// has ended or the store is away. On a hot key it does not wait for the store.
func (l *Limiter) Refund(ctx context.Context, key string, n int) error {
	return l.settle(ctx, localcache.Refund, key, n)
}

func (l *Limiter) settle(ctx context.Context, kind localcache.Kind, key string, n int) error {
	if n == 0 { // the estimate was right
		return nil
	}
	if fast := l.cache.FastPath(key); fast != nil && n > 0 {
		signed := n
		if kind == localcache.Refund {
			signed = -n
		}
		if fast.Settle(l.now(), signed) {
			return nil
		}
	}
	// The work is done, so the end of its context only ends the wait for the store.
	err := l.ask(ctx, kind, key, n).err
	if l.shadow || err != nil && errors.Is(ctx.Err(), err) {
		return nil
	}
	return err
}
