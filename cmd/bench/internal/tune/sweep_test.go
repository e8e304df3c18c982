package tune

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

func fleetOf(nodes int, limit lease.Limit) sim.Config {
	return sim.Config{Nodes: nodes, Limit: limit, RoundTrip: time.Millisecond}
}

// sweep runs where the clock stands still, so that a slow machine cuts no run short.
func sweep(t *testing.T, fleet sim.Config, w Workload, settings ...Setting) (outcomes []Outcome) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var err error
		outcomes, err = Sweep(t.Context(), fleet, w, settings, func() {})
		require.NoError(t, err)
	})
	return outcomes
}

func TestSweepShowsTheTrade(t *testing.T) {
	fleet := fleetOf(2, lease.PerSecond(1000))
	w := Described(traffic.Spec{Nodes: 2, Rate: 800}, fleet.Limit)
	outcomes := sweep(t, fleet, w, Setting{}, Setting{LeaseTTL: shortTTL}, Setting{LeaseSize: 30}, PureRedis)
	standard, short, fixed, pure := outcomes[0], outcomes[1], outcomes[2], outcomes[3]

	assert.Equal(t, Outcome{Setting: PureRedis, Calls: 1000, CallsPerSecond: 800, ShareOfIdeal: 1}, pure)
	assert.InDelta(t, 50, fixed.Calls, 17)
	assert.InDelta(t, 0.8*fixed.Calls, fixed.CallsPerSecond, 1e-9)
	assert.InDelta(t, 30, fixed.CrashLoss, 0)
	assert.Less(t, standard.Calls, short.Calls)
	assert.Greater(t, standard.CrashLoss, short.CrashLoss)
	for _, o := range outcomes {
		assert.InDelta(t, 1, o.ShareOfIdeal, 0.005, o.Setting)
		assert.Zero(t, o.Over, o.Setting)
		assert.Zero(t, o.CutAt, o.Setting)
	}
}

func TestAFewKeysStandForMany(t *testing.T) {
	fleet := fleetOf(4, lease.PerSecond(100))
	spec := traffic.Spec{Nodes: 4, Rate: 600, Keys: 250, Zipf: 1.2, Duration: 15 * time.Second}
	whole := sim.Run(fleet, spec.Arrivals())

	w := Described(spec, fleet.Limit)
	assert.InEpsilon(t, 600, w.RequestsPerSecond(), 1e-9)
	assert.InEpsilon(t, float64(whole.Calls)/15, sweep(t, fleet, w, Setting{})[0].CallsPerSecond, 0.15)
}

func TestZipfWeight(t *testing.T) {
	assert.InEpsilon(t, 1.0/2+1.0/3, zipfWeight(2, 3, 1), 1e-12)
	assert.InEpsilon(t, math.Log(4), zipfWeight(1<<20, 1<<22-1, 1), 1e-5)
}

func TestHugeTrafficIsCutShortAndSaysSo(t *testing.T) {
	fleet := fleetOf(2, lease.PerSecond(1e9))
	w := Described(traffic.Spec{Nodes: 2, Rate: 1e8}, fleet.Limit)
	w.effort = 10_000 * decisionEffort
	assert.InDelta(t, 60*time.Microsecond, sweep(t, fleet, w, Setting{})[0].CutAt, float64(50*time.Microsecond))

	// With no time left the effort does not matter.
	w.effort, w.timeLimit = time.Hour, 0
	assert.InDelta(t, 500, sweep(t, fleet, w, Setting{})[0].CutAt, 499)
}

func TestTrafficTooRareToSimulateCountsAsCalls(t *testing.T) {
	fleet := fleetOf(2, lease.PerHour(1))
	o := sweep(t, fleet, Described(traffic.Spec{Nodes: 2, Rate: 1e-15}, fleet.Limit), Setting{})[0]
	assert.InDelta(t, 1000, o.Calls, 1e-9)
	assert.InDelta(t, 1, o.ShareOfIdeal, 0)
}

func TestALongTraceIsSampledByPopularity(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,key\n")
	for i := range 60_000 { // in one minute, as many requests for one key as for all those seen once
		fmt.Fprintf(&log, "%[1]de-3,hot\n%[1]de-3,once-%[1]d\n", i)
	}
	long, err := trace.Read(t.Context(), strings.NewReader(log.String()), trace.Options{Nodes: 2, Speed: 1})
	require.NoError(t, err)
	defer long.Close()

	fleet, simulated := fleetOf(2, lease.PerSecond(2000)), 0
	fleet.OnDecision = func(traffic.Arrival, time.Duration, bool) { simulated++ }
	o := sweep(t, fleet, Logged(long), Setting{})[0]
	assert.Equal(t, 60_000+quota, simulated)
	assert.InDelta(t, 505, o.Calls, 5)
	assert.InDelta(t, 1010, o.CallsPerSecond, 10)
}

func TestSweepStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	fleet := fleetOf(1, lease.PerSecond(1))
	_, err := Sweep(ctx, fleet, Described(traffic.Spec{Rate: 1}, fleet.Limit), []Setting{{}}, func() {})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestSettings(t *testing.T) {
	for _, c := range []struct {
		burst      int
		cost, loss float64
		want       []int
	}{
		{burst: 1, cost: 1},
		{burst: 8, cost: 1, want: []int{4}},
		{burst: 1000, cost: 1, want: []int{10, 30, 100, 300}},
		{burst: 1000, cost: 1, loss: 55.5, want: []int{10, 30, 55, 100, 300}},
		{burst: 1000, cost: 1, loss: 100, want: []int{10, 30, 100, 300}},
		{burst: 1e6, cost: 1, want: []int{10, 300, 10_000, 300_000}},
		{burst: 200_000, cost: 1587, want: []int{20_000, 60_000}},
	} {
		settings := Settings(fleetOf(8, lease.PerSecond(c.burst)), c.cost, Budget{CrashLoss: c.loss})
		want := []Setting{{}, {LeaseTTL: shortTTL}, {LeaseTTL: LongTTL}, PureRedis}
		for _, size := range c.want {
			want = append(want, Setting{LeaseSize: size}, Setting{LeaseSize: size, LeaseTTL: LongTTL})
		}
		assert.Equal(t, want, settings, "%+v", c)
	}
}

func TestOptions(t *testing.T) {
	assert.Empty(t, Setting{}.Options())
	assert.Equal(t, []string{"lease.WithLeaseTTL(250*time.Millisecond)"}, Setting{LeaseTTL: shortTTL}.Options())
	assert.Equal(t, []string{"lease.WithLeaseSize(30)", "lease.WithLeaseTTL(5*time.Second)"}, Setting{LeaseSize: 30, LeaseTTL: LongTTL}.Options())
}
