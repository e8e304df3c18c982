package lease_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestARefusedCallIsAdmittedAtItsRetryAfterAndNoSooner(t *testing.T) {
	for _, limit := range []lease.Limit{lease.PerMinute(7), lease.PerSecond(3), lease.PerSecond(300)} {
		inWorld(t, func(w *world) {
			l := w.node(limit)
			for range 20 {
				d := w.allow(l, key)
				for ; d.Allowed; d = w.allow(l, key) {
					assert.Zero(w, d.RetryAfter)
				}
				between(w, time.Microsecond, d.RetryAfter, time.Duration(1.02e9/limit.Rate))
				time.Sleep(d.RetryAfter / 2)
				if d.RetryAfter > 2*roundTrip { // or the call could take until the token is there
					assert.False(w, w.allow(l, key).Allowed)
				}
				time.Sleep(d.RetryAfter - d.RetryAfter/2)
				assert.True(w, w.allow(l, key).Allowed)
			}
		})
	}
}

func TestARefusalSaysNothingOfASmallerCall(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10))
		for _, call := range []struct {
			n, syncs int
			allowed  bool
		}{{7, 1, true}, {5, 2, false}, {3, 3, true}} {
			d, err := l.AllowN(w.Context(), key, call.n)
			require.NoError(w, err)
			assert.Equal(w, call.allowed, d.Allowed)
			assert.EqualValues(w, call.syncs, l.Stats().Syncs)
		}
	})
}

func TestACallTooLargeForThePoolIsDecidedByTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(1000))
		w.take(l, key, 10)
		require.Equal(w, 1, l.Stats().Leases)
		d, err := l.AllowN(w.Context(), key, 990)
		require.NoError(w, err)
		assert.True(w, d.Allowed)
		assert.Zero(w, w.take(l, key, 1))
	})
}

func TestALeaseServesUntilItsExpiryAndNoLonger(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(1000), lease.WithStoreTimeout(time.Minute))
		require.Equal(w, 4, w.take(l, key, 4))
		expiry := w.elapsed() - roundTrip + ttl
		time.Sleep(ttl / 2)
		w.take(l, key, 1) // or the key would look idle, and give its lease back
		w.setAway(errFrozen)
		time.Sleep(expiry - w.elapsed() - time.Nanosecond)
		assert.Equal(w, 2, w.take(l, key, 2))
		time.Sleep(time.Nanosecond)
		_, err := l.Allow(w.Context(), key)
		assert.ErrorIs(w, err, lease.ErrUnavailable)
	})
}

func TestNoCallWaitsOnceAnOutageIsKnown(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10))
		w.setAway(errFrozen)
		var wg sync.WaitGroup
		for i := range 5 {
			wg.Go(func() {
				_, err := l.Allow(w.Context(), strconv.Itoa(i))
				assert.ErrorIs(w, err, lease.ErrUnavailable)
			})
			time.Sleep(50 * ms)
		}
		wg.Wait()
		assert.Equal(w, 350*ms, w.elapsed(), "the third timeout ends the calls after it too")
		assert.True(w, l.Stats().Outage)
	})
}

func TestCloseReportsALeaseThatLapsesWhileItWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(1000), lease.WithLeaseSize(10))
		w.take(l, key, 4)
		time.Sleep(500 * ms)
		w.take(l, key, 1)
		w.setAway(errFrozen)
		time.Sleep(400 * ms)
		assert.ErrorIs(w, l.Close(), lease.ErrUnavailable)
	})
}

func TestAnUnreadableBucketIsLoggedOnceAMinute(t *testing.T) {
	inWorld(t, func(w *world) {
		var log bytes.Buffer
		l := w.node(lease.PerHour(1), lease.WithOutagePolicy(lease.FailOpen), lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		w.setAway(lease.ErrBadBucket)
		for range 9 {
			assert.Equal(w, lease.OutageOpen, w.allow(l, key).Reason)
			time.Sleep(10 * time.Second)
		}
		assert.Equal(w, [2]int{2, 2}, [2]int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "bucket is unreadable")})
	})
}

func TestAHotKeyDecidesWithoutAllocating(t *testing.T) {
	inWorld(t, func(w *world) {
		admits, refuses, ctx := w.named("a", lease.PerHour(1e9)), w.named("r", lease.PerHour(10)), w.Context()
		w.take(admits, key, 100_000)
		w.take(refuses, key, 100)
		time.Sleep(5 * ms)
		var admitted int
		assert.Zero(w, testing.AllocsPerRun(1000, func() {
			for _, l := range []*lease.Limiter{admits, refuses} {
				if d, _ := l.Allow(ctx, key); d.Allowed {
					admitted++
				}
			}
			if d, _ := lease.AllowAll(ctx, lease.Check{Limiter: admits, Key: key}, lease.Check{Limiter: refuses, Key: key}); d.Allowed {
				admitted++
			}
		}))
		assert.Equal(w, 1001, admitted)
	})
}

