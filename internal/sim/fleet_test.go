package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

func eightNodes() Config {
	return Config{Nodes: 8, Limit: lease.PerSecond(10_000).WithBurst(1000), RoundTrip: time.Millisecond}
}

func load(multiple float64, d time.Duration) traffic.Spec {
	return traffic.Spec{Nodes: 8, Rate: multiple * 10_000, Duration: d, Seed: 3}
}

// assertAccurate bounds the admissions from both sides, and the calls per 1,000 decisions.
func assertAccurate(t *testing.T, r Result, share, calls float64) {
	t.Helper()
	assert.Zero(t, r.Over)
	assert.GreaterOrEqual(t, r.ShareOfIdeal(), share)
	assert.LessOrEqual(t, 1000*float64(r.Calls)/float64(r.Requests), calls)
	t.Logf("%.2f%% of ideal, %.2f calls per 1,000", 100*r.ShareOfIdeal(), 1000*float64(r.Calls)/float64(r.Requests))
}

func TestLostRepliesCostLittle(t *testing.T) {
	for _, multiple := range []float64{0.8, 2} {
		config := eightNodes()
		config.Faults.LoseReplies = 0.15
		assertAccurate(t, Run(config, load(multiple, 20*time.Second).Arrivals()), 0.95, 5)
	}
}

func TestARollingRestartKeepsTheRate(t *testing.T) {
	for _, multiple := range []float64{0.8, 2} {
		f := New(eightNodes())
		for i := range 8 {
			f.at(time.Duration(i+1)*time.Second, func() { f.restart(i) })
		}
		for a := range load(multiple, 10*time.Second).Arrivals() {
			f.Offer(a)
		}
		assertAccurate(t, f.Finish(), 0.98, 5)
	}
}

func TestAFleetThatDoublesAndHalvesKeepsTheRate(t *testing.T) {
	for _, multiple := range []float64{0.8, 2} {
		f := New(eightNodes())
		for i := 4; i < 8; i++ {
			f.at(6*time.Second, func() { f.restart(i) })
		}
		for a := range load(multiple, 9*time.Second).Arrivals() {
			if a.At < 3*time.Second || a.At >= 6*time.Second {
				a.Node %= 4
			}
			f.Offer(a)
		}
		assertAccurate(t, f.Finish(), 0.98, 5)
	}
}

// admittedFractions runs traffic whose nodes are chosen by assign, and returns
// what each node admitted of its requests from a given time on.
func admittedFractions(config Config, spec traffic.Spec, from time.Duration, assign func(i int, at time.Duration) int) []float64 {
	asked, admitted := make([]float64, config.Nodes), make([]float64, config.Nodes)
	config.OnDecision = func(a traffic.Arrival, _ time.Duration, ok bool) {
		if a.At >= from {
			if asked[a.Node]++; ok {
				admitted[a.Node]++
			}
		}
	}
	f, i := New(config), 0
	for a := range spec.Arrivals() {
		a.Node = assign(i, a.At)
		f.Offer(a)
		i++
	}
	f.Finish()
	for node := range admitted {
		admitted[node] /= asked[node]
	}
	return admitted
}

func TestABusyNodeIsNotHeldToAnEqualPart(t *testing.T) {
	config := Config{Nodes: 3, Limit: lease.PerSecond(1000), RoundTrip: time.Millisecond}
	fractions := admittedFractions(config, traffic.Spec{Rate: 900, Duration: 20 * time.Second}, 0, func(i int, _ time.Duration) int {
		return max(0, i%18-15) // 800, 50 and 50 a second
	})
	assert.InDeltaSlice(t, []float64{1, 1, 1}, fractions, 0.002)
}

