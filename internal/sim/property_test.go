package sim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

var (
	fleets    = flag.Uint64("fleets", defaultFleets, "random fleets for each property")
	firstSeed = flag.Uint64("seed", 1, "seed of the first fleet")
)

// forEachSeed checks a property on many random fleets, and names the seed of the first that fails.
func forEachSeed(t *testing.T, property func(*scenario) error) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*fleets; seed++ {
		s := newScenario(seed)
		if err := property(s); err != nil {
			t.Fatalf("%v\nrepeat with: go test ./internal/sim -run '^%s$' -seed %d -fleets 1\n%+v", err, t.Name(), seed, s.config)
		}
	}
}

// scenario is a small random fleet whose traffic swings between silence, a
// trickle and a flood, since pools fill in the one and the limit is tested in the other.
type scenario struct {
	*Fleet
	config    Config
	dice      *rand.Rand
	keys      int
	maxCost   int
	overdrawn error
	slack     float64 // tokens that were refunded, which the limit does not cover
}

func pick[T any](dice *rand.Rand, options ...T) T { return options[dice.IntN(len(options))] }

func newScenario(seed uint64) *scenario {
	d := rand.New(rand.NewPCG(seed, 2))
	ttl := pick(d, 200*time.Millisecond, time.Second)
	burst := pick(d, 1, 10, 30, 100, 200, 200)
	// From a hard quota to a bucket that refills several times a TTL.
	perTTL := float64(burst) * pick(d, 0, 0.02, 0.3, 1, 4)
	return &scenario{
		dice: d, keys: pick(d, 1, 1, 1, 3), maxCost: pick(d, 1, 1, max(1, burst/20)),
		config: Config{
			Nodes: 1 + d.IntN(4), Limit: lease.Limit{Rate: rate.Limit(perTTL / ttl.Seconds()), Burst: burst},
			RoundTrip: pick(d, ttl/1000, ttl/100, ttl/25), Seed: seed,
			LeaseSize: pick(d, 0, 0, 0, 0, 5, 50), LeaseTTL: ttl, MaxKeys: pick(d, 1, 100, 100),
		},
	}
}

func (s *scenario) start(faults Faults) {
	s.config.Faults = faults
	s.Fleet = New(s.config)
	s.timeout = s.LeaseTTL / 4
	s.judge = oracle.NewJudge(float64(s.Limit.Rate), float64(s.Limit.Burst), time.Hour)
	s.onReply = func(_ *node, sync *localcache.Sync) {
		if s.overdrawn == nil && sync.Reply.Lease.Cap > sync.Request.Report.Cap && sync.Request.Seq%4 == 0 {
			s.overdrawn = s.checkSlices(sync.Request.Key)
		}
	}
}

// checkSlices looks for the cause of an overshoot, which traffic does not always bring out.
func (s *scenario) checkSlices(key string) error {
	b, err := s.store.Inspect(context.Background(), limiterName, key)
	tokens, perSecond := max(0, b.Level), 0.0
	for _, l := range b.Leases {
		tokens, perSecond = tokens+l.Cap, perSecond+l.Rate
	}
	if tokens > float64(s.Limit.Burst)+1e-6 || perSecond > float64(s.Limit.Rate)+1e-6 {
		return fmt.Errorf("the slices add up to more than the bucket: %+v", b)
	}
	return err
}

func (s *scenario) anyFaults() Faults {
	ttl, d := s.config.LeaseTTL, s.dice
	return Faults{
		LoseRequests: pick(d, 0, 0.1), LoseReplies: pick(d, 0, 0.15), Repeat: pick(d, 0, 0.2), Late: pick(d, 0, 0.2), LateBy: 3 * ttl,
		CrashEvery: pick(d, 0, 2*ttl), RestartEvery: pick(d, 0, 2*ttl), PauseEvery: pick(d, 0, ttl), CutEvery: pick(d, 0, ttl),
		PauseFor: 3 * ttl,
	}
}

func (s *scenario) arrival(at time.Duration, node int) traffic.Arrival {
	return traffic.Arrival{At: at, Node: node, Key: traffic.Key(s.dice.IntN(s.keys)), N: 1 + s.dice.IntN(s.maxCost)}
}

