package lease_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestNodesThatDisagreeKeepTheLargerLimitUntilItIsGone(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(1000)), w.node(lease.PerSecond(100))
		w.allow(a, key) // the first to come fills the bucket
		var byA, byB int
		together(func() { byA = w.offer(a, 3000, 4*time.Second) }, func() { byB = w.offer(b, 3000, 4*time.Second) })
		between(w, 4900, byA+byB, 5000)
		assert.InEpsilon(w, byA, byB, 0.25)
		require.NoError(w, a.Close())
		between(w, 400, w.offer(b, 3000, ttl), 1100)
		between(w, 270, w.offer(b, 3000, 3*time.Second), 400)
	})
}

func TestASmallerBurstElsewhereDoesNotExpireTheKey(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(10)), w.node(lease.PerSecond(10).WithBurst(1))
		require.NoError(w, a.WaitN(w.Context(), key, 10))
		time.Sleep(100 * ms)
		require.Equal(w, 1, w.take(b, key, 1))
		time.Sleep(150 * ms)
		assert.Equal(w, 1, w.take(a, key, 10))
	})
}

func TestALoweredLimitBindsWithinOneTTL(t *testing.T) {
	lower := lease.PerSecond(200).WithBurst(50)
	for _, change := range []func(w *world, a, b *lease.Limiter){
		func(w *world, a, b *lease.Limiter) {
			require.NoError(w, a.SetLimit(lower))
			require.NoError(w, b.SetLimit(lower))
		},
		func(w *world, _, _ *lease.Limiter) {
			require.NoError(w, w.node(lease.Blocked).Override(w.Context(), key, lower, 0))
		},
	} {
		inWorld(t, func(w *world) {
			a, b := w.node(lease.PerSecond(5000)), w.node(lease.PerSecond(5000))
			both := func(d time.Duration) int {
				var byA, byB int
				together(func() { byA = w.offer(a, 2000, d) }, func() { byB = w.offer(b, 2000, d) })
				return byA + byB
			}
			both(2300 * ms)
			change(w, a, b)
			both(ttl)
			between(w, 50, both(500*ms), 150)
			between(w, 380, both(2*time.Second), 450)
		})
	}
}

func TestARaisedLimitAddsItsExtraBurstAndNoMore(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10))
		require.Equal(w, 10, w.take(l, key, 1000))
		require.Equal(w, 3, w.take(l, "other", 3))
		require.NoError(w, l.SetLimit(lease.PerMinute(60)))
		assert.Equal(w, 50, w.take(l, key, 70))
		assert.Equal(w, 57, w.take(l, "other", 70))
		time.Sleep(2100 * ms)
		assert.Equal(w, 2, w.take(l, key, 5), "refused calls left no debt")
	})
}

func TestAnOverrideBeatsTheLimitFuncWhichBeatsTheLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		tiers := map[string]lease.Limit{"free": lease.PerHour(2), "staff": lease.Unlimited, "vip": lease.PerHour(2), "bad": {Burst: -1}}
		l := w.node(lease.PerHour(1), lease.WithLimitFunc(func(key string) lease.Limit { return tiers[key] }))
		require.NoError(w, l.Override(w.Context(), "vip", lease.PerHour(30), 0))
		require.NoError(w, l.Override(w.Context(), "unknown", lease.Unlimited, time.Minute))
		for key, want := range map[string]int{"free": 2, "staff": 50, "vip": 30, "unknown": 50, "blocked": 0} {
			assert.Equal(w, want, w.take(l, key, 50), key)
		}
		assert.Equal(w, lease.Unlimited, w.allow(l, "unknown").Limit)
		_, err := l.Allow(w.Context(), "bad")
		assert.ErrorContains(w, err, "the limit function returned an invalid limit")

		time.Sleep(48 * time.Hour)
		assert.Zero(w, w.take(l, "unknown", 1))
		d, err := l.AllowN(w.Context(), "vip", 30)
		require.NoError(w, err)
		assert.True(w, d.Allowed, "an override with no TTL outlasts the bucket, and lifts the largest call")
	})
}

func TestChangesReachEveryNode(t *testing.T) {
	inWorld(t, func(w *world) {
		admin, a := w.node(lease.Blocked), w.node(lease.PerSecond(5000))
		// after is what a admits of 1,000 calls, a TTL after a change.
		after := func(err error) int {
			require.NoError(w, err)
			w.offer(a, 2000, ttl)
			return w.offer(a, 2000, 500*ms)
		}
		between(w, 990, after(nil), 1000)
		assert.Zero(w, after(admin.Override(w.Context(), key, lease.Blocked, 0)))
		between(w, 990, after(admin.ClearOverride(w.Context(), key)), 1000)
		assert.Zero(w, after(admin.Pause(w.Context(), key, time.Minute)))
		assert.Zero(w, after(admin.Pause(w.Context(), key, ms)), "a shorter pause changes nothing")
		d := w.allow(a, key)
		assert.Equal(w, lease.Paused, d.Reason)
		between(w, 56*time.Second, d.RetryAfter, 57100*ms)
		require.NoError(w, a.Wait(w.Context(), key))
		between(w, 64500*ms, w.elapsed(), 64600*ms)
	})
}

func TestAChangeHoldsAtOnceOnItsOwnNode(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(1000))
		w.take(l, key, 100)
		require.NoError(w, l.Pause(w.Context(), key, time.Second))
		assert.Zero(w, w.take(l, key, 1))
		time.Sleep(time.Second)
		assert.Equal(w, 800, w.take(l, key, 800))
		require.NoError(w, l.Reset(w.Context(), key))
		assert.Equal(w, 1000, w.take(l, key, 1100))
	})
}

func TestInspectShowsTheBucketAndEachLease(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.Limit{Burst: 100}
		l := w.node(limit, lease.WithLeaseSize(20))
		b, err := l.Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.Equal(w, lease.Bucket{Limit: limit, Level: 100}, b)

		w.take(l, key, 5)
		b, err = l.Inspect(w.Context(), key)
		require.NoError(w, err)
		require.Len(w, b.Leases, 1)
		assert.Equal(w, [2]float64{76, 20}, [2]float64{b.Level, b.Leases[0].Cap})
		assert.Equal(w, 94, w.allow(l, key).Remaining)
	})
}

func TestEachChangeLogsOneLineWithoutTheKey(t *testing.T) {
	inWorld(t, func(w *world) {
		var log bytes.Buffer
		l, ctx := w.node(lease.PerHour(10), lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), w.Context()
		for _, err := range []error{
			l.Override(ctx, key, lease.PerSecond(5), time.Hour), l.ClearOverride(ctx, key), l.Pause(ctx, key, ms), l.Reset(ctx, key),
		} {
			require.NoError(w, err)
		}
		for _, err := range []error{l.Override(ctx, key, lease.PerSecond(-1), 0), l.Override(ctx, key, lease.Blocked, -1), l.Pause(ctx, key, 0)} {
			require.ErrorContains(w, err, "invalid")
		}
		assert.Equal(w, 4, strings.Count(log.String(), "\n"))
		assert.Equal(w, 4, strings.Count(log.String(), "key_hash=ea3fd43be1e57d62"), log.String())
		assert.NotContains(w, log.String(), key)
	})
}