func TestLightAndHeavyNodesAdmitTheSameFraction(t *testing.T) {
	// What no lease covers goes to whoever asks, which favours the light node.
	for _, row := range []struct {
		limit lease.Limit
		every int
		most  float64
	}{
		{lease.PerSecond(10_000), 10, 0.55},
		{lease.PerSecond(1000), 50, 0.6},
		{lease.PerSecond(1000).WithBurst(100), 50, 0.7},
		{lease.PerSecond(100), 200, 1}, // a node too quiet to lease must not starve
	} {
		config := Config{Nodes: 2, Limit: row.limit, RoundTrip: time.Millisecond}
		spec := traffic.Spec{Rate: 2 * float64(row.limit.Rate), Duration: 30 * time.Second}
		fractions := admittedFractions(config, spec, 5*time.Second, func(i int, _ time.Duration) int { return min(1, i%row.every) })
		light, heavy := fractions[0], fractions[1]
		assert.InDelta(t, 0.5, heavy, 0.015, row.limit)
		assert.True(t, 0.48 <= light && light <= row.most, "%v: the light node admits %v", row.limit, light)
	}
}

func TestANewNodeHasItsShareWithinThreeTTLs(t *testing.T) {
	config := Config{Nodes: 2, Limit: lease.PerSecond(600), RoundTrip: time.Millisecond}
	fractions := admittedFractions(config, traffic.Spec{Rate: 6000, Duration: 9 * time.Second}, 8*time.Second, func(i int, at time.Duration) int {
		if at < 5*time.Second {
			return 0
		}
		return i % 2
	})
	assert.InDeltaSlice(t, []float64{0.1, 0.1}, fractions, 0.01) // 300 of 3,000 a second each
}

func TestSparseTrafficCostsNoMoreThanPureRedis(t *testing.T) {
	for _, perKey := range []float64{0.5, 4, 12, 30, 100} {
		for _, limit := range []lease.Limit{lease.PerSecond(10).WithBurst(20), lease.PerSecond(500)} {
			spec := traffic.Spec{Nodes: 8, Keys: 5, Rate: 5 * perKey, Duration: 10 * time.Second}
			r := Run(Config{Nodes: 8, Limit: limit, RoundTrip: time.Millisecond}, spec.Arrivals())
			// Each node may try one lease that does not pay.
			assertAccurate(t, r, 0.97, 1000*float64(r.Requests+8)/float64(r.Requests))
		}
	}
}

// Each visitor makes just enough calls to look hot, and leaves.
func TestLeasesThatNeverPayAreGivenUp(t *testing.T) {
	f := New(Config{Nodes: 1, Limit: lease.PerSecond(1000), RoundTrip: time.Millisecond})
	for visitor := range 200 {
		for call := range 4 {
			f.Offer(traffic.Arrival{At: time.Duration(visitor)*time.Second + time.Duration(call)*2*time.Millisecond, Key: traffic.Key(visitor), N: 1})
		}
	}
	assert.InDelta(t, 803, f.Finish().Calls, 2, "800 decisions, and one lease that is reviewed and given back")
}

func TestACrashLosesNoMoreThanItsBound(t *testing.T) {
	for _, size := range []int{0, 10, 100} {
		config := Config{Nodes: 2, Limit: lease.PerSecond(1000), RoundTrip: time.Millisecond, LeaseSize: size}
		run := func(end func(*Fleet, int)) (admitted int64, bound float64) {
			f := New(config)
			f.at(3*time.Second, func() {
				bound = f.nodes[0].cache.Stats().CrashLoss
				end(f, 0)
			})
			for a := range (traffic.Spec{Nodes: 2, Rate: 3000, Duration: 6 * time.Second}).Arrivals() {
				f.Offer(a)
			}
			return f.Finish().Admitted, bound
		}
		clean, _ := run((*Fleet).restart)
		crashed, bound := run((*Fleet).crash)
		// Either run may end with up to a quarter of a second's tokens still in the store.
		assert.LessOrEqual(t, float64(clean-crashed), bound+250)
		if size > 0 {
			assert.EqualValues(t, size, bound)
		} else {
			assert.Positive(t, clean-crashed)
		}
	}
}