// drive runs a few phases of traffic, and ends with a flood on every node.
func (s *scenario) drive(offer func(traffic.Arrival)) {
	d, ttl := s.dice, s.LeaseTTL
	for phase := range 6 {
		length := pick(d, ttl/50, ttl/5, ttl)
		flood := 2 * (s.Limit.Burst + int(float64(s.Limit.Rate)*length.Seconds()))
		calls := pick(d, 0, 12, 40, flood)
		from, nodes := d.IntN(s.Nodes), 1+d.IntN(s.Nodes)
		if phase == 5 {
			length, calls, nodes = ttl/10, 3*s.Limit.Burst, s.Nodes
		}
		start := s.now
		for i := range calls {
			offer(s.arrival(start+length*time.Duration(i)/time.Duration(calls), (from+d.IntN(nodes))%s.Nodes))
		}
		s.runUntil(start + length + pick(d, 0, 0, ttl/10, ttl/2, 3*ttl/2))
	}
}

func (s *scenario) verdict() error {
	s.runUntil(s.now + s.LeaseTTL)
	if r := s.Finish(); r.Over > s.slack {
		return fmt.Errorf("a window is %.3f tokens over the limit", r.Over-s.slack)
	}
	return s.overdrawn
}

func TestNeverOverUnderAnyFault(t *testing.T) {
	forEachSeed(t, func(s *scenario) error {
		s.start(s.anyFaults())
		s.drive(s.Offer)
		return s.verdict()
	})
}

func TestNeverOverWhenMessagesAreLateAndRepeated(t *testing.T) {
	forEachSeed(t, func(s *scenario) error {
		s.start(Faults{Repeat: 0.5, Late: 0.5, LateBy: pick(s.dice, s.config.LeaseTTL/4, 4*s.config.LeaseTTL)})
		s.drive(s.Offer)
		return s.verdict()
	})
}

// The rates must add up as the caps do, which shows only in a long flood whose
// shares keep moving while replies go missing.
func TestNeverOverInALongFlood(t *testing.T) {
	forEachSeed(t, func(s *scenario) error {
		if s.config.Seed%8 != 0 { // these runs are long
			return nil
		}
		ttl := s.config.LeaseTTL
		s.config.Nodes, s.config.LeaseSize, s.config.Limit = 3, 0, lease.Limit{Rate: rate.Limit(1000 / ttl.Seconds()), Burst: 60}
		s.start(Faults{LoseReplies: 0.3, Late: 0.3, LateBy: ttl, CutEvery: 2 * ttl, PauseFor: 2 * ttl})
		spec := traffic.Spec{Nodes: 3, Rate: 5 * float64(s.Limit.Rate), Duration: 4 * ttl, Skew: 0.7, Rotate: ttl / 2, Seed: s.Seed}
		for a := range spec.Arrivals() {
			s.Offer(a)
		}
		return s.verdict()
	})
}

func TestNeverOverWithEveryFeature(t *testing.T) {
	forEachSeed(t, func(s *scenario) error {
		s.config.WarmUp = pick(s.dice, 0, 0, s.config.LeaseTTL)
		s.start(pick(s.dice, Faults{}, s.anyFaults()))
		feature := pick(s.dice, s.wait, s.wait, s.allowAll, s.settle, s.changeLimit)
		share := pick(s.dice, 0.02, 0.2, 0.6)
		s.drive(func(a traffic.Arrival) {
			s.runUntil(a.At)
			if s.dice.Float64() < share && s.now >= s.nodes[a.Node].pausedUntil {
				feature(a)
			} else {
				s.Offer(a)
			}
		})
		return s.verdict()
	})
}

// On a sound network a quota is spent to the last token, whatever was leased,
// evicted, claimed and given back on the way, and then nothing is left on a node.
func TestAQuotaIsExact(t *testing.T) {
	forEachSeed(t, func(s *scenario) error {
		s.config.Limit.Rate = 0
		s.start(Faults{RestartEvery: pick(s.dice, 0, s.config.LeaseTTL)})
		s.drive(pick(s.dice, s.Offer, s.Offer, s.allowAll))
		s.runUntil(s.now + 5*s.LeaseTTL)
		left := 0.0
		for key := range s.keys {
			b, err := s.store.Inspect(context.Background(), limiterName, traffic.Key(key))
			if err != nil || len(b.Leases) > 0 {
				return fmt.Errorf("an idle key is %+v, with error %w", b, err)
			}
			if left += b.Level; !b.Stored {
				left += float64(s.Limit.Burst)
			}
		}
		for _, n := range s.nodes {
			if keys := n.cache.Stats().Keys; keys > 0 {
				return fmt.Errorf("an idle node still has %d keys", keys)
			}
		}
		if lost := float64(s.keys*s.Limit.Burst) - float64(s.Finish().Tokens) - left; lost > 1e-6 || lost < -1e-6 {
			return fmt.Errorf("%v tokens were lost", lost)
		}
		return nil
	})
}

