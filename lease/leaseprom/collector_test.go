package leaseprom

import (
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func limiter(t *testing.T, name string) *lease.Limiter {
	t.Helper()
	lim, err := lease.New(leasetest.NewStore(), name, lease.PerHour(2), lease.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

// series gathers the collectors' values, by name and label values.
func series(t *testing.T, collectors ...prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	families, err := registry.Gather()
	require.NoError(t, err)

	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "tokenlease_")
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			values[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			for _, b := range m.GetHistogram().GetBucket() {
				values[name+" "+time.Duration(b.GetUpperBound()*1e9).String()] = float64(b.GetCumulativeCount())
			}
		}
	}
	return values
}

func TestEachStatHasItsSeries(t *testing.T) {
	stats := lease.Stats{
		Allowed: 2, Refused: 3, Shadowed: 4, Failed: 5, Local: 6, Remote: 7, Degraded: 8,
		Syncs: 9, SyncErrors: 10, RoundTrips: 11, TokensLeased: 12, TokensReturned: 13, TokensLapsed: 14,
		Keys: 15, Evictions: 16, Leases: 17, LargestLease: 18, CrashLoss: 19, Outage: true, Outages: 20,
		Standing: lease.StandingStats{Share: 0.25, Keys: 23, RecalledKeys: 24, Admitted: 25, Recalls: 26, Heartbeats: 27},
		Latency:  lease.Histogram{Count: 22, Sum: 1500 * time.Millisecond, Buckets: []lease.HistogramBucket{{UpTo: time.Millisecond, Count: 21}}},
	}
	got := series(t, prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) { scrape{out: ch}.report(stats) }))
	assert.Equal(t, map[string]float64{
		"standing_share": 0.25, "standing_keys": 23, "standing_recalled_keys": 24,
		"standing_admitted_total": 25, "standing_recalls_total": 26, "standing_heartbeats_total": 27,
		"decisions_total allowed": 2, "decisions_total refused": 3, "decisions_total shadowed": 4, "decisions_total failed": 5,
		"decision_paths_total local": 6, "decision_paths_total remote": 7, "degraded_decisions_total": 8,
		"syncs_total": 9, "sync_errors_total": 10, "round_trips_total": 11,
		"tokens_leased_total": 12, "tokens_returned_total": 13, "tokens_lapsed_total": 14,
		"keys": 15, "evictions_total": 16, "leases": 17, "largest_lease_tokens": 18, "crash_loss_tokens": 19,
		"outage": 1, "outages_total": 20, "round_trip_duration_seconds": 1.5, "round_trip_duration_seconds 1ms": 21,
	}, got)
}

func TestSeriesAreByLimiterAndNeverByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := limiter(t, "a"), limiter(t, "b")
		collectors := []prometheus.Collector{NewCollector(a), NewCollector(b)}
		before := series(t, collectors...)
		for _, key := range []string{"alice", "alice", "alice", "bob"} {
			_, err := a.Allow(t.Context(), key)
			require.NoError(t, err)
		}

		after := series(t, collectors...)
		assert.Len(t, after, len(before))
		assert.InDelta(t, 3, after["decisions_total a allowed"], 0)
		assert.InDelta(t, 1, after["decisions_total a refused"], 0)
		assert.InDelta(t, 2, after["keys a"], 0)
		assert.Zero(t, after["decisions_total b allowed"])
		assert.Zero(t, after["outage a"])
	})
}

func TestOneNameRegistersOnce(t *testing.T) {
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(NewCollector(limiter(t, "a"))))
	assert.ErrorAs(t, registry.Register(NewCollector(limiter(t, "a"))), &prometheus.AlreadyRegisteredError{})
}

func TestPromlint(t *testing.T) {
	problems, err := testutil.CollectAndLint(NewCollector(limiter(t, "a")))
	require.NoError(t, err)
	assert.Empty(t, problems)
}

// An alert on a misspelt metric never fires, and nothing else would tell.
func TestDocsNameExactlyTheMetrics(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	documented := map[string]bool{}
	for _, match := range regexp.MustCompile(`tokenlease_(\w+)`).FindAllStringSubmatch(string(page), -1) {
		documented[strings.TrimSuffix(match[1], "_bucket")] = true
	}
	exported := map[string]bool{}
	for name := range series(t, NewCollector(limiter(t, "a"))) {
		exported[strings.Fields(name)[0]] = true
	}
	assert.Equal(t, exported, documented)
}
