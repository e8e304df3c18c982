package e2e_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// recoveryTarget is how soon after Redis a limiter must be back.
const recoveryTarget = 1500 * time.Millisecond

// eachWayDown runs test in virtual time, with Redis silent and with Redis gone.
func eachWayDown(t *testing.T, test func(t *testing.T, s harness.Site, down func(*faultnet.Network))) {
	for name, down := range map[string]func(*faultnet.Network){
		"frozen": (*faultnet.Network).Freeze,
		"cut":    (*faultnet.Network).Cut,
	} {
		t.Run(name, func(t *testing.T) {
			harness.InVirtualTime(t, func(t *testing.T, s harness.Site) { test(t, s, down) })
		})
	}
}

func TestPolicyAnswersOnceTheLeaseIsSpent(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		options  []lease.Option
		reason   lease.Reason
		err      error
		admitted int
	}{
		"default":    {nil, lease.Unavailable, lease.ErrUnavailable, 0},
		"FailClosed": {[]lease.Option{lease.WithOutagePolicy(lease.FailClosed)}, lease.Unavailable, lease.ErrUnavailable, 0},
		"FailLocal":  {[]lease.Option{lease.WithOutagePolicy(lease.FailLocal(4))}, lease.OutageLocal, nil, 25},
		"FailOpen":   {[]lease.Option{lease.WithOutagePolicy(lease.FailOpen)}, lease.OutageOpen, nil, 200},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
				f := harness.NewFleet(t, s, lease.PerHour(100), lease.WithLeaseSize(20), harness.NoLapse)
				a := f.Join(want.options...)
				a.Warm(harness.Key)
				inHand := int(a.Stats().TokensLeased) - f.All().Where(func(c harness.Call) bool { return c.Took() == 0 }).Admitted()
				down(a.Network)
				a.NoticeOutage()

				for range inHand {
					c := a.Call(harness.Key, 1)
					require.True(t, c.Allowed)
					require.Equal(t, lease.WithinLimit, c.Reason)
				}
				var degraded harness.Calls
				before := a.Stats().Degraded
				for range 200 {
					c := a.Call(harness.Key, 1)
					require.Equal(t, want.reason, c.Reason)
					require.ErrorIs(t, c.Err, want.err)
					degraded = append(degraded, c)
				}
				assert.Equal(t, want.admitted, degraded.Admitted())
				assert.Zero(t, degraded.Longest())
				assert.EqualValues(t, 200, a.Stats().Degraded-before)
			})
		})
	}
}

func TestBreakerMakesCallsFastAndFindsRedisAgain(t *testing.T) {
	t.Parallel()
	eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
		f := harness.NewFleet(t, s, lease.PerSecond(1000))
		a := f.Join()
		a.Warm(harness.Key)
		// Outages of many lengths end at every phase of the probe and of go-redis's redial.
		for i := range 12 {
			down(a.Network)
			stop := f.Offer([]*harness.Node{a}, 10*time.Millisecond, harness.Key, "a", "b")
			time.Sleep(2 * time.Second)
			require.True(t, a.Stats().Outage)
			known := f.During(time.Duration(1+i*i) * 370 * time.Millisecond)
			stop()
			assert.Len(t, known.Failed(), len(known))
			assert.Zero(t, known.Longest())

			a.Network.Heal()
			healed := time.Now()
			a.AwaitRecovery()
			assert.Equal(t, 1, a.Take(harness.Key, 1))
			assert.LessOrEqual(t, time.Since(healed), recoveryTarget)
		}
		assert.LessOrEqual(t, f.All().Longest(), 2*harness.DefaultStoreTimeout)
		assert.EqualValues(t, 12, a.Stats().Outages)
	})
}

func TestOutageIsProbedGentlyAndEndsWithoutAStampede(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(100), lease.WithOutagePolicy(lease.FailLocal(2)))
		a := f.Join()
		a.Network.Cut()
		a.NoticeOutage()
		trips := a.Stats().RoundTrips
		for _, key := range harness.ManyKeys(1000) {
			a.Take(key, 10)
			time.Sleep(10 * time.Millisecond)
		}
		harness.AssertBetween(t, 7, a.Stats().RoundTrips-trips, 100, "probes in 10 s")

		synced := a.Stats().Syncs
		a.Network.Heal()
		a.AwaitRecovery()
		time.Sleep(5 * time.Second)
		harness.AssertBetween(t, 1, a.Stats().Syncs-synced, 15, "syncs after an outage on 1,000 keys")
	})
}

func TestScatteredFailuresAreNoOutage(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		a := harness.NewFleet(t, s, lease.PerSecond(100)).Join()
		for _, key := range harness.ManyKeys(20) {
			assert.Equal(t, 1, a.Take(key, 1))
			a.Network.Freeze() // go-redis would hide a broken connection by sending again
			assert.ErrorIs(t, a.Call(key, 1).Err, lease.ErrUnavailable)
			a.Network.Heal()
			time.Sleep(50 * time.Millisecond) // or the next freeze would also fail this key's retry
		}
		assert.Zero(t, a.Stats().Outages)
	})
}

