package lease

import (
	"errors"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
)

// Never is the RetryAfter or ResetAfter of a bucket that will not refill.
const Never = localcache.Never

// MaxKeyLength is the longest key, in bytes.
const MaxKeyLength = 1024

// The errors of a Limiter's calls, for errors.Is. A refusal is not an error.
var (
	// ErrUnavailable says that the lease ran out and the store did not answer. It wraps the cause.
	ErrUnavailable = localcache.ErrUnavailable
	// ErrExceedsBurst says that the call asked for more than the bucket can hold, or
	// waited for more than a quota has left.
	ErrExceedsBurst = localcache.ErrExceedsBurst
	// ErrClosed says that Close was called.
	ErrClosed = localcache.ErrClosed
	// ErrInvalidKey says that the key is longer than MaxKeyLength.
	ErrInvalidKey = errors.New("invalid key")
)

// Decision is the answer to Allow.
type Decision struct {
	Allowed bool
	Reason  Reason
	// Shadow says that the limiter is in shadow mode, so clients should not hear of it.
	Shadow bool
	// Name is the limiter's, and Limit the one in force for the key.
	Name  string
	Limit Limit
	// Remaining is the tokens left, less those in other nodes' leases. It is exact
	// for a key that no node leases.
	Remaining int
	// RetryAfter is how long until a refused call will be admitted, if no other comes first.
	RetryAfter time.Duration
	// ResetAfter is how long until the bucket is full, if no more calls come. For a quota
	// under WithReset it is the time to the next reset, even while the quota is full.
	ResetAfter time.Duration
}

// Reason says what made a decision.
type Reason uint8

const (
	// Undecided comes with an error other than ErrUnavailable.
	Undecided Reason = iota
	// WithinLimit means that the key had the tokens.
	WithinLimit
	// OverLimit means that it had not.
	OverLimit
	// Paused means that Pause has blocked the key.
	Paused
	// Unavailable is the refusal of FailClosed, and comes with ErrUnavailable.
	Unavailable
	// OutageLocal is either answer of FailLocal.
	OutageLocal
	// OutageOpen is the admission of FailOpen.
	OutageOpen
	// Shadowed is an admission that, without WithShadow, would not have been one.
	Shadowed
)

var reasonNames = [...]string{
	"undecided", "within limit", "over limit", "paused", "store unavailable", "outage, local share", "outage, open", "shadowed",
}

func (r Reason) String() string {
	if int(r) >= len(reasonNames) {
		return "unknown"
	}
	return reasonNames[r]
}

func resetAfter(limit protocol.Limit, remaining float64) time.Duration {
	missing := float64(limit.Burst) - remaining
	if missing <= 0 {
		return 0
	}
	if ns := missing / limit.Rate * 1e9; ns < float64(Never) {
		return time.Duration(ns)
	}
	return Never
}

// whole rounds a level down, forgiving float rounding.
func whole(tokens float64) int { return max(0, int(tokens+1e-9)) }

func (l *Limiter) decision(v localcache.Verdict) (d Decision) {
	d.Allowed, d.RetryAfter = v.Admitted, v.RetryAfter
	l.describe(&d, v.Limit, v.Remaining, v.Paused)
	if v.ResetAfter > 0 {
		d.ResetAfter = v.ResetAfter
	}
	return d
}

// describe completes a decision whose Allowed is set.
func (l *Limiter) describe(d *Decision, limit protocol.Limit, remaining float64, paused bool) {
	switch {
	case d.Allowed:
		d.Reason = WithinLimit
	case paused:
		d.Reason = Paused
	default:
		d.Reason = OverLimit
	}
	d.Name, d.Limit = l.name, publicLimit(limit)
	d.Remaining, d.ResetAfter = whole(remaining), resetAfter(limit, remaining)
	if l.calendar != nil {
		l.nameReset(d)
	}
}
