package lease_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestAChangeToAKeyWithNoLeaseMakesNoSyncAndHoldsAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		l, ctx := w.node(lease.Per(5, 15*time.Minute)), w.Context()
		for _, step := range []struct {
			change   func() error
			admitted int
		}{
			{func() error { return l.Reset(ctx, key) }, 5},
			{func() error { return l.Reset(ctx, key) }, 5},
			{func() error { return l.Grant(ctx, key, 2) }, 2},
			{func() error { return l.Override(ctx, key, lease.Per(8, 15*time.Minute), 0) }, 3},
			{func() error { return errors.Join(l.Pause(ctx, key, time.Hour), l.Reset(ctx, key)) }, 0},
			{func() error { return l.ClearOverride(ctx, key) }, 5},
		} {
			before, _ := w.counts()
			require.NoError(w, step.change())
			after, _ := w.counts()
			assert.Equal(w, before, after)
			assert.Equal(w, step.admitted, w.take(l, key, 40), "the refusals leave the node refusing from memory")
		}
	})
}

func TestAReplyFromBeforeAResetRefusesNoCallAfterIt(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.Quota(5))
		w.take(l, key, 40)
		time.Sleep(ttl)
		together(func() { w.allow(l, key) }, func() {
			time.Sleep(roundTrip * 3 / 4)
			assert.NoError(w, l.Reset(w.Context(), key))
			assert.Equal(w, 5, w.take(l, key, 10))
		})
	})
}

func TestFailLocalObeysAChangeThatNoSyncHasShown(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerHour(100), lease.WithOutagePolicy(lease.FailLocal(2)))
		w.allow(l, "small")
		w.allow(l, "paused")
		require.NoError(w, l.Override(w.Context(), "small", lease.PerHour(6), 0))
		require.NoError(w, l.Pause(w.Context(), "paused", time.Hour))
		w.setAway(errors.New("away"))
		assert.Equal(w, [2]int{3, 0}, [2]int{w.take(l, "small", 10), w.take(l, "paused", 10)})
	})
}

func TestAGrantComesOnTopOfAnyLimit(t *testing.T) {
	for name, limit := range map[string]lease.Limit{"second": lease.PerSecond(1).WithBurst(10), "minute": lease.PerMinute(10), "day": lease.PerDay(10), "quota": lease.Quota(10)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.node(limit), w.node(limit)
				require.NoError(w, a.Grant(w.Context(), key, 25))
				time.Sleep(30 * day)
				assert.Equal(w, 35, w.peek(a, key).Remaining)
				assert.Equal(w, 34, w.allow(b, key).Remaining)
				require.NoError(w, b.Refund(w.Context(), key, 1))
				_, err := w.node(limit).AllowN(w.Context(), key, 11)
				require.ErrorIs(w, err, lease.ErrExceedsBurst)
				assert.Equal(w, 35, w.take(a, key, 15)+w.take(b, key, 50))
			})
		})
	}
}

func TestAGrantServesParallelCallsWaitersAndLeases(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.Quota(2))
		require.NoError(w, l.Grant(w.Context(), key, 20))
		admit := func() { assert.True(w, w.allow(l, key).Allowed) }
		together(admit, admit, admit, admit, admit, admit, admit, admit)
		for range 7 {
			require.NoError(w, l.WaitN(w.Context(), key, 2))
		}
		require.ErrorIs(w, l.Wait(w.Context(), key), lease.ErrExceedsBurst)

		hot := w.named("hot", lease.Quota(20_000))
		require.NoError(w, hot.Grant(w.Context(), key, 30_000))
		assert.Equal(w, 50_000, w.offer(hot, 10_000, 8*time.Second))
		between(w, 10, hot.Stats().Syncs, 1000)
	})
}

func TestAClientWithinItsRateKeepsItsGrant(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerSecond(1))
		require.NoError(w, l.Grant(w.Context(), key, 5))
		for range 20 {
			w.allow(l, key)
			time.Sleep(time.Second)
		}
		assert.Equal(w, 6, w.take(l, key, 10))
	})
}

func TestAResetEndsAGrant(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.midnightIn(time.Minute)
		l, ctx := w.node(lease.Quota(10), resetDaily), w.Context()
		w.allow(l, "used")
		for _, key := range []string{"used", "unused", "reset"} {
			require.NoError(w, l.Grant(ctx, key, 5))
		}
		require.NoError(w, l.Reset(ctx, "reset"))
		left := func() [3]int {
			return [3]int{w.peek(l, "used").Remaining, w.peek(l, "unused").Remaining, w.peek(l, "reset").Remaining}
		}
		assert.Equal(w, [3]int{14, 15, 10}, left())
		w.sleepUntil(time.Hour)
		assert.Equal(w, [3]int{10, 10, 10}, left())
		assert.Equal(w, 10, w.take(l, "unused", 20))
		time.Sleep(day)
		assert.Zero(w, server.Len())
		require.ErrorContains(w, l.Grant(ctx, key, 0), "invalid grant")
	})
}

func TestAGrantComesOnTopOfAStandingLease(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerMinute(60))
		require.NoError(w, nodes[0].Grant(w.Context(), key, 25))
		start := w.elapsed()
		admitted := w.take(nodes[0], key, 40) + w.take(nodes[1], key, 80)
		between(w, 85, admitted, 85+int((w.elapsed()-start)/time.Second))
	})
}
