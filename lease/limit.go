package lease

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
)

// MaxTokens is the largest burst, and the largest finite rate a second: 10^15.
const MaxTokens = localcache.MaxTokens

// Limit is a token bucket: in any time T, a key is admitted at most
// Burst + Rate x T tokens. A Rate of 0 makes Burst a quota that never refills.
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

// PerSecond returns a limit of n a second, with a burst of n.
func PerSecond(n int) Limit { return per(n, time.Second) }

// PerMinute returns a limit of n a minute, with a burst of n.
func PerMinute(n int) Limit { return per(n, time.Minute) }

// PerHour returns a limit of n an hour, with a burst of n.
func PerHour(n int) Limit { return per(n, time.Hour) }

func per(n int, period time.Duration) Limit {
	return Limit{Rate: rate.Limit(float64(n) / period.Seconds()), Burst: n}
}

// WithBurst returns the same rate with another burst.
func (l Limit) WithBurst(burst int) Limit { return Limit{Rate: l.Rate, Burst: burst} }

func (l Limit) unlimited() bool { return l.Rate >= rate.Inf }

// Validate says why a limiter would not accept the limit.
func (l Limit) Validate() error {
	switch {
	case math.IsNaN(float64(l.Rate)) || l.Rate < 0:
		return fmt.Errorf("invalid limit: the rate is %v, and must be 0 or more", float64(l.Rate))
	case l.Burst < 0:
		return fmt.Errorf("invalid limit: the burst is %d, and must be 0 or more", l.Burst)
	case !l.unlimited() && (l.Rate > MaxTokens || int64(l.Burst) > MaxTokens):
		return fmt.Errorf("invalid limit: rate and burst must be at most %g, not %g and %d; use Unlimited for no limit",
			float64(MaxTokens), float64(l.Rate), l.Burst)
	}
	return nil
}

var periods = []struct {
	names  []string
	length time.Duration
}{
	{[]string{"s", "sec", "second"}, time.Second},
	{[]string{"m", "min", "minute"}, time.Minute},
	{[]string{"h", "hour"}, time.Hour},
	{[]string{"d", "day"}, 24 * time.Hour},
}

// String spells the limit as ParseLimit reads it: "10/s", "12/m burst 3",
// "blocked" or "unlimited".
func (l Limit) String() string {
	if l.unlimited() {
		return "unlimited"
	}
	if l == Blocked {
		return "blocked"
	}
	spelling := fmt.Sprintf("%v/s burst %d", float64(l.Rate), l.Burst)
	for i := len(periods) - 1; i >= 0; i-- { // the shortest period with a whole count wins
		n := int(math.Round(min(float64(l.Rate)*periods[i].length.Seconds(), MaxTokens)))
		if whole := per(n, periods[i].length); whole == l {
			return fmt.Sprintf("%d/%s", n, periods[i].names[0])
		} else if whole.Rate == l.Rate {
			spelling = fmt.Sprintf("%d/%s burst %d", n, periods[i].names[0], l.Burst)
		}
	}
	return spelling
}

// ParseLimit reads a count per second, minute, hour or day, such as "10/s",
// "12/m" or "100/h". The burst is the count, rounded up, unless it follows as in
// "10/s burst 50". It also reads "blocked" and "unlimited".
func ParseLimit(text string) (Limit, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	switch rest {
	case "blocked":
		return Blocked, nil
	case "unlimited":
		return Unlimited, nil
	}
	rest, burst, hasBurst := strings.Cut(rest, "burst")
	count, unit, _ := strings.Cut(rest, "/")
	n, err := strconv.ParseFloat(strings.TrimSpace(count), 64)
	length := periodNamed(strings.TrimSpace(unit))
	if err != nil || length == 0 || !(math.Abs(n) <= MaxTokens) {
		return Limit{}, fmt.Errorf("invalid limit %q: write a count up to %g per s, m, h or d, such as 10/s or 100/h burst 20", text, float64(MaxTokens))
	}
	l := Limit{Rate: rate.Limit(n / length.Seconds()), Burst: int(math.Ceil(n))}
	if hasBurst {
		if l.Burst, err = strconv.Atoi(strings.TrimSpace(burst)); err != nil {
			return Limit{}, fmt.Errorf("invalid limit %q: the burst must be a whole number", text)
		}
	}
	if err := l.Validate(); err != nil {
		return Limit{}, err
	}
	return l, nil
}

func periodNamed(unit string) time.Duration {
	for _, period := range periods {
		for _, name := range period.names {
			if name == unit {
				return period.length
			}
		}
	}
	return 0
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
