package targets

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/traffic"
)

func named(t *testing.T, suffix string) Row {
	t.Helper()
	i := slices.IndexFunc(All(), func(r Row) bool { return strings.HasSuffix(r.Name(), suffix) })
	require.GreaterOrEqual(t, i, 0, suffix)
	return All()[i]
}

// These rows are one or two of each kind, chosen because they simulate quickly.
func TestTheQuickRowsMeetTheirTargets(t *testing.T) {
	for _, suffix := range []string{
		"burst 1000, 1ms, 0.8x, even",
		"burst 1000, 1ms, 2x, even",
		"2x, the hot node changes every 1s",
		"0.8x, costs 1 to 10",
		"floods: 5x for 1s in 4s, else 0.05x",
		"floods: 10x for 200ms in 1.5s, else 0.1x",
		"wave: 0.5x to 1.3x in 3s",

		"4 nodes, 100/m, 1ms, a first burst of 100 calls, 2ms apart",
		"a first burst of 256 calls, 500µs apart",
		"a first burst of 880 calls, 100µs apart",
		"just inside the promise: 537 calls in 5m0s",
		"just inside the promise: 8999 calls in 30s",
		"5000/h, 1ms, 200x for 1m0s",
		"nodes, 100, 1ms, twice the quota, 2ms apart",
		"nodes, 10000, 1ms, twice the quota, 200µs apart",

		"500/s burst 1, 1ms, 4 waiting on each node, cost 1",
		"30000/s burst 600, 1ms, 4 waiting on each node, cost 1",
		"30000/s burst 600, 1ms, 1 waiting on each node, cost 1",
		"250 waiting on each node, cost 50",
		"50 waiting on each node, cost 1",
		"2 waiting on each node, cost 60",
		"20/m burst 1, 1ms, 1 waiting on each node, cost 1",
		"100/s burst 36, 1ms, 4 waiting on each node, cost 1",
	} {
		r := named(t, suffix)
		t.Run(r.Name(), func(t *testing.T) {
			t.Parallel()
			got, err := r.Run(t.Context(), 12*time.Second, 1)
			require.NoError(t, err)
			assert.Empty(t, got.Missed(), "%.2f%% of ideal, %.2f calls per 1,000, fairness %.2f, %d early refusals, %g over",
				100*got.ShareOfIdeal, got.Calls, got.Fairness, got.EarlyRefusals, got.Over)
			assert.Positive(t, got.Calls)
			assert.LessOrEqual(t, got.ShareOfIdeal, 1.001)
			assert.LessOrEqual(t, got.Fairness, 1.0)
		})
	}
}

func TestEachRowCanBeChosenByName(t *testing.T) {
	seen := map[string]bool{}
	for _, r := range All() {
		require.False(t, seen[r.Name()], r.Name())
		require.NoError(t, r.Limit.Validate())
		seen[r.Name()] = true
	}
}

func TestRowsOfferWhatTheirNamesSay(t *testing.T) {
	for suffix, requestsPerSecond := range map[string]float64{
		"burst 1000, 1ms, 10x, even":  100_000,
		"50,000 requests/s, Zipf 1.1": 50_000,
		"200 tenants, each at 0.5x":   200 * 250,
		"4,000 requests/s, Zipf 0.9":  4000,
		"users, 1,000 requests/s":     1000,
		"2x, costs 1 to 10":           20_000 / 5.5,
		"880 calls, 5ms apart":        200,
		"6000/m, 1ms, 3x for 2m0s":    300,
	} {
		assert.InEpsilon(t, requestsPerSecond, named(t, suffix).traffic(time.Second, 1).Rate, 1e-9, suffix)
	}
}

// A row that left the promise would pass without showing anything, and one far
// inside it would be too easy.
func TestRowsInsideThePromiseEndAtItsEdge(t *testing.T) {
	rows := 0
	for _, r := range slowRows() {
		if !strings.Contains(r.Traffic, "first burst") && !strings.Contains(r.Traffic, "inside") {
			continue
		}
		rows++
		judge := oracle.NewJudge(float64(r.Limit.Rate), float64(r.Limit.Burst), 0)
		spec := r.traffic(0, 1)
		for a := range spec.Arrivals() {
			judge.Offer(a)
			judge.Refuse(a)
		}
		covered := judge.Score()
		assert.Equal(t, covered.Requests, covered.EarlyRefusals, r.Name())

		oneMore := traffic.Arrival{At: spec.Duration, Key: traffic.Key(0), N: 3 + r.Limit.Burst/10}
		judge.Offer(oneMore)
		judge.Refuse(oneMore)
		assert.Equal(t, covered.EarlyRefusals, judge.Score().EarlyRefusals, r.Name())
	}
	assert.Positive(t, rows)
}

func TestRunStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := All()[0].Run(ctx, time.Second, 1)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestMissed(t *testing.T) {
	r := Row{Nodes: 2, Target: Target{ShareOfIdeal: 0.99, Calls: 2, SpareCalls: 3, Fairness: 0.8}}
	assert.Empty(t, Result{Row: r, Requests: 1000, ShareOfIdeal: 0.99, Calls: 8, Fairness: 0.8}.Missed())
	assert.Equal(t, []string{"share", "calls", "fairness", "early", "over"},
		Result{Row: r, Requests: 1000, ShareOfIdeal: 0.989, Calls: 8.1, Fairness: 0.79, EarlyRefusals: 1, Over: 0.5}.Missed())
}

func TestAStandingRowIsJudgedOnItsSteadyCalls(t *testing.T) {
	r := row("users", 0.01).fleet(2, 10, 20, ms).keys(5000, 0).want(0.999, 40).standing()
	got, err := r.Run(t.Context(), 7*time.Second, 1)
	require.NoError(t, err)
	assert.InDelta(t, 32, got.SteadyCalls, 3, "16 heartbeats for each 500 requests")
	assert.InDelta(t, 120, got.Calls, 60, "the first half second or so goes to Redis")
	assert.InDelta(t, 7.5, got.CrashLoss, 2.5, "a node's share of 10 tokens")
	assert.Empty(t, got.Missed())
}
