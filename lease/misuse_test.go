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
	type clash struct {
		first, second lease.Limit
		earlierCalls  int // Enough of them make the checks hot.
	}
	eachInWorld(t, []clash{{lease.PerMinute(6), lease.PerDay(50), 0}, {lease.Quota(10_000), lease.Quota(10_000), 100}}, func(w *world, c clash) {
		first, second := w.named("search", c.first), w.named("search", c.second)
		w.inTurn([]*lease.Limiter{first, second}, c.earlierCalls, ms)
		d, err := lease.AllowAll(w.Context(), lease.Check{Limiter: first, Key: key}, lease.Check{Limiter: second, Key: key})
		assert.ErrorContains(w, err, "search")
		assert.False(w, d.Allowed)
		assert.True(w, w.allowAll(lease.Check{Limiter: first, Key: "one"}, lease.Check{Limiter: second, Key: "another"}).Allowed)
		time.Sleep(quietTime)
		assert.Equal(w, c.second.Burst-c.earlierCalls, w.takeAll(second), "the clash took tokens")
	})
}

func TestAStoreAppliesUnlimitedAsNoLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.Quota(5))
		require.NoError(w, w.Apply(w.Context(), "api", key, lease.Change{Op: lease.OpOverride, Limit: lease.Unlimited, For: lease.Never}))
		assert.Equal(w, 1000, w.take(l, key, 1000))
		bucket, err := l.Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.Equal(w, lease.Unlimited, bucket.Limit)
	})
}

func TestAStoreRejectsAnUnknownChangeAndStoresNothing(t *testing.T) {
	eachInWorld(t, []lease.Op{"overide", "", "inspect"}, func(w *world, op lease.Op) {
		assert.Error(w, w.Apply(w.Context(), "api", key, lease.Change{Op: op, Limit: lease.Quota(1), For: time.Hour}))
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
	limit := lease.Quota(10_000)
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
	limit := lease.Quota(10_000)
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
