package localcache

import (
	"container/list"
	"context"
	"errors"
	"fmt"
)

// The errors that can answer a call.
var (
	// ErrClosed answers calls that arrive, or still wait, at Close.
	ErrClosed = errors.New("the limiter is closed")
	// ErrExceedsBurst answers a call that no wait could admit.
	ErrExceedsBurst = errors.New("the count exceeds the burst")
	// ErrUnavailable wraps the cause of a failed sync.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrTooLate answers a Wait whose turn cannot come before its deadline.
	ErrTooLate = fmt.Errorf("the tokens cannot arrive in time: %w", context.DeadlineExceeded)
	// ErrNotLocal answers a ClaimLocal that only the store can decide.
	ErrNotLocal = errors.New("the node cannot decide alone")

	errBacklog = fmt.Errorf("%w: too much is waiting for it", ErrUnavailable)
)

// Kind is what a Call asks for.
type Kind uint8

const (
	// Take spends N tokens now, or is refused.
	Take Kind = iota
	// Claim sets N tokens aside until Resolve, or is refused. Those from the pool stay under
	// its cap meanwhile. Those from the store are spent, and go back as unused.
	Claim
	// ClaimLocal is a Claim that ends in ErrNotLocal and does not ask the store.
	ClaimLocal
	// Forecast is told what a Take would be, and spends nothing.
	Forecast
	// Wait spends N tokens when its turn comes, unless that is past Deadline.
	Wait
	// Charge spends N tokens, into debt if need be.
	Charge
	// Refund returns N tokens.
	Refund
	// Refresh gives the lease back and learns the bucket anew.
	Refresh
	// AwaitReturn ends once the tokens of a claim that was given up are back in the store.
	AwaitReturn
)

func (k Kind) claims() bool      { return k == Claim || k == ClaimLocal }
func (k Kind) takes() bool       { return k == Take || k.claims() }
func (k Kind) changesDebt() bool { return k == Charge || k == Refund }

// Call is one caller's request to a Cache, and then its answer.
type Call struct {
	Kind     Kind
	N        int
	Deadline Time // of a Wait; Never for none
	// Notify tells of an answer that Do could not give at once. It runs under the
	// key's lock, so it must neither block nor use the cache.
	Notify func()

	Verdict Verdict
	Err     error
	// Remote says that the call went to the store.
	Remote bool
	// Contended says, with ErrNotLocal, that other calls for the key are waiting for the store.
	Contended bool

	entry         *entry
	since         Time
	pending, done bool
	// mustNotReuse says that a sync may refer to the call even after its answer.
	mustNotReuse bool
	// claim has tokens from an admitted claim until it is resolved.
	claim      claim
	shareClaim shareClaim
	// declined says that the store has seen this waiter and given it no turn.
	declined bool
	element  *list.Element
}

// Reusable says that the cache is done with a call that has been answered.
func (c *Call) Reusable() bool { return !c.mustNotReuse }

// Cancel withdraws a call, and reports false if it has its answer already. Tokens that
// the store spends for it are given back.
func (c *Call) Cancel() (cancelled bool) {
	c.entry.run(func(Time, error) {
		if cancelled = !c.done; !cancelled {
			return
		}
		if c.Kind == Wait {
			c.entry.waiters.remove(c)
		}
		c.done, c.mustNotReuse = true, true
	})
	return cancelled
}

// Resolve ends a claim: its tokens are spent, or go back. It does nothing for a call
// that claimed none.
func (c *Call) Resolve(spent bool) {
	if taken := c.shareClaim; taken.cache != nil {
		if c.shareClaim = (shareClaim{}); !spent {
			taken.giveBack(float64(c.N))
		}
	}
	if c.claim.tokens == 0 {
		return
	}
	c.entry.run(func(Time, error) {
		c.entry.pool.resolve(c.claim, spent)
		c.entry.calls.claims--
		c.claim = claim{}
	})
}
