package lease_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestARefundNeverLiftsTheBucketAboveItsBurst(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10))
		require.NoError(w, l.Refund(w.Context(), key, 5))
		assert.Equal(w, 10, w.take(l, key, 20))
		require.NoError(w, l.Refund(w.Context(), key, 3))
		assert.Equal(w, 3, w.take(l, key, 20))
		require.NoError(w, l.Refund(w.Context(), key, 1000))
		assert.Equal(w, 10, w.take(l, key, 20))
	})
}

func TestEveryNodePaysADebt(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(10)), w.node(lease.PerSecond(10))
		require.NoError(w, a.Charge(w.Context(), key, 59))
		between(w, 4990*ms, w.allow(b, key).RetryAfter, 5000*ms)
		require.NoError(w, b.Wait(w.Context(), key))
		between(w, 5000*ms, w.elapsed(), 5010*ms)
	})
}

func TestALargeDebtStopsTheLeasesOfOtherNodes(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(2000)), w.node(lease.PerSecond(2000))
		require.Equal(w, 1000, w.take(b, key, 1000))
		require.NoError(w, a.Charge(w.Context(), key, 11_000))
		w.offer(b, 1000, ttl)
		assert.Zero(w, w.offer(b, 1000, 3500*ms))
		between(w, 1400, w.offer(b, 1000, 2*time.Second), 1510) // the debt is paid half a second in
	})
}

func TestSettlingOnAHotKeyCostsNoRoundTrip(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(100_000))
		w.take(l, key, 100)
		time.Sleep(10 * ms)
		before, _ := w.counts()
		for range 10 {
			require.NoError(w, l.Charge(w.Context(), key, 5))
			require.NoError(w, l.Refund(w.Context(), key, 2))
		}
		after, _ := w.counts()
		assert.Equal(w, before, after)
		assert.EqualValues(w, 100, l.Stats().Allowed, "settling is not a decision")
		require.NoError(w, l.Close())
		b, err := w.node(lease.Blocked).Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.InDelta(w, 100_000-130, b.Level, 1)
	})
}

func TestADebtSurvivesAnOutageEvictionACancelledContextAndClose(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(10), lease.WithMaxKeys(2))
		cancelled, cancel := context.WithCancel(w.Context())
		cancel()
		w.setAway(errors.New("down"))
		require.NoError(w, l.Charge(cancelled, key, 4))
		for i := range 5 {
			_, err := l.Allow(w.Context(), strconv.Itoa(i))
			require.ErrorIs(w, err, lease.ErrUnavailable)
		}
		require.NoError(w, l.Charge(w.Context(), key, 3))
		time.Sleep(10 * time.Second)
		w.setAway(nil)
		require.NoError(w, l.Close())
		assert.Equal(w, 3, w.take(w.node(lease.PerHour(10)), key, 10))
	})
}

func TestDebtsInAnOutageAreBoundedAndCloseReportsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		l, booked := w.node(lease.PerHour(10), lease.WithMaxKeys(5)), 0
		w.setAway(errors.New("down"))
		for i := range 50 {
			if err := l.Charge(w.Context(), strconv.Itoa(i), 1); err == nil {
				booked++
			} else {
				require.ErrorIs(w, err, lease.ErrUnavailable)
			}
			time.Sleep(ms)
		}
		between(w, 10, booked, 11)
		assert.ErrorIs(w, l.Close(), lease.ErrUnavailable)
	})
}
