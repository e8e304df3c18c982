package histories

import (
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/lease"
)

// A bucket is the plain central token bucket that the fleet is compared with.
type bucket struct {
	rate, burst float64
	level       float64 // negative in debt
	at          time.Duration
}

func fullBucket(l lease.Limit) bucket {
	return bucket{rate: float64(l.Rate), burst: float64(l.Burst), level: float64(l.Burst)}
}

func (b bucket) refill(d time.Duration) float64 { return b.rate * d.Seconds() }

func (b bucket) levelAt(now time.Duration) float64 { return min(b.burst, b.level+b.refill(now-b.at)) }

// take removes tokens whether or not they are there. A negative count returns some.
func (b *bucket) take(now time.Duration, n int) {
	b.level, b.at = min(b.burst, b.levelAt(now)-float64(n)), now
}

// change adopts another limit. A raised burst adds the difference, and a lowered one cuts.
func (b *bucket) change(now time.Duration, l lease.Limit) {
	next := fullBucket(l)
	next.level, next.at = min(next.burst, b.levelAt(now)+max(0, next.burst-b.burst)), now
	*b = next
}

// wait returns how long it is until the bucket holds n tokens.
func (b bucket) wait(now time.Duration, n int) time.Duration {
	missing := float64(n) - b.levelAt(now)
	switch {
	case missing <= 0:
		return 0
	case b.rate == 0 || float64(n) > b.burst:
		return lease.Never
	}
	return time.Duration(math.Ceil(missing / b.rate * float64(time.Second)))
}

func (b bucket) slack() float64 { return oracle.Slack(b.rate, b.burst) }

// rounding covers float arithmetic, and the store's clock, which counts microseconds.
func (b bucket) rounding() float64 { return 1e-3 + 1e-11*b.burst + b.refill(2*time.Microsecond) }
