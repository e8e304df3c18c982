package lease_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestACancelledWaiterLeavesAtOnceAndTheRestKeepTheirOrder(t *testing.T) {
	for _, limit := range []lease.Limit{lease.PerSecond(5), lease.PerMinute(10)} { // reserved, and too far off for that
		inWorld(t, func(w *world) {
			l := w.node(limit.WithBurst(1))
			third, cancel := context.WithCancel(w.Context())
			time.AfterFunc(60*ms, cancel)
			order := make(chan int, 5)
			var wg sync.WaitGroup
			for i := range 5 {
				wg.Go(func() {
					if i == 2 {
						assert.ErrorIs(w, l.Wait(third, key), context.Canceled)
						assert.Equal(w, 60*ms, w.elapsed())
					} else if assert.NoError(w, l.Wait(w.Context(), key)) {
						order <- i
					}
				})
				time.Sleep(10 * ms)
			}
			wg.Wait()
			assert.Equal(w, []int{0, 1, 3, 4}, []int{<-order, <-order, <-order, <-order})
			between(w, 3/float64(limit.Rate), w.elapsed().Seconds(), 4.1/float64(limit.Rate))
		})
	}
}

func TestWaitersGetTheWholeRateAndNoMore(t *testing.T) {
	for _, row := range []struct {
		limit      lease.Limit
		workers, n int
	}{{lease.PerSecond(5000).WithBurst(1), 50, 1}, {lease.PerSecond(400_000), 1000, 50}} {
		inWorld(t, func(w *world) {
			tokens, over := w.loop(w.node(row.limit), row.limit, row.workers, row.n, 2*time.Second)
			most := float64(row.limit.Burst) + 2*float64(row.limit.Rate)
			between(w, 0.99*most, float64(tokens), most)
			assert.Zero(w, over)
		})
	}
}

func TestABurstOfOnePacesTheFleetEvenly(t *testing.T) {
	inWorld(t, func(w *world) {
		times := make(chan time.Duration, 30)
		work := func() {
			l := w.node(lease.PerSecond(20).WithBurst(1))
			for range 10 {
				assert.NoError(w, l.Wait(w.Context(), key))
				times <- w.elapsed()
			}
		}
		together(work, work, work)
		for last := <-times; len(times) > 0; {
			next := <-times
			between(w, 49*ms, next-last, 51*ms)
			last = next
		}
	})
}

func TestAWaitThatCannotBeMetFailsAtOnceAndReservesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerMinute(1)), w.node(lease.PerMinute(1))
		cancelled, cancel := context.WithCancel(w.Context())
		cancel()
		require.ErrorIs(w, a.Wait(cancelled, key), context.Canceled)
		require.Equal(w, 1, w.take(a, key, 1))
		for _, l := range []*lease.Limiter{a, b} {
			ctx, cancel := context.WithTimeout(w.Context(), 100*ms)
			assert.ErrorIs(w, l.Wait(ctx, key), context.DeadlineExceeded)
			assert.ErrorIs(w, l.WaitN(ctx, key, 2), lease.ErrExceedsBurst)
			cancel()
		}
		assert.Equal(w, 2*roundTrip, w.elapsed())
		time.Sleep(time.Minute)
		assert.Equal(w, 1, w.take(b, key, 2))
	})
}

func TestWaitersWakeOnAChange(t *testing.T) {
	slow := lease.PerHour(10)
	for name, row := range map[string]struct {
		change func(ctx context.Context, same, other *lease.Limiter) error
		within time.Duration
		err    error
	}{
		"reset":     {func(ctx context.Context, _, other *lease.Limiter) error { return other.Reset(ctx, key) }, ttl, nil},
		"raised":    {func(_ context.Context, l, _ *lease.Limiter) error { return l.SetLimit(lease.PerSecond(100)) }, 30 * ms, nil},
		"unlimited": {func(_ context.Context, l, _ *lease.Limiter) error { return l.SetLimit(lease.Unlimited) }, 0, nil},
		"closed":    {func(_ context.Context, l, _ *lease.Limiter) error { return l.Close() }, 0, lease.ErrClosed},
		"blocked": {func(ctx context.Context, _, other *lease.Limiter) error {
			return other.Override(ctx, key, lease.Blocked, 0)
		}, ttl, lease.ErrExceedsBurst},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.node(slow), w.node(slow)
				require.Equal(w, 10, w.take(a, key, 11))
				start := w.elapsed()
				together(func() {
					assert.ErrorIs(w, a.Wait(w.Context(), key), row.err)
					between(w, 5100*ms, w.elapsed()-start, 5100*ms+row.within)
				}, func() {
					time.Sleep(5100 * ms)
					assert.NoError(w, row.change(w.Context(), a, b))
				})
				syncs, _ := w.counts()
				assert.Less(w, syncs, 45, "no busy polling")
			})
		})
	}
}

