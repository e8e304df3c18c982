package e2e_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// Not parallel: it takes the process's cores for a second or two. Go gives each
// spinning goroutine 10 to 20 ms at a time, so a reply lies unread for longer than
// the store timeout.
func TestAStarvedProcessIsNotInAnOutage(t *testing.T) {
	f := harness.NewFleet(t, harness.Site{Connect: harness.SiteAt(redistest.Real(t).Addr()).Connect}, lease.PerHour(10))
	a := f.Join()
	a.Take("connect", 1)

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	// A reply that is there at once is read without waiting for a core, so delay one.
	require.NoError(t, f.Redis.ClientPause(t.Context(), 150*time.Millisecond).Err())
	first := make(chan int)
	go func() { first <- a.Take(harness.Key, 1) }()
	time.Sleep(10 * time.Millisecond)

	var stop atomic.Bool
	var spinners sync.WaitGroup
	for range 64 {
		spinners.Go(func() {
			for !stop.Load() {
				continue
			}
		})
	}
	admitted := <-first + a.Take(harness.Key, 2)
	stop.Store(true)
	spinners.Wait()

	assert.Equal(t, 3, admitted)
	assert.Zero(t, a.Stats().SyncErrors)
}
