package lease_test

import (
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

var errStoreDown = errors.New("down")

func TestALocalShareHoldsThoughItsKeyIsEvictedWhileCallsWait(t *testing.T) {
	const maxKeys = 10
	type share struct {
		limit       lease.Limit
		nodes, want int
	}
	eachInWorld(t, []share{{lease.PerHour(2), 1, 2}, {lease.Quota(20), 4, 5}, {lease.PerDay(30), 3, 10}}, func(w *world, c share) {
		l := w.node(c.limit, lease.WithOutagePolicy(lease.FailLocal(c.nodes)), lease.WithMaxKeys(maxKeys))
		w.setAway(errFrozen)
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() { admitted.Add(int64(w.take(l, key, 1))) })
			time.Sleep(ms)
			for j := range 3 * maxKeys {
				wg.Go(func() { w.allow(l, strconv.Itoa(100*i+j)) })
			}
			time.Sleep(ms)
		}
		wg.Wait()
		assert.EqualValues(w, c.want, admitted.Load())
	})
}

func TestARefusedAllowAllTakesNothingFromALocalShare(t *testing.T) {
	eachInWorld(t, [][]int{{2, 2}, {1, 3}, {1, 1, 1, 1}}, func(w *world, counts []int) {
		l := w.node(lease.PerHour(3), lease.WithOutagePolicy(lease.FailLocal(1)))
		w.setAway(errStoreDown)
		var checks []lease.Check
		for _, n := range counts {
			checks = append(checks, lease.Check{Limiter: l, Key: key, N: n})
		}
		require.False(w, w.allowAll(checks...).Allowed)
		assert.Equal(w, 3, w.take(l, key, 5))
	})
}

func TestLocalSharesTakeMemoryForTheKeysInUseAlone(t *testing.T) {
	allocated := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.TotalAlloc
	}
	inWorld(t, func(w *world) {
		before := allocated()
		l := w.node(lease.PerMinute(2), lease.WithOutagePolicy(lease.FailLocal(1)), lease.WithMaxKeys(1<<28))
		w.setAway(errStoreDown)
		require.Equal(w, 2, w.take(l, key, 3))
		time.Sleep(2 * time.Minute)
		require.Zero(w, l.Stats().Keys, "the key should have been evicted")
		assert.Equal(w, 2, w.take(l, key, 3))
		assert.Less(w, allocated()-before, uint64(4<<20))
	})
}
