package upgrade_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/lease"
)

var slowLimits = map[string]lease.Limit{"per minute": lease.PerMinute(2000), "quota": quota(2000)}

// shortTTL keeps short the tests that wait for a change to reach every node.
const shortTTL = 200 * time.Millisecond

// steadyTTL is for tests that count exactly. A released node loses a lease that
// lapses, as one can on a busy machine.
func (s site) steadyTTL() time.Duration {
	if s.virtual {
		return time.Second
	}
	return patience
}

func TestAMixedFleetKeepsAFastLimitInAFlood(t *testing.T) {
	everywhere(t, map[string]lease.Limit{
		"deep bucket":    lease.PerSecond(2000),
		"shallow bucket": lease.PerSecond(2000).WithBurst(200),
	}, func(s site, limit lease.Limit) {
		ttl := shortTTL
		if s.virtual {
			ttl = time.Second
		}
		f := s.fleet(limit, ttl, limit.Burst/4)
		f.floodAndCheck(limit, 3*ttl)
		assert.Zero(s, f.window.Over(), "tokens over the limit in the worst window")
		total := f.finish()
		assert.LessOrEqual(s, total, limit.Burst+s.refill(limit))
		if s.virtual {
			assert.Greater(s, min(f.admitted[releasedSide], f.admitted[upgradedSide]), total/4, "one side was starved")
		}
	})
}

func TestAMixedFleetSpendsASlowLimitExactly(t *testing.T) {
	everywhere(t, slowLimits, func(s site, limit lease.Limit) {
		f := s.fleet(limit, s.steadyTTL(), limit.Burst/4)
		f.floodBeats(300)
		s.between(limit.Burst*9/10, f.total(), limit.Burst+s.refill(limit), "admitted")
		assert.Zero(s, f.window.Over(), "tokens over the limit in the worst window")
		s.between(limit.Burst, f.finish(), limit.Burst+s.refill(limit), "admitted and left")
	})
}

func TestAMixedFleetCountsEachChargeAndRefundOnce(t *testing.T) {
	const rounds, charged, refunded = 10, 30, 10
	everywhere(t, slowLimits, func(s site, limit lease.Limit) {
		f := s.fleet(limit, s.steadyTTL(), 16)
		for i := range rounds {
			f.floodBeats(10)
			f.sides[i%2][0].charge(charged)
			f.sides[1-i%2][0].refund(refunded)
		}
		want := limit.Burst - rounds*(charged-refunded)
		s.between(want, f.finish(), want+s.refill(limit), "admitted and left")
	})
}

// change is something that an operator does to a key, and the limit that it puts in force.
type change struct {
	apply func(n node)
	limit lease.Limit
	side  int
}

func overrideTo(limit lease.Limit) change {
	return change{apply: func(n node) { n.override(limit, time.Hour) }, limit: limit}
}

var pause = change{apply: func(n node) { n.pause(time.Hour) }, limit: lease.Blocked}

func fromEitherSide(changes map[string]change) map[string]change {
	both := map[string]change{}
	for what, c := range changes {
		c.side = releasedSide
		both[what+" from a released node"] = c
		c.side = upgradedSide
		both[what+" from an upgraded node"] = c
	}
	return both
}

func TestAChangeToAFastLimitBindsBothSidesUntilTheOtherClearsIt(t *testing.T) {
	limit := lease.PerSecond(1000).WithBurst(200)
	everywhere(t, fromEitherSide(map[string]change{
		"pause":   pause,
		"block":   overrideTo(lease.Blocked),
		"smaller": overrideTo(lease.PerSecond(400).WithBurst(100)),
		"larger":  overrideTo(lease.PerSecond(3000).WithBurst(400)),
	}), func(s site, c change) {
		f := s.fleet(limit, shortTTL, limit.Burst/4)
		f.flood(shortTTL)
		c.apply(f.sides[c.side][0])
		f.flood(shortTTL * 5 / 4)
		f.floodAndCheck(c.limit, shortTTL)
		f.sides[1-c.side][0].clear()
		f.flood(shortTTL * 5 / 4)
		f.floodAndCheck(limit, shortTTL)
		f.finish()
	})
}

func TestAChangeToAQuotaNeverGivesBackWhatWasUsed(t *testing.T) {
	const releasedCap = 100
	limit := quota(2000)
	everywhere(t, fromEitherSide(map[string]change{
		"pause":   pause,
		"block":   overrideTo(lease.Blocked),
		"smaller": overrideTo(quota(500)),
		"larger":  overrideTo(quota(3000)),
	}), func(s site, c change) {
		f := s.fleet(limit, s.steadyTTL(), releasedCap)
		f.floodBeats(25)
		used := f.total()
		c.apply(f.sides[c.side][0])
		f.floodBeats(400)
		f.sides[1-c.side][0].clear()
		least := limit.Burst
		if 0 < c.limit.Burst && c.limit.Burst < limit.Burst {
			// The released script forgets what a smaller limit cuts off, and cuts its leases' room off too.
			least = used + c.limit.Burst - 2*releasedCap
		}
		s.between(least, f.finish(), max(limit.Burst, c.limit.Burst), "admitted and left")
	})
}

func TestAPassingLargerOverrideLeavesAQuotaNoLarger(t *testing.T) {
	limit := quota(2000)
	everywhere(t, fromEitherSide(map[string]change{"larger": overrideTo(quota(3000))}), func(s site, c change) {
		old, upgraded := s.spent(limit, time.Second, 1500), s.newNode(limit)
		nodes := [2]node{releasedSide: old, upgradedSide: upgraded}
		for range 3 {
			c.apply(nodes[c.side])
			old.charge(1)
			upgraded.charge(1)
			nodes[c.side].clear()
		}
		assert.Equal(s, 494, upgraded.takeAll())
	})
}
