package histories

import (
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/lease"
)

// dice makes a history's random choices. It is not safe for concurrent use.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// spread draws from low to high, with every order of magnitude equally likely.
func spread[N int | time.Duration](d dice, low, high N) N {
	return min(high, N(float64(low)*math.Pow(float64(high+1)/float64(low), d.Float64())))
}

const day = 24 * time.Hour

func per(count int, period time.Duration) lease.Limit {
	return lease.Limit{Rate: rate.Limit(float64(count) / period.Seconds()), Burst: count}
}

func (d dice) quota() lease.Limit {
	return lease.Limit{Burst: spread(d, 1, pick(d, 10_000, 100_000_000))}
}

// slowLimit takes a minute or more to refill, so that a lost token stays missed.
func (d dice) slowLimit() lease.Limit {
	return per(spread(d, 1, 1_000_000), pick(d, time.Minute, time.Hour, day))
}

func (d dice) anyLimit() lease.Limit {
	var l lease.Limit
	switch d.IntN(5) {
	case 0:
		return d.quota()
	case 1, 2:
		l = d.slowLimit()
	default:
		l = per(spread(d, 1, 5_000_000), time.Second)
	}
	return l.WithBurst(pick(d, l.Burst, l.Burst, spread(d, 1, l.Burst), l.Burst*spread(d, 2, 20)))
}

// larger multiplies the burst, and at times the rate too.
func (d dice) larger(l lease.Limit) lease.Limit {
	factor := spread(d, 2, 10)
	return lease.Limit{Rate: l.Rate * rate.Limit(pick(d, 1, factor)), Burst: l.Burst * factor}
}

// smaller divides the burst, and at times the rate too.
func (d dice) smaller(l lease.Limit) lease.Limit {
	factor := spread(d, 2, 100)
	return lease.Limit{Rate: l.Rate / rate.Limit(pick(d, 1, factor)), Burst: max(1, l.Burst/factor)}
}
