package histories

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// A verb is a kind of call.
type verb string

const (
	allow    verb = "AllowN"
	allowAll verb = "AllowAll"
	wait     verb = "WaitN"
	charge   verb = "Charge"
	refund   verb = "Refund"
	inspect  verb = "Inspect"
)

const (
	admitted state = "admission"
	refused  state = "refusal"
	waited   state = "admission after a wait"
	departed state = "caller left"
)

// A call is one use of a limiter, and what came of it.
type call struct {
	verb verb
	node *node
	n    int
	// secondN is what AllowAll asks of the second limiter, and secondFirst puts that check first.
	secondN     int
	secondFirst bool
	// patience, unless it is 0, ends the context: by its deadline, or else by cancelling it.
	patience   time.Duration
	byDeadline bool
	// strangers is how many other keys the node is asked about first, to evict this one.
	strangers int

	start, end time.Duration
	lease.Decision
	err error
}

func (c *call) String() string {
	s := fmt.Sprintf("slot %d: %s(%d) from %.6f", c.node.slot, c.verb, c.n, c.start.Seconds())
	if c.verb == allowAll {
		s += fmt.Sprintf(" with %d of the second", c.secondN)
	}
	if c.patience > 0 {
		s += fmt.Sprintf(" for %v (deadline %t)", c.patience, c.byDeadline)
	}
	if c.decided() {
		return s + fmt.Sprintf(": %s %v, %d remain, retry after %v", c.Name, c.Reason, c.Remaining, c.RetryAfter)
	}
	return s + fmt.Sprintf(": error %v", c.err)
}

// decided reports whether the call came back with a Decision.
func (c *call) decided() bool { return c.err == nil && (c.verb == allow || c.verb == allowAll) }

func (c *call) admitted() bool { return c.err == nil && (c.Allowed || c.verb == wait) }

// spent returns the tokens that the caller was told it took. A refund's are negative.
func (c *call) spent() int {
	switch {
	case c.admitted(), c.err == nil && c.verb == charge:
		return c.n
	case c.err == nil && c.verb == refund:
		return -c.n
	}
	return 0
}

// A ledger lists the calls that have returned, in that order.
type ledger struct {
	mu    sync.Mutex
	calls []*call
	// unrefunded lacks the tokens that were admitted, and neither refilled nor offered back.
	unrefunded bucket
}

// newCall fills in the details of a call.
func (f *fleet) newCall(v verb, on *node, n int) *call {
	c := &call{verb: v, node: on, n: n}
	switch v {
	case allowAll:
		c.secondN, c.secondFirst = spread(f.dice, 1, max(1, min(1000, f.secondLimit.Burst/4))), f.oneIn(2)
	case wait:
		c.patience, c.byDeadline = spread(f.dice, 10*time.Millisecond, 4*ttl), f.oneIn(2)
	case refund:
		c.n = f.refundable(n)
	}
	if f.maxKeys > 0 && f.oneIn(10) {
		c.strangers = f.maxKeys + 1
	}
	return c
}

// refundable returns how much of n can be refunded without filling the bucket. What
// a larger refund comes to depends on which of the calls in flight it overtakes.
func (f *fleet) refundable(n int) int {
	f.ledger.mu.Lock()
	defer f.ledger.mu.Unlock()
	n = min(n, int(f.unrefunded.burst-f.unrefunded.levelAt(f.now())))
	f.unrefunded.take(f.now(), -n)
	return n
}

// do makes the call, and records it.
func (f *fleet) do(c *call) *call {
	for i := range c.strangers {
		_, _ = c.node.main.Allow(context.Background(), "stranger:"+strconv.Itoa(i))
	}
	ctx, cancel := c.context()
	defer cancel()
	c.start = f.now()
	f.lastCall.Store(int64(c.start))
	c.Decision, c.err = c.invoke(ctx)

	f.ledger.mu.Lock()
	defer f.ledger.mu.Unlock()
	c.end = f.now()
	f.calls = append(f.calls, c)
	f.logf("%v", c)
	switch {
	case c.admitted():
		f.unrefunded.take(c.end, c.n)
		if f.reach(admitted); c.verb == wait && c.end-c.start > 4*f.roundTrip {
			f.reach(waited)
		}
	case c.decided():
		f.reach(refused)
	case errors.Is(c.err, context.Canceled):
		f.reach(departed)
	}
	return c
}

func (c *call) context() (context.Context, context.CancelFunc) {
	if c.byDeadline {
		return context.WithTimeout(context.Background(), c.patience)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if c.patience > 0 {
		time.AfterFunc(c.patience, cancel)
	}
	return ctx, cancel
}

func (c *call) invoke(ctx context.Context) (d lease.Decision, err error) {
	l := c.node.main
	switch {
	case c.verb == allow && c.n == 1:
		return l.Allow(ctx, key)
	case c.verb == allow:
		return l.AllowN(ctx, key, c.n)
	case c.verb == allowAll:
		checks := []lease.Check{{Limiter: l, Key: key, N: c.n}, {Limiter: c.node.second, Key: key, N: c.secondN}}
		if c.secondFirst {
			slices.Reverse(checks)
		}
		return lease.AllowAll(ctx, checks...)
	case c.verb == wait && c.n == 1:
		err = l.Wait(ctx, key)
	case c.verb == wait:
		err = l.WaitN(ctx, key, c.n)
	case c.verb == charge:
		err = l.Charge(ctx, key, c.n)
	case c.verb == refund:
		err = l.Refund(ctx, key, c.n)
	case c.verb == inspect:
		_, err = l.Inspect(ctx, key)
	}
	return d, err
}

// central returns a central bucket that was fed the calls that had returned by a time.
func (f *fleet) central(at time.Duration) bucket {
	b := fullBucket(f.limit)
	for _, c := range f.calls {
		if c.end <= at {
			b.take(c.end, c.spent())
		}
	}
	return b
}