func TestQueuedSyncsAreBounded(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		const callers, bound = 40_000, 1 << 15
		f := harness.NewFleet(t, s, lease.PerSecond(10), lease.WithOutagePolicy(lease.FailOpen))
		a := f.Join()
		a.Take(harness.Key, 1)
		a.Network.Freeze()
		start := time.Now()
		harness.AtOnce(harness.ManyKeys(callers), func(key string) { a.Take(key, 1) })

		all := f.Since(start)
		queued := all.Where(func(c harness.Call) bool { return c.Took() > 0 })
		harness.AssertBetween(t, bound, len(queued), bound+bound/8, "calls that waited")
		assert.Len(t, all.Where(func(c harness.Call) bool { return c.Reason == lease.OutageOpen }), callers)
		assert.Equal(t, harness.DefaultStoreTimeout, all.Longest())
	})
}

func TestLimiterStartsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		t.Parallel()
		server.Kill()
		f := harness.NewFleet(t, harness.SiteAt(server.Addr()), lease.PerHour(100), lease.WithOutagePolicy(lease.FailLocal(4)))
		a := f.Join()
		assert.Equal(t, 25, a.Take(harness.Key, 50))

		server.Restart(t)
		a.AwaitRecovery()
		harness.Eventually(t, "Redis decides", func() bool { return a.Call(harness.Key, 1).Reason == lease.WithinLimit })
		assert.True(t, f.Bucket(harness.Key).Stored)
	})
}

func TestFailLocalRefillsAtItsShareOfTheRate(t *testing.T) {
	t.Parallel()
	eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
		f := harness.NewFleet(t, s, lease.PerSecond(100).WithBurst(2), lease.WithOutagePolicy(lease.FailLocal(4)))
		a := f.Join()
		down(a.Network)
		a.NoticeOutage()
		assert.Equal(t, 1, a.Take(harness.Key, 10), "a burst of at least 1")
		assert.InDelta(t, 40*time.Millisecond, a.Call(harness.Key, 1).RetryAfter, float64(time.Millisecond))

		f.Offer([]*harness.Node{a}, time.Millisecond, harness.Key)
		harness.AssertBetween(t, 97, f.During(4*time.Second).Admitted(), 101, "admitted in 4 s")
	})
}

func TestFailLocalKeepsADrainedKeyDrained(t *testing.T) {
	t.Parallel()
	eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
		a := harness.NewFleet(t, s, lease.PerHour(100), lease.WithOutagePolicy(lease.FailLocal(4))).Join()
		down(a.Network)
		a.NoticeOutage()
		assert.Equal(t, 25, a.Take(harness.Key, 50))
		time.Sleep(time.Minute) // longer than an idle key is kept, shorter than one token's refill
		assert.Zero(t, a.Take(harness.Key, 50))
	})
}

func TestFailLocalObeysTheOverridesThatItKnows(t *testing.T) {
	t.Parallel()
	eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
		f := harness.NewFleet(t, s, lease.PerHour(100), lease.WithOutagePolicy(lease.FailLocal(4)))
		a, operator := f.Join(), f.Join()
		want := map[string]int{"raised": 100, "lowered": 2, "blocked": 0, "paused": 0, "plain": 25}
		require.NoError(t, operator.Override(t.Context(), "raised", lease.PerHour(400), 0))
		require.NoError(t, operator.Override(t.Context(), "lowered", lease.PerHour(8), 0))
		require.NoError(t, operator.Override(t.Context(), "blocked", lease.Blocked, 0))
		require.NoError(t, operator.Pause(t.Context(), "paused", time.Hour))
		for key := range want {
			a.Call(key, 1)
		}

		down(a.Network)
		a.NoticeOutage()
		time.Sleep(10 * time.Second)
		start := time.Now()
		for key, admitted := range want {
			for range 200 {
				a.Call(key, 1)
			}
			assert.Equal(t, admitted, f.Since(start).On(key).Admitted(), key)
		}
	})
}

func TestFailLocalCountsTowardMaxKeys(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		a := harness.NewFleet(t, s, lease.PerHour(100), lease.WithOutagePolicy(lease.FailLocal(4)), lease.WithMaxKeys(100)).Join()
		a.Network.Cut()
		a.NoticeOutage()
		for _, key := range harness.ManyKeys(5000) {
			require.Equal(t, 1, a.Take(key, 1))
			a.Take(harness.Key, 1)
			require.LessOrEqual(t, a.Stats().Keys, 100)
		}
		assert.Greater(t, a.Stats().Keys, 50)
		assert.Equal(t, 25, a.Fleet.All().On(harness.Key).Admitted(), "a busy key keeps its local bucket")
	})
}

func TestOutageIsLoggedOnceAtEachEnd(t *testing.T) {
	t.Parallel()
	eachWayDown(t, func(t *testing.T, s harness.Site, down func(*faultnet.Network)) {
		var log lockedBuffer
		f := harness.NewFleet(t, s, lease.PerSecond(100), lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		a := f.Join()
		f.Offer([]*harness.Node{a}, 10*time.Millisecond, harness.Key, "other")
		time.Sleep(time.Second)
		assert.Empty(t, log.lines())

		down(a.Network)
		time.Sleep(10 * time.Second)
		require.Len(t, log.lines(), 1)
		assert.Regexp(t, "level=(WARN|ERROR)", log.lines()[0])

		a.Network.Heal()
		time.Sleep(10 * time.Second)
		require.Len(t, log.lines(), 2)
		for _, line := range log.lines() {
			assert.Contains(t, line, harness.FleetName)
			assert.NotContains(t, line, harness.Key)
		}
	})
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) lines() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(strings.Lines(b.text.String()))
}
