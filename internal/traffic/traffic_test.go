package traffic_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

func countBy[K comparable](s traffic.Spec, class func(traffic.Arrival) K) map[K]int {
	counts := map[K]int{}
	for a := range s.Arrivals() {
		counts[class(a)]++
	}
	return counts
}

// assertCounts allows each Poisson count four standard deviations.
func assertCounts[K comparable](t *testing.T, want map[K]float64, got map[K]int) {
	t.Helper()
	assert.Len(t, got, len(want))
	for class, mean := range want {
		assert.InDelta(t, mean, got[class], 4*math.Sqrt(mean), "class %v", class)
	}
}

func second(a traffic.Arrival) int { return int(a.At / time.Second) }

func TestTheSeedFixesTheStream(t *testing.T) {
	spec := traffic.Spec{Nodes: 4, Rate: 1000, Duration: time.Second, Seed: 1, Keys: 9, Zipf: 1, MaxCost: 5}
	arrivals := spec.Arrivals()
	first := slices.Collect(arrivals)
	assert.Equal(t, first, slices.Collect(arrivals))
	spec.Seed++
	assert.NotEqual(t, first, slices.Collect(spec.Arrivals()))
}

func TestGapsAreExponential(t *testing.T) {
	var last time.Duration
	got := countBy(traffic.Spec{Rate: 1000, Duration: 20 * time.Second}, func(a traffic.Arrival) bool {
		gap := a.At - last
		last = a.At
		assert.GreaterOrEqual(t, gap, time.Duration(0))
		return gap > time.Millisecond
	})
	assertCounts(t, map[bool]float64{true: 20_000 / math.E, false: 20_000 - 20_000/math.E}, got)
}

func TestNoRateIsNoTraffic(t *testing.T) {
	for _, rate := range []float64{0, -1, math.NaN()} {
		assert.Empty(t, slices.Collect(traffic.Spec{Rate: rate, Duration: time.Second}.Arrivals()))
	}
}

func TestShapes(t *testing.T) {
	spec := traffic.Spec{Rate: 5000, Duration: 4 * time.Second}
	assertCounts(t, map[int]float64{0: 5000, 1: 5000, 2: 5000, 3: 5000}, countBy(spec, second))

	spec.Shape = traffic.Floods(2*time.Second, time.Second, 0.1, 3)
	assertCounts(t, map[int]float64{0: 500, 1: 15_000, 2: 500, 3: 15_000}, countBy(spec, second))

	spec.Shape = traffic.Wave(4*time.Second, 0.2, 1.8)
	swing := 5000 * 0.8 * 2 / math.Pi // the mean of a quarter wave
	assertCounts(t, map[int]float64{0: 5000 - swing, 1: 5000 + swing, 2: 5000 + swing, 3: 5000 - swing}, countBy(spec, second))
}

func TestNodes(t *testing.T) {
	spec := traffic.Spec{Nodes: 3, Rate: 6000, Duration: 2 * time.Second}
	node := func(a traffic.Arrival) int { return a.Node }
	assertCounts(t, map[int]float64{0: 4000, 1: 4000, 2: 4000}, countBy(spec, node))

	spec.Skew = 0.9
	assertCounts(t, map[int]float64{0: 10_800, 1: 600, 2: 600}, countBy(spec, node))

	spec.Rotate = time.Second
	assertCounts(t, map[int]float64{0: 5700, 1: 5700, 2: 600}, countBy(spec, node))
}

func TestKeys(t *testing.T) {
	spec := traffic.Spec{Rate: 11_000, Duration: time.Second}
	key := func(a traffic.Arrival) string { return a.Key }
	assertCounts(t, map[string]float64{"key-0": 11_000}, countBy(spec, key))

	spec.Keys = 2
	assertCounts(t, map[string]float64{"key-0": 5500, "key-1": 5500}, countBy(spec, key))

	spec.Keys, spec.Zipf = 3, 1
	assertCounts(t, map[string]float64{"key-0": 6000, "key-1": 3000, "key-2": 2000}, countBy(spec, key))
}

func TestCosts(t *testing.T) {
	spec := traffic.Spec{Rate: 3000, Duration: time.Second, MaxCost: 3}
	assert.InDelta(t, 2, spec.MeanCost(), 0)
	assert.InDelta(t, 1, traffic.Spec{}.MeanCost(), 0)
	assertCounts(t, map[int]float64{1: 1000, 2: 1000, 3: 1000}, countBy(spec, func(a traffic.Arrival) int { return a.N }))
}

func TestPacedRequestsAreEvenlySpaced(t *testing.T) {
	var times []time.Duration
	for a := range (traffic.Spec{Paced: true, Rate: 500, Duration: 6 * time.Millisecond}).Arrivals() {
		times = append(times, a.At)
	}
	assert.Equal(t, []time.Duration{time.Millisecond, 3 * time.Millisecond, 5 * time.Millisecond}, times)
}
