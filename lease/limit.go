package lease

import (
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
)

// MaxTokens is the largest burst, and the largest finite rate a second: 10^15.
const MaxTokens = localcache.MaxTokens

// Limit is a token bucket: in any time T, a key is admitted at most
// Burst + Rate x T tokens. A Rate of 0 makes Burst a quota that never refills.
//
// In flags, JSON and other text formats, a Limit is written as [ParseLimit] reads it.
type Limit struct {
	Rate  rate.Limit
	Burst int
}

var (
	// Blocked admits nothing.
	Blocked = Limit{}
	// Unlimited admits everything. As a limiter's own limit it makes no call to
	// the store, so it sees no override.
	Unlimited = Limit{Rate: rate.Inf}
)

const day = 24 * time.Hour

// Per returns a limit of n in each period, with a burst of n. The period must be positive.
//
// A bucket starts full and refills while it is spent, so a busy key gets nearly
// 2n in its first period, and n in each later one. If no period may ever hold more
// than n, as under another service's limit, add WithBurst(1).
func Per(n int, period time.Duration) Limit {
	return Limit{Rate: rateOf(float64(n), period), Burst: n}
}

// PerSecond returns a limit of n a second, with a burst of n. A busy key gets
// nearly 2n in its first second: see [Per].
func PerSecond(n int) Limit { return Per(n, time.Second) }

// PerMinute returns a limit of n a minute, with a burst of n. PerMinute(15) admits
// 29 in a busy key's first minute: 15 at once, and then one every 4 seconds.
// PerMinute(15).WithBurst(1) never admits more than 15 in a minute.
func PerMinute(n int) Limit { return Per(n, time.Minute) }

// PerHour returns a limit of n an hour, with a burst of n. A busy key gets nearly
// 2n in its first hour: see [Per].
func PerHour(n int) Limit { return Per(n, time.Hour) }

// PerDay returns a limit of n in 24 hours, with a burst of n. It refills all day
// long and not at midnight, so a busy key gets nearly 2n in its first day: see [Per].
func PerDay(n int) Limit { return Per(n, day) }

// Quota returns a limit of n in all. It does not refill as time passes.
func Quota(n int) Limit { return Limit{Burst: n} }

// rateOf divides whole numbers, so that two spellings of one rate give the same float.
func rateOf(count float64, period time.Duration) rate.Limit {
	switch {
	case period <= 0:
		return rate.Limit(math.NaN()) // Validate rejects this, and would take infinity for Unlimited
	case period%time.Second == 0:
		return rate.Limit(count / period.Seconds())
	}
	return rate.Limit(count * float64(time.Second) / float64(period))
}

// WithBurst returns the same rate with another burst.
func (l Limit) WithBurst(burst int) Limit { return Limit{Rate: l.Rate, Burst: burst} }

func (l Limit) unlimited() bool { return l.Rate >= rate.Inf }

// Validate says why a limiter would not accept the limit.
func (l Limit) Validate() error {
	switch {
	case math.IsNaN(float64(l.Rate)):
		return errors.New("invalid limit: the rate is NaN; a period must be longer than 0")
	case l.Rate < 0:
		return fmt.Errorf("invalid limit: the rate is %v, and must be 0 or more", float64(l.Rate))
	case l.Burst < 0:
		return fmt.Errorf("invalid limit: the burst is %d, and must be 0 or more", l.Burst)
	case !l.unlimited() && (l.Rate > MaxTokens || int64(l.Burst) > MaxTokens):
		return fmt.Errorf("invalid limit: rate and burst must be at most %g, not %g and %d; use Unlimited for no limit",
			float64(MaxTokens), float64(l.Rate), l.Burst)
	}
	return nil
}

func (l Limit) local() protocol.Limit {
	if l.unlimited() {
		return protocol.Limit{Rate: math.Inf(1)}
	}
	return protocol.Limit{Rate: float64(l.Rate), Burst: l.Burst}
}

// publicLimit undoes local. A store, which counts in finite numbers, gives Unlimited as the largest limit.
func publicLimit(l protocol.Limit) Limit {
	if l.Rate >= MaxTokens {
		return Unlimited
	}
	return Limit{Rate: rate.Limit(l.Rate), Burst: l.Burst}
}
