package lease_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// reportInbox is a wrapped store that keeps the reports that pass through it.
type reportInbox struct {
	lease.Store
	mu      sync.Mutex
	trouble func(context.Context) error
	calls   int
	status  reports.Status
	steps   map[int64]reports.Step
}

func newReportInbox() *reportInbox {
	return &reportInbox{Store: leasetest.NewStore(), steps: map[int64]reports.Step{}}
}

func (in *reportInbox) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	r := exchanges[0].Request.NodeReport
	if r == nil {
		in.Store.Sync(ctx, exchanges)
		return
	}
	in.mu.Lock()
	trouble := in.trouble
	in.mu.Unlock()
	if trouble != nil {
		exchanges[0].Err = trouble(ctx)
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	var step reports.Step
	in.status = reports.Status{}
	exchanges[0].Err = errors.Join(json.Unmarshal(r.Status, &in.status), json.Unmarshal(r.Step, &step))
	in.steps[r.StepNumber] = step
	in.calls++
}

func (in *reportInbox) total() (sum reports.Counts) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, step := range in.steps {
		for _, limiter := range step.Limiters {
			sum.Add(limiter.Counts, 1)
		}
	}
	return sum
}

func (in *reportInbox) latest() (status reports.Status, calls int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.status, in.calls
}

func reportingLimiter(t testing.TB, store lease.Store, name string, limit lease.Limit, options ...lease.Option) *lease.Limiter {
	lim, err := lease.New(store, name, limit, append(options, lease.WithReports(), lease.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

func TestReportsCountEveryDecisionAndFindTheTopKeys(t *testing.T) {
	for name, c := range map[string]struct {
		limit   lease.Limit
		options []lease.Option
	}{
		"leases":   {lease.PerSecond(100), nil},
		"cold":     {lease.PerSecond(100), []lease.Option{lease.WithLeaseSize(1)}},
		"standing": {lease.PerSecond(100), []lease.Option{lease.WithStandingLease()}},
		"shadow":   {lease.PerSecond(100), []lease.Option{lease.WithShadow()}},
		"slow":     {lease.PerHour(2000), nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				inbox := newReportInbox()
				lim := reportingLimiter(t, inbox, "api", c.limit, c.options...)
				for i := range 600 { // 50 a second of one key, 300 of another, and 50 new keys
					for _, key := range []string{"steady\xff", fmt.Sprint("once", i), "flood", "flood", "flood", "flood", "flood", "flood"} {
						_, err := lim.Allow(t.Context(), key)
						require.NoError(t, err)
					}
					time.Sleep(20 * time.Millisecond)
				}
				status, _ := inbox.latest()
				rates := map[reports.Text]reports.KeyRate{}
				for _, r := range status.Limiters[0].Keys {
					rates[r.Key] = r
				}
				assert.LessOrEqual(t, len(rates), 40)
				assert.InDelta(t, 50, rates["steady\xff"].Admitted, 15)
				assert.Zero(t, rates["steady\xff"].Refused)
				assert.InDelta(t, 300, rates["flood"].Admitted+rates["flood"].Refused, 45)
				assert.InDelta(t, 195, rates["flood"].Refused, 50)

				require.NoError(t, lim.Close())
				stats, total := lim.Stats(), inbox.total()
				assert.EqualValues(t, 4800, total.Decisions())
				assert.EqualValues(t, stats.Refused+stats.Shadowed, total.Refused)
				assert.EqualValues(t, stats.Syncs, total.Syncs)
			})
		})
	}
}

func TestReportsSampleTheKeysThatSharesAdmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := newReportInbox()
		lim := reportingLimiter(t, inbox, "api", lease.PerSecond(1_000_000), lease.WithStandingLease())
		for i := range 2000 { // 1,000 new keys a second, so that the node takes a share
			_, _ = lim.Allow(t.Context(), fmt.Sprint("once", i))
			time.Sleep(time.Millisecond)
		}
		early := lim.Stats().Standing.Admitted
		for range 30_000 {
			_, _ = lim.Allow(t.Context(), "busy")
			time.Sleep(time.Millisecond)
		}
		require.EqualValues(t, 30_000, lim.Stats().Standing.Admitted-early)
		status, _ := inbox.latest()
		assert.EqualValues(t, "busy", status.Limiters[0].Keys[0].Key)
		assert.InDelta(t, 1000, status.Limiters[0].Keys[0].Admitted, 100)
	})
}

func TestAThousandLimitersMakeOneReportASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := newReportInbox()
		for i := range 1000 {
			lim := reportingLimiter(t, inbox, fmt.Sprint("rule", i), lease.Unlimited)
			for key := range 5 {
				_, _ = lim.Allow(t.Context(), fmt.Sprint(key))
			}
		}
		time.Sleep(3500 * time.Millisecond)
		status, calls := inbox.latest()
		assert.Equal(t, 3, calls)
		require.Len(t, status.Limiters, 1000)
		assert.Len(t, status.Limiters[0].Keys, 1)
	})
}

func TestALimiterWithoutTheOptionMakesNoReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := newReportInbox()
		lim, err := lease.New(inbox, "api", lease.PerSecond(10))
		require.NoError(t, err)
		_, _ = lim.Allow(t.Context(), "key")
		time.Sleep(time.Minute)
		require.NoError(t, lim.Close())
		_, calls := inbox.latest()
		assert.Zero(t, calls)
	})
}

func TestReportsThatFailAffectNoDecisionAndLoseNoCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := newReportInbox()
		inbox.trouble = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		lim := reportingLimiter(t, inbox, "api", lease.PerSecond(10))
		for i := range 20 {
			start := time.Now()
			d, err := lim.Allow(t.Context(), fmt.Sprint(i))
			require.NoError(t, err)
			require.True(t, d.Allowed)
			require.Zero(t, time.Since(start))
			time.Sleep(time.Second)
		}
		assert.Zero(t, lim.Stats().Outages)

		inbox.mu.Lock()
		inbox.trouble = nil
		inbox.mu.Unlock()
		time.Sleep(4 * time.Second)
		assert.EqualValues(t, 20, inbox.total().Admitted)
	})
}

// BenchmarkReports times the two paths that decide in memory, with and without the option.
func BenchmarkReports(b *testing.B) {
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = fmt.Sprint("user:", i)
	}
	for _, path := range []string{"hot", "standing"} {
		for _, reporting := range []bool{false, true} {
			b.Run(fmt.Sprintf("path=%s/reports=%t", path, reporting), func(b *testing.B) {
				keys, options := keys[:1], []lease.Option{}
				if path == "standing" {
					keys, options = keys[:cap(keys)], append(options, lease.WithStandingLease())
				}
				if reporting {
					options = append(options, lease.WithReports())
				}
				lim, err := lease.New(leasetest.NewStore(), "api", lease.PerSecond(1_000_000_000), options...)
				require.NoError(b, err)
				defer lim.Close()
				ctx, next := context.Background(), 0
				allow := func() {
					_, _ = lim.Allow(ctx, keys[next])
					if next++; next == len(keys) {
						next = 0
					}
				}
				for start := time.Now(); time.Since(start) < 2*time.Second; { // until the leases are out
					allow()
				}
				for b.Loop() {
					allow()
				}
			})
		}
	}
}
