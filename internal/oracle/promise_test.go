package oracle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

// early offers a call and refuses it, and reports whether that refusal was early.
func early(j *Judge, at time.Duration, n int) bool {
	a, before := traffic.Arrival{At: at, N: n}, j.Score().EarlyRefusals
	j.Offer(a)
	j.Refuse(a)
	return j.Score().EarlyRefusals > before
}

func TestAFreshKeyIsPromisedItsBurstLessTheSlackOrAllOfASmallOne(t *testing.T) {
	for l, promised := range map[limit]int{
		{rate: 20, burst: 1000}:  880,
		{rate: 0, burst: 1000}:   900,
		{rate: 0, burst: 257}:    231,
		{rate: 0, burst: 256}:    256,
		{rate: 500, burst: 100}:  100,
		{rate: 950, burst: 1000}: 0,
	} {
		j := NewJudge(l.rate, l.burst, 0)
		for range 2000 {
			early(j, 0, 1)
		}
		assert.EqualValues(t, promised, j.Score().EarlyRefusals, "%+v", l)
		assert.EqualValues(t, 2*promised, j.Score().Add(j.Score()).EarlyRefusals)
	}
}

func TestASteadyKeyIsPromisedMostOfTheRateOrHalfWithASmallBurst(t *testing.T) {
	for l, promised := range map[limit]int{{rate: 100, burst: 1000}: 90, {rate: 1000, burst: 200}: 500} {
		for _, perSecond := range []int{promised, promised + 10} {
			j, last := NewJudge(l.rate, l.burst, 0), false
			for i := range 100 * perSecond {
				last = early(j, time.Duration(i)*time.Second/time.Duration(perSecond), 1)
			}
			assert.Equal(t, perSecond == promised, last, "%+v at %d a second", l, perSecond)
		}
	}
}

func TestAKeyComesBackOnceBothBucketsHaveRefilled(t *testing.T) {
	// The stricter bucket holds 800 and refills in 8.9 s. The call that empties it
	// is followed by one every second, so that the key never counts as fresh.
	firstCovered := func(drain int) time.Duration {
		j := NewJudge(100, 1000, 0)
		assert.False(t, early(j, 0, drain))
		at := time.Second
		for at < time.Minute && !early(j, at, 1) {
			at += time.Second
		}
		return at
	}
	assert.Equal(t, 11*time.Second, firstCovered(1000), "the ideal is full last")
	assert.Equal(t, 9*time.Second, firstCovered(1001), "the ideal refused the call, and stayed full")
}

func TestAnIdleKeyIsPromisedASmallBurstAgain(t *testing.T) {
	for idle, fresh := range map[time.Duration]bool{freshAfter - ms: false, freshAfter: true} {
		j := NewJudge(100, 100, 0)
		early(j, 0, 100)
		assert.Equal(t, fresh, early(j, idle, 100), idle)
	}
	quota := NewJudge(0, 100, 0)
	early(quota, 0, 100)
	assert.False(t, early(quota, time.Hour, 1))
}

func TestACallThatWasOvertakenIsNotRefusedEarly(t *testing.T) {
	j := NewJudge(0, 1, 0)
	first, second := traffic.Arrival{N: 1}, traffic.Arrival{At: ms, N: 1}
	j.Offer(first)
	j.Offer(second)
	j.Refuse(first)
	assert.Zero(t, j.Score().EarlyRefusals)
}

func TestACallFromBeforeTheKeyCameBackIsNotRefusedEarly(t *testing.T) {
	j := NewJudge(1000, 100, 0)
	slow := traffic.Arrival{N: 101}
	j.Offer(slow)
	assert.True(t, early(j, time.Second, 1))
	j.Refuse(slow)
	assert.EqualValues(t, 1, j.Score().EarlyRefusals)
}

func TestWithAStandingLeaseTheSlackIsAFifthAndHalfIsNotPromised(t *testing.T) {
	for l, promised := range map[limit]int{{rate: 20, burst: 1000}: 780, {rate: 1, burst: 100}: 100} {
		j := NewStandingJudge(l.rate, l.burst, 0)
		for range 2000 {
			early(j, 0, 1)
		}
		assert.EqualValues(t, promised, j.Score().EarlyRefusals, "%+v", l)
	}
	j := NewStandingJudge(1000, 200, 0)
	for i := range 1000 { // at half of the rate
		early(j, time.Duration(2*i)*ms, 1)
	}
	assert.EqualValues(t, 200, j.Score().EarlyRefusals, "only the first burst")
}

func TestWithAStandingLeaseAKeyIsFreshOnceAQuarterOfTheRateHasFilledIt(t *testing.T) {
	for idle, fresh := range map[time.Duration]bool{9*time.Second - ms: false, 9 * time.Second: true} {
		j := NewStandingJudge(100, 100, 0)
		early(j, 0, 100)
		assert.Equal(t, fresh, early(j, idle, 100), idle)
	}
}