func (s *scenario) call(a traffic.Arrival, kind localcache.Kind, then func(*request)) *request {
	r := s.newRequest(a, kind)
	r.then = then
	return r
}

// wait is WaitN, at times for a large part of the burst, with a deadline at which its caller leaves.
func (s *scenario) wait(a traffic.Arrival) {
	if s.dice.IntN(10) == 0 {
		a.N = 1 + s.dice.IntN(s.Limit.Burst)
	}
	n, patience := s.nodes[a.Node], pick(s.dice, s.LeaseTTL/10, s.LeaseTTL, 2*s.LeaseTTL)
	r := s.call(a, localcache.Wait, nil)
	r.Deadline = pick(s.dice, n.now()+patience, localcache.Never)
	if !r.start(n) {
		n.awake(s.now+patience, func() {
			if r.Cancel() {
				s.pending--
			}
		})
	}
}

// allowAll claims two checks, and after a while spends both or neither.
func (s *scenario) allowAll(a traffic.Arrival) {
	s.runUntil(a.At)
	n := s.nodes[a.Node]
	var claims []*request
	admitted := s.dice.IntN(3) > 0 // a third check, elsewhere
	hold := pick(s.dice, 0, s.RoundTrip, s.timeout)
	answered := func(r *request) {
		admitted = admitted && r.Verdict.Admitted
		if claims = append(claims, r); len(claims) < 2 {
			return
		}
		if s.Faults == (Faults{}) || s.Faults.PauseEvery > 0 {
			n.awake(s.now+hold, func() { s.resolve(claims, admitted) })
		} else {
			s.resolve(claims, admitted)
		}
	}
	s.call(a, localcache.Claim, answered).start(n)
	s.call(s.arrival(a.At, a.Node), localcache.Claim, answered).start(n)
}

func (s *scenario) resolve(claims []*request, spent bool) {
	for _, r := range claims {
		if r.Verdict.Admitted {
			r.Resolve(spent)
			s.decided(r.arrival, spent)
		}
	}
}

func (s *scenario) settle(a traffic.Arrival) {
	kind := localcache.Charge
	if s.Seed%2 == 0 && s.Faults.Repeat == 0 { // a store sends a refund only once
		kind, s.slack = localcache.Refund, s.slack+float64(a.N)
	}
	s.call(a, kind, func(*request) {}).start(s.nodes[a.Node])
}

// changeLimit moves among limits that are no larger than the one judged.
func (s *scenario) changeLimit(a traffic.Arrival) {
	if s.dice.IntN(4) > 0 {
		return
	}
	scale := pick(s.dice, 1, 1, 0.5, 0.1, 0)
	limit := lease.Limit{Rate: s.Limit.Rate * rate.Limit(scale), Burst: int(float64(s.Limit.Burst) * scale)}
	op := pick(s.dice, "", "", lease.OpOverride, lease.OpClear, lease.OpPause)
	if n := s.nodes[a.Node]; op == "" {
		n.limit = protocol.Limit{Rate: float64(limit.Rate), Burst: limit.Burst}
		n.cache.Reconsider()
	} else if err := s.store.Apply(context.Background(), limiterName, a.Key, lease.Change{Op: op, Limit: limit, For: s.upTo(s.LeaseTTL)}); err != nil {
		panic(err)
	}
}

func TestARunDependsOnlyOnItsSeed(t *testing.T) {
	run := func(seed uint64) Result {
		s := newScenario(7)
		s.config.Seed, s.config.Limit = seed, lease.PerSecond(200)
		s.start(Faults{LoseReplies: 0.2, Late: 0.3, LateBy: time.Second, CrashEvery: time.Second})
		s.drive(s.Offer)
		return s.Finish()
	}
	first := run(1)
	require.Positive(t, first.Admitted)
	assert.Equal(t, first, run(1))
	assert.NotEqual(t, first, run(2))
}
