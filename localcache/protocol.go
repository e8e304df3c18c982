package localcache

import (
	"errors"
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Time is an instant on the node's monotonic clock, counted from any origin.
type Time = time.Duration

// Never is later than every instant and longer than every duration.
const Never = time.Duration(math.MaxInt64)

// MaxTokens bounds every count and rate. The store counts in floats, which stop
// being exact soon above it.
const MaxTokens = 1_000_000_000_000_000

// epsilon absorbs float rounding: ten tenths of a token must make one.
const epsilon = 1e-9

var (
	// ErrClosed answers calls that arrive, or still wait, at Close.
	ErrClosed = errors.New("the limiter is closed")
	// ErrExceedsBurst answers a call that no wait could admit.
	ErrExceedsBurst = errors.New("the count exceeds the burst")
	// ErrUnavailable wraps the cause of a failed sync.
	ErrUnavailable = errors.New("the store is unavailable")
)

type (
	Limit   = protocol.Limit
	Request = protocol.Request
	Reply   = protocol.Reply
)

// Sync is one exchange with the global bucket. A store reads Request and sets
// Reply or Err. Then its sender calls one of Finish, Fail and Reject.
type Sync struct {
	protocol.Exchange

	entry   *Entry
	sentAt  Time
	unsent  bool
	calls   []*Call
	waiters []*Call
}

// Message returns the part of the sync that a store sees.
func (s *Sync) Message() *protocol.Exchange { return &s.Exchange }

// Finish applies Reply, or Err if it is set.
func (s *Sync) Finish() { s.finish(&s.Reply, s.Err) }

// Fail discards whatever reply may still come. It does not read Reply or Err,
// so the store may still be writing them.
func (s *Sync) Fail(cause error) { s.finish(nil, cause) }

// Reject fails a sync that was never sent, so that its calls did not wait for the store.
func (s *Sync) Reject(cause error) {
	s.unsent = true
	s.Fail(cause)
}

// timeFor is how long rate takes to yield tokens, rounded up to the store's
// microsecond so that a caller who waits this long is not early.
func timeFor(tokens, rate float64) time.Duration {
	if tokens <= epsilon {
		return 0
	}
	micros := math.Ceil((tokens - epsilon/2) / rate * 1e6)
	if micros >= float64(Never/time.Microsecond) {
		return Never
	}
	return time.Duration(micros) * time.Microsecond
}

// after is t + d, stopping at Never.
func after(t Time, d time.Duration) Time {
	if d >= Never-t {
		return Never
	}
	return t + d
}

// until is the time from now to t, where Never stays Never.
func until(now, t Time) time.Duration {
	if t == Never {
		return Never
	}
	return max(0, t-now)
}
