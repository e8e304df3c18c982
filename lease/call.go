package lease

import (
	"context"
	"fmt"

	"github.com/tokenlease/tokenlease/localcache"
)

// call is a request that has left the hot path. Calls are pooled.
type call struct {
	localcache.Call
	answered chan struct{}
	notify   func()
	awaited  bool
}

func newCall() any {
	c := &call{answered: make(chan struct{}, 1)}
	c.notify = func() { c.answered <- struct{}{} }
	return c
}

// outcome is what a call came to, before the outage policy has its say.
type outcome struct {
	verdict localcache.Verdict
	err     error
	remote  bool
}

// result is a decision and its error.
type result struct {
	Decision
	err error
}

func checkKey(key string) error {
	if len(key) > MaxKeyLength {
		return fmt.Errorf("%w: it is %d bytes long, and may be at most %d", ErrInvalidKey, len(key), MaxKeyLength)
	}
	return nil
}

func (l *Limiter) check(ctx context.Context, kind localcache.Kind, key string, n int) error {
	switch {
	case l.closed():
		return ErrClosed
	case n < 1:
		return fmt.Errorf("invalid count: %d, and must be at least 1", n)
	case kind != localcache.Charge && kind != localcache.Refund && ctx.Err() != nil:
		return ctx.Err()
	}
	return checkKey(key)
}

// start begins a call, and returns the sync that it waits for if that is yet to be sent.
func (l *Limiter) start(ctx context.Context, c *call, kind localcache.Kind, key string, n int) *localcache.Sync {
	c.Call = localcache.Call{Kind: kind, N: n, Notify: c.notify, Err: l.check(ctx, kind, key, n)}
	c.awaited = false
	if c.Err != nil {
		return nil
	}
	if limit := l.limit.Load(); limit.unlimited() && l.limitFunc == nil {
		c.Verdict = localcache.Verdict{Admitted: true, Limit: limit.local()}
		return nil
	}
	if kind == localcache.Wait {
		c.Deadline = l.deadline(ctx)
	}
	s, done := l.cache.Do(key, &c.Call)
	c.awaited = !done
	return s
}

// await waits for the call's answer, or withdraws the call when ctx ends.
func (c *call) await(ctx context.Context) outcome {
	if c.awaited {
		select {
		case <-c.answered:
		case <-ctx.Done():
			if c.Cancel() {
				return outcome{err: ctx.Err(), remote: c.Remote}
			}
			<-c.answered
		}
	}
	return outcome{verdict: c.Verdict, err: c.Err, remote: c.Remote}
}

func (l *Limiter) ask(ctx context.Context, kind localcache.Kind, key string, n int) outcome {
	c := l.calls.Get().(*call)
	if s := l.start(ctx, c, kind, key, n); s != nil {
		l.send(s)
	}
	o := c.await(ctx)
	l.recycle(c)
	return o
}

func (l *Limiter) recycle(c *call) {
	if c.Reusable() {
		c.Call = localcache.Call{} // so that the pool holds on to no key
		l.calls.Put(c)
	}
}

// conclude counts and reports a decision that was made off the hot path.
func (l *Limiter) conclude(key string, remote bool, r result) (Decision, error) {
	l.counters.count(r, remote)
	if l.tally != nil {
		l.tallyKey(key, &r)
	}
	err := l.report(key, &r.Decision, r.err)
	return r.Decision, err
}

// report applies shadow mode, and tells the observer.
func (l *Limiter) report(key string, d *Decision, err error) error {
	if d.Shadow = l.shadow; l.shadow && !d.Allowed {
		d.Allowed, d.Reason, err = true, Shadowed, nil
	}
	if l.observer.Decision != nil {
		l.observer.Decision(key, *d, err)
	}
	return err
}
