package lease_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
	"github.com/tokenlease/tokenlease/redisstore"
)

const day = 24 * time.Hour

var resetDaily = lease.WithReset(lease.Daily, time.UTC)

// midnightIn gives the world a store whose clock is years from the nodes', and d short of the start of February.
func (w *world) midnightIn(d time.Duration) *luaredis.Server {
	midnight := time.Date(2031, time.February, 1, 0, 0, 0, 0, time.UTC)
	server := luaredis.New(func() time.Time { return midnight.Add(w.elapsed() - d) })
	w.Store = redisstore.New(server)
	return server
}

func (w *world) sleepUntil(elapsed time.Duration) { time.Sleep(elapsed - w.elapsed()) }

func (w *world) peek(l *lease.Limiter, key string) lease.Decision {
	d, err := l.Peek(w.Context(), key)
	require.NoError(w, err)
	return d
}

func TestACalendarQuotaIsFilledByTheStoresClock(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.midnightIn(time.Hour)
		monthly := lease.WithReset(lease.Monthly, time.UTC)
		a, b := w.node(lease.Quota(10), monthly), w.node(lease.Quota(10), monthly)
		assert.Equal(w, 10, w.take(a, key, 6)+w.take(b, key, 6))
		d := w.allow(a, key)
		between(w, time.Hour, w.elapsed()+d.RetryAfter, time.Hour+roundTrip)
		assert.Equal(w, d.RetryAfter, d.ResetAfter)

		w.sleepUntil(time.Hour - 2*roundTrip)
		assert.False(w, w.allow(b, key).Allowed)
		w.sleepUntil(time.Hour)
		d = w.allow(b, key)
		assert.Equal(w, 9, d.Remaining)
		between(w, 28*day-roundTrip, d.ResetAfter, 28*day)
		assert.Equal(w, 9, w.take(a, key, 20))

		w.sleepUntil(time.Hour + 28*day - time.Second)
		assert.Equal(w, 1, server.Len())
		time.Sleep(2 * time.Second)
		assert.Zero(w, server.Len(), "an idle key expires at the reset")
	})
}

func TestAHotCalendarQuotaIsExactInEachPeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(2 * time.Second)
		l := w.node(lease.Quota(20_000), resetDaily)
		assert.Positive(w, w.offer(l, 5000, 1500*ms))
		between(w, 2*time.Second, w.elapsed()+w.allow(l, key).ResetAfter, 2*time.Second+roundTrip)
		assert.Equal(w, 1, l.Stats().Leases)
		w.sleepUntil(2 * time.Second)
		assert.Equal(w, 20_000, w.offer(l, 10_000, 4*time.Second))
		syncs, _ := w.counts()
		between(w, 10, syncs, 400)
	})
}

func TestOverridesAndPausesOutlastAReset(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(time.Minute)
		l, ctx := w.node(lease.Quota(10), resetDaily), w.Context()
		require.NoError(w, l.Override(ctx, "larger", lease.Quota(30), 0))
		require.NoError(w, l.Override(ctx, "rated", lease.PerHour(5), 0))
		require.NoError(w, l.Override(ctx, "blocked", lease.Blocked, 0))
		require.NoError(w, l.Pause(ctx, "paused", time.Hour))
		require.NoError(w, l.Charge(ctx, "indebted", 500))
		taken := func() (counts []int) {
			for _, key := range []string{"larger", "rated", "blocked", "paused", "indebted"} {
				counts = append(counts, w.take(l, key, 40))
			}
			return counts
		}
		assert.Equal(w, []int{30, 5, 0, 0, 0}, taken())
		assert.Equal(w, lease.Never, w.allow(l, "blocked").RetryAfter)
		between(w, 59*time.Minute, w.allow(l, "paused").RetryAfter, time.Hour)
		between(w, 11*time.Minute, w.allow(l, "rated").RetryAfter, 12*time.Minute)

		w.sleepUntil(time.Minute)
		assert.Equal(w, []int{30, 0, 0, 0, 10}, taken())
		time.Sleep(3 * day)
		require.NoError(w, l.ClearOverride(ctx, "larger"))
		assert.Equal(w, []int{10, 5, 0, 10, 10}, taken())
	})
}

func TestAPlanThatChangesKeepsWhatThePeriodHasUsed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(time.Minute)
		plan := lease.Quota(10)
		l := w.node(lease.Blocked, resetDaily, lease.WithLimitFunc(func(string) lease.Limit { return plan }))
		assert.Equal(w, 10, w.take(l, key, 20))
		plan = lease.Quota(25)
		assert.Equal(w, 15, w.take(l, key, 20))
		plan = lease.Quota(5)
		w.sleepUntil(time.Minute)
		assert.Equal(w, 5, w.take(l, key, 20))
		plan = lease.Quota(25)
		assert.Equal(w, 20, w.take(l, key, 30))
	})
}