// The callers really run in parallel here, so they race with each renewal of the loan.
func TestParallelCallersSpendAQuotaExactly(t *testing.T) {
	const quota = 2_000_000
	inWorld(t, func(w *world) {
		l, gate, ctx := w.node(lease.Limit{Burst: quota}), w.named("gate", lease.Limit{Burst: 5000}), w.Context()
		var spent, calls atomic.Int64
		work := func(n int) func() {
			return func() {
				for i := range 50_000 {
					d, err := l.AllowN(ctx, key, n)
					assert.NoError(w, err)
					if d.Allowed {
						spent.Add(int64(n))
						calls.Add(1)
					}
					if d.Allowed && i%10 == 0 {
						assert.NoError(w, errors.Join(l.Charge(ctx, key, 3), l.Refund(ctx, key, 1)))
						spent.Add(2)
					}
					if i%10 == 5 && w.allowAll(lease.Check{Limiter: l, Key: key}, lease.Check{Limiter: gate}).Allowed {
						spent.Add(1)
						calls.Add(1)
					}
				}
			}
		}
		together(work(1), work(1), work(1), work(2), work(7))
		assert.EqualValues(w, calls.Load(), l.Stats().Allowed)
		assert.EqualValues(w, 5000, gate.Stats().Allowed)
		require.NoError(w, l.Close())
		b, err := gate.Inspect(ctx, "")
		require.NoError(w, err)
		assert.Zero(w, b.Level)
		b, err = w.node(lease.Blocked).Inspect(ctx, key)
		require.NoError(w, err)
		assert.InDelta(w, quota-spent.Load(), b.Level, 1e-3)
	})
}

func TestOneOffKeysLeaveTheHeapFlatAndTheHotKeyAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerSecond(10_000), lease.WithMaxKeys(1000))
		w.offer(l, 1000, 100*ms)
		heap := func() uint64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return m.HeapAlloc
		}
		var early uint64
		for round := range 1000 {
			var wg sync.WaitGroup
			for i := range 100 {
				wg.Go(func() { w.allow(l, strconv.Itoa(100*round+i)) })
			}
			before := w.elapsed()
			require.True(w, w.allow(l, key).Allowed)
			require.Equal(w, before, w.elapsed(), "the hot key waited")
			if wg.Wait(); round == 100 {
				early = heap()
			}
		}
		s := l.Stats()
		assert.Equal(w, [2]int{1000, 1}, [2]int{s.Keys, s.Leases})
		assert.Less(w, heap(), early+2<<20)
		assert.Less(w, s.RoundTrips, s.Syncs/10, "concurrent syncs go out together")
	})
}

func TestEvictionGivesALeaseBackAndNoFreshBurst(t *testing.T) {
	inWorld(t, func(w *world) {
		l, admitted := w.node(lease.PerHour(500), lease.WithMaxKeys(1)), 0
		for range 60 {
			admitted += w.take(l, key, 10)
			w.take(l, "other", 1)
			time.Sleep(5 * ms)
		}
		assert.Equal(w, 500, admitted)
		assert.Positive(w, l.Stats().TokensReturned)
	})
}

func TestShadowModeAdmitsAllAndCountsTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10), lease.WithShadow())
		assert.Equal(w, 100, w.take(l, key, 100))
		before := w.elapsed()
		require.NoError(w, l.Wait(w.Context(), key))
		assert.Equal(w, before, w.elapsed())
		w.setAway(errors.New("down"))
		for key, n := range map[string]int{key: 1, "cold": 1, "large": 11, "negative": -1} {
			d, err := l.AllowN(w.Context(), key, n)
			require.NoError(w, err)
			assert.Equal(w, []any{true, lease.Shadowed}, []any{d.Allowed, d.Reason})
		}
		s := l.Stats()
		assert.Equal(w, [4]uint64{10, 95, 0, 0}, [4]uint64{s.Allowed, s.Shadowed, s.Refused, s.Failed})
	})
}

func TestStatsAndTheObserverAgree(t *testing.T) {
	inWorld(t, func(w *world) {
		var mu sync.Mutex
		var decisions, syncs uint64
		count := func(total *uint64, n int) {
			mu.Lock()
			defer mu.Unlock()
			*total += uint64(n)
		}
		l := w.node(lease.Limit{Burst: 1000}, lease.WithObserver(lease.Observer{
			Decision:  func(string, lease.Decision, error) { count(&decisions, 1) },
			RoundTrip: func(n int, _ time.Duration, _ error) { count(&syncs, n) },
		}))
		w.take(l, key, 1050)
		w.take(l, "other", 10)
		require.NoError(w, l.Wait(context.Background(), "other"))
		require.Error(w, l.WaitN(context.Background(), key, 0))
		require.NoError(w, l.Close())

		s := l.Stats()
		assert.Equal(w, [3]uint64{1011, 50, 1}, [3]uint64{s.Allowed, s.Refused, s.Failed})
		assert.Equal(w, [2]uint64{1062, 1062}, [2]uint64{decisions, s.Local + s.Remote})
		assert.Equal(w, syncs, s.Syncs)
		between(w, float64(s.Local-s.Refused), s.TokensLeased-s.TokensReturned, float64(s.Allowed))
		assert.Equal(w, time.Duration(s.RoundTrips)*roundTrip, s.Latency.Sum)
	})
}
