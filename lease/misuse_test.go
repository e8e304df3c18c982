package lease_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestAllowAllNamesTheClashOfTwoLimitersOnOneBucket(t *testing.T) {
	eachInWorld(t, []int{0, 100}, func(w *world, earlierCalls int) { // The checks are cold, or hot.
		quick, slow := w.named("search", lease.PerMinute(6)), w.named("search", daily(50))
		if earlierCalls > 0 {
			quick, slow = w.named("search", quotaOf(10_000)), w.named("search", quotaOf(10_000))
		}
		w.inTurn([]*lease.Limiter{quick, slow}, earlierCalls, ms)
		d, err := lease.AllowAll(w.Context(), lease.Check{Limiter: quick, Key: key}, lease.Check{Limiter: slow, Key: key})
		assert.ErrorContains(w, err, "search")
		assert.False(w, d.Allowed)
		assert.True(w, w.allowAll(lease.Check{Limiter: quick, Key: "one"}, lease.Check{Limiter: slow, Key: "another"}).Allowed)
		time.Sleep(quietTime)
		d = w.allow(slow, key)
		assert.Equal(w, d.Limit.Burst-earlierCalls-1, d.Remaining, "the clash took tokens")
	})
}

func TestAStoreAppliesUnlimitedAsNoLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(quotaOf(5))
		require.NoError(w, w.Apply(w.Context(), "api", key, lease.Change{Op: lease.OpOverride, Limit: lease.Unlimited, For: lease.Never}))
		assert.Equal(w, 1000, w.take(l, key, 1000))
		bucket, err := l.Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.Equal(w, lease.Unlimited, bucket.Limit)
	})
}

func TestAStoreRejectsAnUnknownChangeAndStoresNothing(t *testing.T) {
	eachInWorld(t, []lease.Op{"overide", "", "inspect"}, func(w *world, op lease.Op) {
		assert.Error(w, w.Apply(w.Context(), "api", key, lease.Change{Op: op, Limit: quotaOf(1), For: time.Hour}))
		bucket, err := w.Inspect(w.Context(), "api", key)
		require.NoError(w, err)
		assert.False(w, bucket.Stored)
	})
}

// panicWhile is a limit function that panics while broken is set.
func panicWhile(broken *atomic.Bool, limit lease.Limit) lease.Option {
	return lease.WithLimitFunc(func(string) lease.Limit {
		if broken.Load() {
			panic("no such plan")
		}
		return limit
	})
}

func TestAPanicInTheLimitFuncIsAnErrorAndLosesNoToken(t *testing.T) {
	limit := quotaOf(10_000)
	eachInWorld(t, []int{0, 100}, func(w *world, earlierCalls int) {
		var broken atomic.Bool
		l := w.node(limit, panicWhile(&broken, limit))
		require.Equal(w, earlierCalls, w.take(l, key, earlierCalls))
		broken.Store(true)
		time.Sleep(quietTime) // A hot key meets the panic in the background.
		d, err := l.Allow(w.Context(), key)
		assert.False(w, d.Allowed)
		assert.ErrorContains(w, err, "no such plan")
		assert.ErrorContains(w, l.Wait(w.Context(), key), "no such plan")
		broken.Store(false)
		w.mustTake(l, 1)
		assert.Equal(w, limit.Burst-earlierCalls-1, w.takeRest(limit))
	})
}

func TestAPanicInALimitFuncLeavesTheOtherChecksOfAllowAllWhole(t *testing.T) {
	limit := quotaOf(10_000)
	eachInWorld(t, []int{0, 100}, func(w *world, earlierCalls int) {
		var broken atomic.Bool
		broken.Store(true)
		sound, faulty := w.node(limit), w.named("plans", limit, panicWhile(&broken, limit))
		require.Equal(w, earlierCalls, w.take(sound, key, earlierCalls))
		for range 10 {
			_, err := lease.AllowAll(w.Context(), lease.Check{Limiter: sound, Key: key}, lease.Check{Limiter: faulty, Key: key})
			require.ErrorContains(w, err, "no such plan")
		}
		require.NoError(w, sound.Close())
		assert.Equal(w, limit.Burst-earlierCalls, w.takeRest(limit))
	})
}
