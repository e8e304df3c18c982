package lease_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestAPauseOrABlockHoldsWaitersWhoseTurnIsReserved(t *testing.T) {
	const waiters, stopFor = 100, 5 * time.Second
	stops := map[string]func(w *world, l *lease.Limiter) error{
		"Pause":   func(w *world, l *lease.Limiter) error { return l.Pause(w.Context(), key, stopFor) },
		"Blocked": func(w *world, l *lease.Limiter) error { return l.Override(w.Context(), key, lease.Blocked, stopFor) },
	}
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			eachInWorld(t, []lease.Limit{lease.PerSecond(100).WithBurst(1), lease.PerSecond(50).WithBurst(10), lease.PerMinute(600).WithBurst(1)}, func(w *world, limit lease.Limit) {
				l := w.node(limit)
				var admitted atomic.Int64
				var wg sync.WaitGroup
				for range waiters {
					wg.Go(func() {
						if assert.NoError(w, l.Wait(w.Context(), key)) {
							admitted.Add(1)
						}
					})
				}
				time.Sleep(105 * ms)
				require.NoError(w, stop(w, l))
				before := admitted.Load()
				time.Sleep(stopFor - 10*ms)
				assert.Equal(w, before, admitted.Load())
				wg.Wait()
				between(w, stopFor+timeToRefill(limit, waiters-2*limit.Burst), w.elapsed(), stopFor+timeToRefill(limit, waiters)+2*ttl)
			})
		})
	}
}
