package localcache

import (
	"math"
	"sync/atomic"
	"time"
)

// Time is an instant on the node's monotonic clock, counted from any origin.
type Time = time.Duration

// Never is later than every instant and longer than every duration.
const Never = time.Duration(math.MaxInt64)

// MaxTokens bounds every count and rate. The store counts in floats, which stop
// being exact soon above it.
const MaxTokens = 1_000_000_000_000_000

// epsilon absorbs float rounding, so that ten tenths of a token make one.
const epsilon = 1e-9

// timeFor is how long rate takes to yield tokens. It rounds up to the store's
// microsecond, so that a caller who waits this long is not early.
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

type atomicFloat struct{ bits atomic.Uint64 }

func (f *atomicFloat) load() float64   { return math.Float64frombits(f.bits.Load()) }
func (f *atomicFloat) store(x float64) { f.bits.Store(math.Float64bits(x)) }

// add ignores a number that is not positive.
func (f *atomicFloat) add(x float64) {
	for x > 0 {
		old := f.bits.Load()
		if f.bits.CompareAndSwap(old, math.Float64bits(math.Float64frombits(old)+x)) {
			return
		}
	}
}
