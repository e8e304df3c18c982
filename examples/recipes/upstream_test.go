package recipes_test

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// upstream notes when requests arrive, each after up to 900 ms on its way.
type upstream struct {
	mu       sync.Mutex
	random   *rand.Rand
	arrivals []time.Time
}

func (u *upstream) RoundTrip(*http.Request) (*http.Response, error) {
	u.mu.Lock()
	delay := time.Duration(u.random.IntN(900)) * time.Millisecond
	u.mu.Unlock()
	time.Sleep(delay)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.arrivals = append(u.arrivals, time.Now())
	return httptest.NewRecorder().Result(), nil
}

// call has each node send so many requests, with a pause after each.
func (u *upstream) call(t *testing.T, store lease.Store, requests int, pause time.Duration) {
	var running sync.WaitGroup
	for node := range nodes {
		running.Go(func() {
			time.Sleep(time.Duration(node) * pause / nodes)
			assert.NoError(t, recipes.Upstream(store, func(client *http.Client) error {
				client.Transport.(*leasehttp.Transport).Base = u
				for range requests {
					resp, err := client.Get("https://upstream.test/")
					if err != nil {
						return err
					}
					resp.Body.Close()
					time.Sleep(pause)
				}
				return nil
			}))
		})
	}
	running.Wait()
}

func TestTheUpstreamNeverSeesSixteenInAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, start := &upstream{random: rand.New(rand.NewPCG(1, 2))}, time.Now()
		u.call(t, leasetest.NewStore(), 20, 0)
		require.Len(t, u.arrivals, 60)
		for i, at := range u.arrivals[15:] {
			assert.Greater(t, at.Sub(u.arrivals[i]), time.Minute)
		}
		assert.Less(t, time.Since(start), 4*time.Minute+5*time.Second, "nor much fewer than 15")
	})
}

func TestARequestThatNeedNotWaitCostsOneScriptCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, store := &upstream{random: rand.New(rand.NewPCG(1, 2))}, &countingStore{Store: leasetest.NewStore()}
		u.call(t, store, 4, time.Minute)
		assert.EqualValues(t, 4*nodes, store.calls.Load())
	})
}

// These are the counts in docs/limits.md.
func TestWhatABusyKeyGetsInItsFirstMinute(t *testing.T) {
	for limit, want := range map[lease.Limit]int{
		lease.PerMinute(15): 29, lease.PerMinute(15).WithBurst(1): 15, lease.PerMinute(10).WithBurst(5): 14,
	} {
		synctest.Test(t, func(t *testing.T) {
			lim, err := lease.New(leasetest.NewStore(), "api", limit)
			require.NoError(t, err)
			defer lim.Close()
			admitted := 0
			for end := time.Now().Add(time.Minute); lim.Wait(t.Context(), "") == nil && time.Now().Before(end); {
				admitted++
			}
			assert.Equal(t, want, admitted, limit)
		})
	}
}
