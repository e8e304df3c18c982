package sim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

// standingScenario is a small random fleet with the standing lease. Its clients take all
// that a share or the store will give at random moments, since only that shows what they hold.
type standingScenario struct {
	*scenario
	visitors int
	// Each slot has visitors, and so is a member, between two times. It last sent a wave of them at a third.
	busyFrom, busyTo, waveAt []time.Duration
	fromShares               int
}

// standingRun has room for a recall to end, and for the key to go back to the shares.
const standingRun = 45 * time.Second

func newStandingScenario(seed uint64) *standingScenario {
	d := rand.New(rand.NewPCG(seed, 3))
	burst, refill := pick(d, 40, 400), pick(d, 1, 4, 4, 12, 400)
	ttl := pick(d, 2*time.Second, 2*time.Second, 4*time.Second)
	s := &standingScenario{scenario: &scenario{dice: d, keys: 8, maxCost: burst / 10, config: Config{
		Nodes: 2 + d.IntN(3), Limit: lease.Limit{Rate: rate.Limit(burst) / rate.Limit(refill), Burst: burst}, Standing: true,
		RoundTrip: pick(d, ttl/1000, ttl/100, ttl/25), Seed: seed, LeaseTTL: ttl, MaxKeys: pick(d, 6, 400, 400, 400),
	}}}
	return s
}

func (s *standingScenario) hostileFaults() Faults {
	ttl, d := s.config.LeaseTTL, s.dice
	return Faults{
		LoseRequests: pick(d, 0, 0.1), LoseReplies: pick(d, 0, 0.15), Repeat: pick(d, 0, 0.2), Late: pick(d, 0, 0.2), LateBy: 3 * ttl,
		CrashEvery: pick(d, 0, 0, 10*ttl), RestartEvery: pick(d, 0, 5*ttl), PauseEvery: pick(d, 0, 3*ttl), CutEvery: pick(d, 0, 3*ttl),
		PauseFor: 3 * ttl,
	}
}

// visit keeps the busy nodes on the roster: with a wave of new users that go to the store,
// or once they have a share with a trickle that does not.
func (s *standingScenario) visit() {
	for i, n := range s.nodes {
		if s.now < s.busyFrom[i] || s.now > s.busyTo[i] || s.now < n.pausedUntil {
			continue
		}
		admitted := false
		for range 2 {
			s.visitors++
			_, _, admitted = n.cache.TakeShare(fmt.Sprint("visitor", s.visitors), 1)
		}
		if admitted || s.now < s.waveAt[i] || n.cache.Stats().Standing.Share > 0 {
			continue
		}
		s.waveAt[i] = s.now + 8*time.Second
		for range 50 {
			s.visitors++
			s.Offer(traffic.Arrival{At: s.now, Node: i, Key: fmt.Sprint("visitor", s.visitors), N: 1})
		}
	}
}

// emptyShare takes what a node's share of a key holds.
func (s *standingScenario) emptyShare(key string, node int) {
	n := s.nodes[node]
	for size := s.Limit.Burst / 2; size > 0 && s.now >= n.pausedUntil; {
		if _, _, ok := n.cache.TakeShare(key, size); ok {
			s.fromShares++
			s.decided(traffic.Arrival{At: s.now, Node: node, Key: key, N: size}, true)
		} else {
			size /= 2
		}
	}
}

func (s *standingScenario) emptyShares(key string) {
	for node := range s.nodes {
		s.emptyShare(key, node)
	}
}

// emptyBucket asks a node for all that the key has, in ever smaller pieces.
func (s *standingScenario) emptyBucket(key string, offer func(traffic.Arrival)) {
	node := s.dice.IntN(s.Nodes)
	for size := s.Limit.Burst / 2; size > s.Limit.Burst/50; size /= 2 {
		offer(traffic.Arrival{At: s.now, Node: node, Key: key, N: size})
	}
}

// prowl makes one of a key's moves, and arranges the next.
func (s *standingScenario) prowl(key string, offer func(traffic.Arrival)) {
	d, ttl := s.dice, s.LeaseTTL
	switch d.IntN(6) {
	case 0:
		s.emptyShare(key, d.IntN(s.Nodes))
	case 1:
		s.emptyShares(key)
	case 2:
		node := d.IntN(s.Nodes)
		s.emptyShare(key, node)
		offer(traffic.Arrival{At: s.now, Node: node, Key: key, N: 1 + d.IntN(s.maxCost)})
	case 3:
		s.emptyShares(key)
		s.emptyBucket(key, offer)
	default:
		s.emptyBucket(key, offer)
		s.at(s.now+s.upTo(pick(d, ttl/8, 2*ttl)), func() { s.emptyShares(key) })
	}
	if next := s.now + s.upTo(pick(d, ttl/10, ttl, 2*ttl, 8*ttl)); next < standingRun {
		s.at(next, func() { s.prowl(key, offer) })
	}
}

func (s *standingScenario) play(faults Faults, offer func(traffic.Arrival)) error {
	s.config.Faults = faults
	s.Fleet = New(s.config)
	s.timeout = s.LeaseTTL / 4
	s.judge = oracle.NewJudge(float64(s.Limit.Rate), float64(s.Limit.Burst), time.Hour)
	for i := range s.nodes {
		s.busyFrom = append(s.busyFrom, time.Duration(min(i, 1))*pick(s.dice, 0, 0, s.upTo(standingRun/2)))
		s.busyTo, s.waveAt = append(s.busyTo, pick(s.dice, standingRun, standingRun, s.upTo(standingRun))), append(s.waveAt, 0)
	}
	for key := range s.keys {
		s.at(s.upTo(standingRun*2/3), func() { s.prowl(traffic.Key(key), offer) })
	}
	for s.now < standingRun {
		s.visit()
		s.runUntil(s.now + s.LeaseTTL/8)
	}
	return s.verdict()
}

// forEachStandingSeed plays fewer fleets than forEachSeed, since each lasts far longer.
func forEachStandingSeed(t *testing.T, property func(*standingScenario) error) {
	t.Parallel()
	played, used := max(1, *fleets/25), uint64(0)
	for seed := *firstSeed; seed < *firstSeed+played; seed++ {
		s := newStandingScenario(seed)
		if err := property(s); err != nil {
			t.Fatalf("%v\nrepeat with: go test ./internal/sim -run '^%s$' -seed %d -fleets 1\n%+v", err, t.Name(), seed, s.config)
		}
		if s.fromShares > 0 {
			used++
		}
	}
	if used < played*3/4 {
		t.Errorf("only %d of %d fleets admitted from shares", used, played)
	}
}

func TestSharesAreNeverOverUnderAnyFault(t *testing.T) {
	forEachStandingSeed(t, func(s *standingScenario) error {
		return s.play(s.hostileFaults(), func(a traffic.Arrival) { s.allow(a) })
	})
}

func TestSharesAreNeverOverWithEveryFeature(t *testing.T) {
	forEachStandingSeed(t, func(s *standingScenario) error {
		charge := func(a traffic.Arrival) { s.call(a, localcache.Charge, func(*request) {}).start(s.nodes[a.Node]) }
		feature := pick(s.dice, s.wait, s.allowAll, charge)
		return s.play(pick(s.dice, Faults{}, s.hostileFaults()), func(a traffic.Arrival) {
			if s.dice.IntN(2) == 0 && s.now >= s.nodes[a.Node].pausedUntil {
				feature(a)
			} else {
				s.allow(a)
			}
		})
	})
}