func TestSmallCallsCannotStarveALargeWaiter(t *testing.T) {
	limit := lease.PerSecond(1000)
	inWorld(t, func(w *world) {
		a, b, c := w.node(limit), w.node(limit), w.node(limit)
		together(
			func() { w.offer(a, 5000, 6*time.Second) },
			func() { w.offer(b, 5000, 6*time.Second) },
			func() { w.loop(c, limit, 4, 1, 6*time.Second) },
			func() {
				time.Sleep(2 * time.Second)
				assert.NoError(w, a.WaitN(w.Context(), key, 1000))
				between(w, 2900*ms, w.elapsed(), 4*time.Second)
			})
	})
}

func TestADrainEndsWithItsWaiter(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(10).WithBurst(100)), w.node(lease.PerSecond(10).WithBurst(100))
		require.NoError(w, a.WaitN(w.Context(), key, 100))
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(time.Second, cancel)
		together(func() { assert.ErrorIs(w, a.WaitN(ctx, key, 100), context.Canceled) }, func() {
			time.Sleep(500 * ms)
			assert.False(w, w.allow(b, key).Allowed)
		})
		time.Sleep(10 * ms)
		assert.Equal(w, 10, w.take(b, key, 12))
	})
}

func TestWarmUpEndsThoughTheBurstIsOne(t *testing.T) {
	for warmUp, least := range map[time.Duration]time.Duration{0: 4 * time.Second, 999: 4 * time.Second, 10 * time.Second: 7 * time.Second} {
		inWorld(t, func(w *world) {
			l := w.node(lease.PerSecond(1), lease.WithWarmUp(warmUp))
			for range 5 {
				require.NoError(w, l.Wait(w.Context(), key))
			}
			between(w, least, w.elapsed(), least*5/4)
		})
	}
}

func TestWarmUpRampsFromAThirdAndCoolsAgain(t *testing.T) {
	limit := lease.PerSecond(3000).WithBurst(300)
	for _, second := range []func(*world, *lease.Limiter) int{
		func(w *world, l *lease.Limiter) int { return w.offer(l, 10_000, time.Second) },
		func(w *world, l *lease.Limiter) int {
			tokens, _ := w.loop(l, limit, 4, 1, time.Second)
			return tokens
		},
	} {
		inWorld(t, func(w *world) {
			l := w.node(limit, lease.WithWarmUp(4*time.Second))
			for range 2 {
				for _, want := range []float64{100 + 1250, 1750, 2250, 2750, 3000} {
					assert.InEpsilon(w, want, second(w, l), 0.06)
				}
				time.Sleep(7 * time.Second)
			}
		})
	}
}

func TestCloseGivesBackATurnThatWasOnItsWay(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(10)), w.node(lease.PerSecond(10))
		require.NoError(w, b.WaitN(w.Context(), key, 10))
		together(func() { assert.ErrorIs(w, a.WaitN(w.Context(), key, 2), lease.ErrClosed) }, func() {
			time.Sleep(roundTrip / 4)
			assert.NoError(w, a.Close())
		})
		bucket, err := b.Inspect(w.Context(), key)
		require.NoError(w, err)
		assert.InDelta(w, 0, bucket.Level, 0.1)
	})
}

func TestHugeWaitsDoNotDisturbASmallOne(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.node(lease.PerSecond(100)), w.node(lease.PerSecond(100))
		require.NoError(w, b.WaitN(w.Context(), key, 100))
		huge := func() {
			time.Sleep(roundTrip / 4)
			assert.ErrorIs(w, a.WaitN(w.Context(), key, min(lease.MaxTokens, math.MaxInt)), lease.ErrExceedsBurst)
		}
		together(append(slices.Repeat([]func(){huge}, 10), func() { assert.NoError(w, a.WaitN(w.Context(), key, 3)) })...)
		between(w, 30*ms, w.elapsed(), 33*ms)
	})
}
