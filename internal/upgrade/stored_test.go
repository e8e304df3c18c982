package upgrade_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// spent returns a released node that has taken some of a fresh key's tokens.
func (s site) spent(limit lease.Limit, ttl time.Duration, tokens int) *releasedNode {
	old := s.releasedNode(limit, ttl)
	require.EqualValues(s, tokens, old.send(request{"take": []int{tokens}})[replySpent])
	return old
}

func TestAReleasedBucketKeepsItsLimitAndItsLevel(t *testing.T) {
	everywhere(t, map[string]lease.Limit{
		"whole rate":  lease.PerSecond(2).WithBurst(1000),
		"hourly rate": lease.PerMinute(10).WithBurst(1000),
		"daily rate":  {Rate: 1000.0 / 86_400, Burst: 1000},
		"quota":       quota(1000),
	}, func(s site, limit lease.Limit) {
		s.spent(limit, time.Second, 400)
		left := 600
		if s.virtual {
			time.Sleep(time.Minute)
			left += int(limit.Rate * 60)
		}
		n := s.newNode(limit)
		b := n.inspect()
		assert.Equal(s, lease.Bucket{Stored: true, Limit: limit, Level: b.Level}, b)
		s.between(left, int(b.Level+1e-6), 600+s.refill(limit), "level")
		s.between(left, n.takeAll(), 600+s.refill(limit), "admitted")
	})
}

func TestAReleasedDebtIsStillOwed(t *testing.T) {
	everywhere(t, map[string]lease.Limit{"quota": quota(100), "hourly": lease.PerHour(100)}, func(s site, limit lease.Limit) {
		s.spent(limit, time.Second, 100).charge(50)
		n := s.newNode(limit)
		assert.InDelta(s, -50, n.inspect().Level, float64(s.refill(limit)))
		assert.Zero(s, n.takeAll())
		n.refund(60)
		s.between(10, n.takeAll(), 10+s.refill(limit), "admitted after a refund")
	})
}

func TestAReleasedLeaseKeepsItsSliceUntilItGoesBack(t *testing.T) {
	everywhere(t, map[string]lease.Limit{"quota": quota(1000), "hourly": lease.PerHour(1000)}, func(s site, limit lease.Limit) {
		old := s.releasedNode(limit, patience)
		old.wantCap, old.demand = 150, 5
		require.True(s, old.allow())
		held := int(old.tokens)
		require.Greater(s, held, 100)

		n := s.newNode(limit, lease.WithLeaseSize(1))
		leases := n.inspect().Leases
		require.Len(s, leases, 1)
		assert.Equal(s, [3]float64{old.cap, old.rate, old.demand}, [3]float64{leases[0].Cap, leases[0].Rate, leases[0].Demand})
		s.between(999-held, n.takeAll(), 999-held+s.refill(limit), "admitted beside the lease")
		old.leave()
		assert.Empty(s, n.inspect().Leases)
		s.between(held, n.takeAll(), held+s.refill(limit), "admitted once it is back")
	})
}

func TestAReleasedLeaseThatLapsesCountsAsSpent(t *testing.T) {
	inVirtualTime(t, func(s site) {
		old := s.releasedNode(quota(1000), time.Second)
		old.wantCap, old.demand = 100, 200
		require.True(s, old.allow())
		time.Sleep(2 * time.Second)
		n := s.newNode(quota(1000))
		assert.Empty(s, n.inspect().Leases)
		assert.Equal(s, 899, n.takeAll())
	})
}

func TestAReleasedOverrideStillHolds(t *testing.T) {
	type override struct {
		limit       lease.Limit
		lasts       time.Duration
		least, most int // are admitted under it, when 60 of 100 were left
	}
	everywhere(t, map[string]override{
		// The release did not add a raised burst to the level, and this one may.
		"larger":    {quota(500), time.Hour, 60, 460},
		"smaller":   {quota(10), time.Hour, 10, 10},
		"blocked":   {lease.Blocked, time.Hour, 0, 0},
		"unlimited": {lease.Unlimited, time.Hour, takeAllMost, takeAllMost},
		"for ever":  {quota(10), 0, 10, 10},
	}, func(s site, c override) {
		s.spent(quota(100), time.Second, 40).override(c.limit, c.lasts)
		time.Sleep(time.Millisecond) // An unlimited bucket of the release fills by its rate.
		n := s.newNode(quota(100))
		b := n.inspect()
		assert.True(s, b.Overridden)
		assert.Equal(s, c.limit, b.Limit)
		if c.lasts == 0 {
			assert.Equal(s, lease.Never, b.OverrideFor)
		} else {
			s.assertRunsOut(c.lasts, b.OverrideFor)
		}
		admitted := n.takeAll()
		s.between(c.least, admitted, c.most, "admitted")
		n.clear()
		assert.Equal(s, quota(100), n.inspect().Limit)
		if c.limit != lease.Unlimited {
			assert.Equal(s, max(0, 60-admitted), n.takeAll(), "admitted after it is cleared")
		}
	})
}