func TestAQuotaThatGainsACalendarKeepsOnlyThisPeriodsUse(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(time.Minute)
		plain := w.node(lease.Quota(10))
		w.take(plain, "yesterday", 7)
		w.sleepUntil(time.Hour)
		w.take(plain, "today", 7)
		l := w.node(lease.Quota(10), resetDaily)
		assert.Equal(w, [2]int{10, 3}, [2]int{w.take(l, "yesterday", 20), w.take(l, "today", 20)})
	})
}

func TestAWaiterIsServedAtTheReset(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(10*time.Second + 123*ms)
		l := w.node(lease.Quota(3), resetDaily)
		w.take(l, key, 3)
		soon, cancel := context.WithTimeout(w.Context(), 9*time.Second)
		defer cancel()
		require.ErrorIs(w, l.Wait(soon, key), context.DeadlineExceeded)
		require.ErrorIs(w, l.WaitN(w.Context(), key, 4), lease.ErrExceedsBurst)
		between(w, 0, w.elapsed(), 10*ms)
		require.NoError(w, l.WaitN(w.Context(), key, 2))
		between(w, 10*time.Second+123*ms, w.elapsed(), 10*time.Second+126*ms)
		assert.Equal(w, 1, w.peek(l, key).Remaining)
	})
}

func TestChargesAndRefundsInAnOutageCountInTheirOwnPeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(time.Minute)
		a, b, ctx := w.node(lease.Quota(100), resetDaily), w.node(lease.Quota(100), resetDaily), w.Context()
		w.take(a, "refunded", 50)
		w.setAway(errors.New("away"))
		for range 3 {
			require.NoError(w, errors.Join(a.Refund(ctx, "refunded", 10), a.Charge(ctx, "charged", 10)))
		}
		w.sleepUntil(time.Minute + time.Second)
		require.NoError(w, a.Charge(ctx, "charged", 7))
		w.setAway(nil)
		w.take(b, "refunded", 40)
		time.Sleep(5 * time.Second)
		assert.Equal(w, [2]int{60, 93}, [2]int{w.peek(b, "refunded").Remaining, w.peek(b, "charged").Remaining})
	})
}

func TestAJumpOfTheStoresClockLosesNoChargeAndFillsNoQuotaTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		now := time.Date(2031, time.March, 1, 12, 0, 0, 0, time.UTC)
		w.Store = redisstore.New(luaredis.New(func() time.Time { return now }))
		l := w.node(lease.Quota(100), resetDaily)
		w.take(l, key, 5)
		now = now.Add(12*time.Hour + time.Second)
		require.NoError(w, l.Charge(w.Context(), key, 30))
		time.Sleep(10 * ms)
		assert.Equal(w, 70, w.peek(l, key).Remaining)

		now = now.Add(-time.Minute)
		assert.Equal(w, 69, w.allow(l, key).Remaining)
		now = now.Add(time.Hour)
		assert.Equal(w, 68, w.allow(l, key).Remaining)
	})
}

func TestFailLocalHasAShareOfEachPeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.midnightIn(time.Minute)
		l := w.node(lease.Quota(40), resetDaily, lease.WithOutagePolicy(lease.FailLocal(4)), lease.WithMaxKeys(1))
		w.allow(l, "other")
		w.setAway(errors.New("away"))
		assert.Equal(w, 10, w.take(l, key, 20))
		d := w.allow(l, key)
		between(w, time.Minute, w.elapsed()+d.RetryAfter, time.Minute+roundTrip)
		assert.Equal(w, d.RetryAfter, d.ResetAfter)
		w.sleepUntil(time.Minute)
		assert.Equal(w, 10, w.take(l, key, 20))
		w.allow(l, "evicts")
		w.sleepUntil(time.Minute + day)
		assert.Equal(w, 10, w.take(l, key, 20))
	})
}

func TestWithResetRefusesWhatItCannotReset(t *testing.T) {
	store := leasetest.NewStore()
	_, err := lease.New(store, "plan", lease.PerHour(5), resetDaily)
	require.ErrorContains(t, err, "needs a quota")
	_, err = lease.New(store, "plan", lease.Quota(5), lease.WithReset(0, time.UTC))
	require.ErrorContains(t, err, "Daily or Monthly")
	_, err = lease.New(store, "plan", lease.Quota(5), lease.WithReset(lease.Daily, nil))
	require.ErrorContains(t, err, "time zone")
	l, err := lease.New(store, "plan", lease.Quota(5), resetDaily)
	require.NoError(t, err)
	defer l.Close()
	require.ErrorContains(t, l.SetLimit(lease.PerHour(5)), "needs a quota")
}