// assertRunsOut checks the time left of something that was set for d during the test.
func (s site) assertRunsOut(d, left time.Duration) {
	s.Helper()
	assert.LessOrEqual(s, left, d)
	assert.GreaterOrEqual(s, left, d-time.Since(s.start)-time.Second)
}

func TestAReleasedPauseStillHolds(t *testing.T) {
	everywhere(t, map[string]time.Duration{"an hour": time.Hour, "a year": 365 * 24 * time.Hour}, func(s site, d time.Duration) {
		s.spent(quota(100), time.Second, 40).pause(d)
		n := s.newNode(quota(100))
		s.assertRunsOut(d, n.inspect().PausedFor)
		decision, err := n.limiter.Allow(s.Context(), s.key)
		require.NoError(s, err)
		assert.Equal(s, lease.Paused, decision.Reason)
		n.clear()
		assert.Equal(s, 60, n.takeAll())
	})
}

func TestAReleasedDrainStillSavesUpForItsWaiter(t *testing.T) {
	everywhere(t, map[string]lease.Limit{"hourly": lease.PerHour(100)}, func(s site, limit lease.Limit) {
		old := s.spent(limit, patience, 90)
		old.advance()
		old.sync(request{"wait": []int{50}, "patience": []int64{lease.Never.Microseconds()}, "waited": []int{0}, "reserve": true}, 0, 0)
		n := s.newNode(limit, lease.WithLeaseSize(1))
		assert.Zero(s, n.takeAll())
		old.leave()
		s.between(10, n.takeAll(), 10+s.refill(limit), "admitted once the waiter has left")
	})
}

func TestAReleasedWarmUpGoesOn(t *testing.T) {
	everywhere(t, map[string]lease.Limit{"hourly": lease.PerHour(900)}, func(s site, limit lease.Limit) {
		s.releasedNode(limit, time.Second).send(request{"take": []int{100}, "warm": time.Hour.Microseconds()})
		n := s.newNode(limit, lease.WithWarmUp(time.Hour))
		s.between(200, n.takeAll(), 200+s.refill(limit), "admitted")
		if s.virtual {
			time.Sleep(30 * time.Minute) // The rate rises from a third to two thirds.
			s.between(224, n.takeAll(), 225, "admitted half way through")
		}
	})
}

func TestAReleasedLimitThatWasLoweredStaysLowered(t *testing.T) {
	everywhere(t, map[string]lease.Limit{"quota": quota(1000), "hourly": lease.PerHour(1000)}, func(s site, limit lease.Limit) {
		const ttl = 10 * time.Millisecond
		lowered := limit.WithBurst(100)
		s.spent(limit, ttl, 300)
		time.Sleep(2 * ttl)
		s.spent(lowered, ttl, 30)
		n := s.newNode(lowered)
		assert.Equal(s, lowered, n.inspect().Limit)
		s.between(70, n.takeAll(), 70+s.refill(limit), "admitted")
	})
}

func TestAReleasedLargerLimitStandsForItsTTL(t *testing.T) {
	// The release stored when the limit ends only if a smaller one had been named since.
	everywhere(t, map[string]int{"alone": 0, "contested": 1}, func(s site, contests int) {
		s.spent(quota(1000), time.Hour, 300)
		if s.virtual {
			time.Sleep(30 * time.Minute)
		}
		for range contests {
			s.spent(quota(100), time.Hour, 1)
		}
		assert.Equal(s, 700-contests, s.newNode(quota(100), lease.WithLeaseTTL(time.Hour)).takeAll())
	})
}

func TestAReleasedOverrideBindsTheStandingLease(t *testing.T) {
	everywhere(t, map[string]bool{"override": true}, func(s site, _ bool) {
		limit := lease.PerMinute(100)
		s.releasedNode(limit, time.Second).override(lease.Blocked, 30*24*time.Hour)
		n := s.newNode(limit, lease.WithStandingLease(), lease.WithLeaseTTL(8*time.Second))
		for visitor := 0; n.limiter.Stats().Standing.Admitted == 0; visitor++ {
			_, err := n.limiter.Allow(s.Context(), strconv.Itoa(visitor))
			require.NoError(s, err)
			require.Less(s, visitor, 5000, "the node gets no share")
			time.Sleep(10 * time.Millisecond)
		}
		assert.False(s, n.allow())
	})
}
