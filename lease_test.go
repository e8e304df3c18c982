// Package tokenlease_test drives whole fleets of limiters through the public
// API. A, B and C are nodes, and every bucket starts full.
package tokenlease_test

import (
	"context"
	"fmt"
	"math"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// adaptive stands for the default lease in a list of lease sizes.
const adaptive = 0

// leasable is a burst that is large enough for an adaptive lease, even with no refill.
const leasable = 400

// eachLeaseSize runs test everywhere for each size. Its fleets have that size.
func eachLeaseSize(t *testing.T, sizes []int, test func(t *testing.T, s harness.Site, size int)) {
	for _, size := range sizes {
		name := fmt.Sprint("size=", size)
		if size == adaptive {
			name = "adaptive"
		}
		t.Run(name, func(t *testing.T) {
			harness.Everywhere(t, func(t *testing.T, s harness.Site) {
				if size != adaptive {
					s.Options = []lease.Option{lease.WithLeaseSize(size)}
				}
				test(t, s, size)
			})
		})
	}
}

func TestNoWindowIsOverForAnyLeaseSize(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 1, 2, 7, 50, 1000}, func(t *testing.T, s harness.Site, _ int) {
		f := harness.NewFleet(t, s, lease.PerSecond(500).WithBurst(100), harness.NoTimeout)
		nodes := f.JoinMany(4)
		start := time.Now()
		for range 2 { // leases fill while it is quiet, and a flood then spends them all at once
			stop := f.Offer(nodes, 25*time.Millisecond, harness.Key)
			time.Sleep(300 * time.Millisecond)
			stop()
			stop = f.Offer(nodes, time.Millisecond, harness.Key)
			time.Sleep(200 * time.Millisecond)
			stop()
		}
		f.NeverOver()
		assert.Empty(t, f.All().Failed())
		least := min(f.Limit.Burst, len(f.All())) // a busy machine may make fewer calls than the burst
		if s.Virtual != nil {
			least = 400 // of about 490 that one central bucket admits
		}
		harness.AssertBetween(t, least, f.All().Admitted(), 100+int(500*time.Since(start).Seconds()), "admitted")
	})
}

func TestIdleLeasesDoNotAddToTheBurst(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(100), lease.WithLeaseSize(10), lease.WithLeaseTTL(5*time.Second), harness.NoTimeout)
		nodes := f.JoinMany(10)
		for _, n := range nodes {
			n.Warm(harness.Key)
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)

		stop := f.Offer(nodes, time.Millisecond/2, harness.Key)
		flood := f.During(100 * time.Millisecond)
		stop()
		f.NeverOver()
		if s.Virtual != nil {
			harness.AssertBetween(t, 100, flood.Admitted(), 110, "admitted in the flood")
		}
	})
}

func TestConcurrentCallersWithSlowRepliesLoseNothing(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 10}, func(t *testing.T, s harness.Site, size int) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: leasable}, harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		a.Network.SetLatency(30 * time.Millisecond)
		harness.AtOnce(slices.Repeat([]string{harness.Key}, 50), func(key string) {
			a.Take(key, 1)
			if size != adaptive {
				assert.LessOrEqual(t, a.Stats().CrashLoss, float64(size))
			}
		})
		assert.Equal(t, 50, f.All().Admitted())
		if size != adaptive {
			harness.AssertBetween(t, float64(leasable-50-size), f.Bucket(harness.Key).Level, leasable-50, "tokens in Redis")
		}
		require.NoError(t, a.Close())
		assert.Equal(t, leasable-50, f.Join().Take(harness.Key, leasable))
	})
}

func TestRaceForANewKeyIsExact(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 1, 3, 10}, func(t *testing.T, s harness.Site, _ int) {
		f := harness.NewFleet(t, s, lease.PerHour(10), harness.NoTimeout, harness.NoLapse)
		harness.AtOnce(f.JoinMany(8), func(n *harness.Node) { n.Take(harness.Key, 20) })
		assert.Equal(t, 10, f.All().Admitted())
	})
}

func TestCloseLosesNothing(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 2, 20, 1000}, func(t *testing.T, s harness.Site, _ int) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: leasable}, harness.NoTimeout, harness.NoLapse)
		a, keys := f.Join(), harness.ManyKeys(3)
		for _, key := range keys {
			a.Warm(key)
		}
		require.NoError(t, a.Close())
		for _, key := range keys {
			b := f.Bucket(key)
			assert.Empty(t, b.Leases)
			assert.Equal(t, float64(leasable-f.All().On(key).Admitted()), b.Level)
		}
	})
}

func TestCrashLosesAtMostTheBound(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 5, 20}, func(t *testing.T, s harness.Site, size int) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: leasable}, harness.NoTimeout)
		a := f.Join()
		spent := a.Warm(harness.Key)
		a.Network.Cut()
		bound := a.Stats().CrashLoss
		a.Crash()
		harness.Eventually(t, "the lease lapses", func() bool { return len(f.Bucket(harness.Key).Leases) == 0 })

		lost := leasable - spent - f.Remaining(harness.Key)
		harness.AssertBetween(t, 1, lost, int(math.Ceil(bound)), "tokens lost")
		if size == adaptive {
			assert.LessOrEqual(t, lost, leasable/20)
		} else {
			assert.LessOrEqual(t, bound, float64(size))
		}
	})
}

func TestRepeatedGiveBackCountsOnce(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(100), lease.WithLeaseSize(20), harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		assert.Equal(t, 5, a.Take(harness.Key, 5))
		require.NoError(t, a.Close())
		if s.Virtual != nil {
			require.Positive(t, a.Stats().TokensReturned)
		}
		require.NoError(t, a.Network.RepeatLast(t.Context()))
		assert.Equal(t, 95, f.Join().Take(harness.Key, 120))
	})
}

func TestMessagesThatOutliveTheirLeaseMintNothing(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(10), lease.WithLeaseSize(4), lease.WithLeaseTTL(2*time.Second))
		a := f.Join()
		a.Warm(harness.Key)
		a.Network.Hold()
		before := a.Network.Counts().Scripts
		sent := func(scripts int64) func() bool {
			return func() bool { return a.Network.Counts().Scripts >= before+scripts }
		}
		harness.Eventually(t, "a renewal is sent", sent(1))
		require.Error(t, a.Close())
		harness.Eventually(t, "a give-back is sent", sent(2))

		harness.Eventually(t, "the bucket is full again", func() bool { return !f.Bucket(harness.Key).Stored })
		require.True(t, f.Join(harness.NoTimeout).Call(harness.Key, 10).Allowed)
		a.Network.Heal()
		time.Sleep(20 * time.Millisecond)
		extra := f.Remaining(harness.Key)
		f.NeverOver()
		if s.Virtual != nil {
			assert.Zero(t, extra)
		}
	})
}

func TestLeasedKeyAnswersWhileAnotherWaitsForRedis(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(100), lease.WithLeaseSize(20), harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		a.Warm(harness.Key)
		a.Network.Freeze()
		cold := a.CallInBackground("new")

		start := time.Now()
		assert.Equal(t, 10, a.Take(harness.Key, 10))
		if s.Virtual != nil {
			assert.Zero(t, time.Since(start))
		}
		assert.Empty(t, f.All().On("new"), "the new key still waits")
		a.Network.Heal()
		assert.True(t, cold().Allowed)
	})
}

func TestLowPoolRefillsBehindAnotherKeysSync(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(100), lease.WithLeaseSize(20), harness.NoTimeout, lease.WithLeaseTTL(time.Hour))
		a := f.Join()
		a.Warm(harness.Key)
		leased := a.Stats().TokensLeased
		a.Network.Freeze()
		cold := a.CallInBackground("other")
		assert.Equal(t, 17, a.Take(harness.Key, 17))
		a.Network.Heal()

		assert.True(t, cold().Allowed)
		harness.Eventually(t, "the pool is refilled", func() bool { return a.Stats().TokensLeased > leased })
	})
}

// The replies are held until the test lets them go. A fixed latency would race with
// the store timeout, which stretches when the process is short of a core.
func TestLateRepliesHoldNoCallAndAddNothing(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: 10})
		a := f.Join()
		harness.Eventually(t, "A is connected", func() bool { return a.Call("other", 1).Err == nil })
		a.Network.HoldReplies()

		inFlight := a.CallInBackground(harness.Key)
		queued := a.Call(harness.Key, 1)
		for _, c := range []harness.Call{inFlight(), queued} {
			assert.ErrorIs(t, c.Err, lease.ErrUnavailable)
			assert.False(t, c.Allowed)
		}
		if s.Virtual != nil {
			assert.Equal(t, harness.DefaultStoreTimeout, inFlight().Took())
			assert.Equal(t, inFlight().End, queued.End)
		}
		harness.Eventually(t, "the script has run", func() bool { return f.Bucket(harness.Key).Stored })

		a.Network.Heal()
		harness.Eventually(t, "the token is back", func() bool { return f.Bucket(harness.Key).Level == 10 })
		answer := func() (c harness.Call) {
			harness.Eventually(t, "Redis answers A in time", func() bool {
				c = a.Call(harness.Key, 1)
				return c.Err == nil
			})
			return c
		}
		assert.True(t, answer().Allowed)
		assert.Equal(t, 9, f.Remaining(harness.Key))
		assert.False(t, answer().Allowed)
		assert.Zero(t, a.Stats().TokensLeased)
	})
}

func TestCallerThatLeavesBeforeTheReplySpendsNothing(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: 10}, harness.NoTimeout)
		a := f.Join()
		a.Take("other", 1) // loads the script, so that the held reply is not NOSCRIPT
		a.Network.HoldReplies()

		// On a slow machine a deadline can pass before the call is sent.
		const patience = 25 * time.Millisecond
		harness.Eventually(t, "the script has run", func() bool {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			d, err := a.Allow(ctx, harness.Key)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.False(t, d.Allowed)
			if s.Virtual != nil {
				assert.Equal(t, patience, time.Since(start))
			}
			return f.Bucket(harness.Key).Level == 9
		})

		a.Network.Heal()
		harness.Eventually(t, "the bucket is full again", func() bool { return !f.Bucket(harness.Key).Stored })
		assert.Equal(t, 10, f.Remaining(harness.Key))
		assert.Zero(t, a.Take(harness.Key, 1))
	})
}

func TestScriptFlushCostsNoToken(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(3), harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		flush := func() { require.NoError(t, f.Redis.ScriptFlush(t.Context()).Err()) }
		for range 5 {
			a.Take(harness.Key, 1)
			flush()
		}
		assert.Equal(t, 3, f.All().Admitted())

		keys := harness.ManyKeys(20)
		var batch []lease.Check
		for _, key := range keys {
			batch = append(batch, lease.Check{Limiter: a.Limiter, Key: key})
		}
		d, err := lease.AllowAll(t.Context(), batch...)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
		flush()
		harness.AtOnce(keys, func(key string) { assert.Equal(t, 2, a.Take(key, 4), key) })
	})
}

func TestDeletedKeyCostsAtMostOneBurst(t *testing.T) {
	t.Parallel()
	eachLeaseSize(t, []int{adaptive, 20}, func(t *testing.T, s harness.Site, _ int) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: leasable}, harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		a.Warm(harness.Key)
		a.Take(harness.Key, 30)
		before := f.All().Admitted()
		require.EqualValues(t, 1, f.Redis.Del(t.Context(), f.Store.Key(harness.FleetName, harness.Key)).Val())
		a.Take(harness.Key, 2*leasable)
		harness.AssertBetween(t, before+leasable, f.All().Admitted(), before+leasable+20, "admitted with a new burst and the old lease")
	})
}

func TestRateOfZeroIsAHardQuota(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.Limit{Rate: 0, Burst: 1}, harness.NoTimeout)
		a := f.Join()
		assert.Equal(t, 1, a.Take(harness.Key, 10))
		if s.Virtual != nil {
			time.Sleep(time.Hour)
		}
		for _, n := range []*harness.Node{a, f.Join()} {
			c := n.Call(harness.Key, 1)
			assert.False(t, c.Allowed)
			assert.Equal(t, lease.Never, c.RetryAfter)
		}
		assert.EqualValues(t, -1, f.Redis.PTTL(t.Context(), f.Store.Key(harness.FleetName, harness.Key)).Val(), "the key must not expire")

		c := harness.NewFleet(t, s, lease.PerSecond(0), harness.NoTimeout).Join().Call("none", 1)
		assert.False(t, c.Allowed)
		assert.Equal(t, lease.Never, c.RetryAfter)
	})
}

func TestBadLimitsAndOptionsNameTheCause(t *testing.T) {
	t.Parallel()
	good := lease.PerSecond(10)
	for _, bad := range []struct {
		cause  string
		limit  lease.Limit
		option lease.Option
	}{
		{"rate", lease.Limit{Rate: -1, Burst: 1}, harness.NoTimeout},
		{"rate", lease.Limit{Rate: rate.Limit(math.NaN()), Burst: 1}, harness.NoTimeout},
		{"rate", lease.Limit{Rate: rate.Limit(math.Inf(-1)), Burst: 1}, harness.NoTimeout},
		{"burst", lease.Limit{Rate: 1, Burst: -1}, harness.NoTimeout},
		{"burst", lease.Limit{Rate: 1, Burst: math.MaxInt}, harness.NoTimeout},
		{"size", good, lease.WithLeaseSize(-1)},
		{"ttl", good, lease.WithLeaseTTL(-time.Second)},
		{"keys", good, lease.WithMaxKeys(-1)},
		{"timeout", good, lease.WithStoreTimeout(-time.Second)},
		{"node", good, lease.WithOutagePolicy(lease.FailLocal(0))},
	} {
		_, err := lease.New(leasetest.NewStore(), harness.FleetName, bad.limit, bad.option)
		if assert.Error(t, err, bad.cause) {
			assert.Contains(t, strings.ToLower(err.Error()), bad.cause)
		}
	}
	_, err := lease.New(leasetest.NewStore(), harness.FleetName, lease.PerSecond(math.MaxInt))
	assert.Error(t, err)
}

func TestBadCallsTakeAndMintNothing(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: leasable}, harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		misuse := func() {
			assert.ErrorIs(t, a.Call(harness.Key, leasable+1).Err, lease.ErrExceedsBurst)
			assert.ErrorIs(t, a.Call(harness.Key, math.MaxInt).Err, lease.ErrExceedsBurst)
			assert.Error(t, a.Call(harness.Key, -1).Err)
			assert.Error(t, a.Call(harness.Key, math.MinInt).Err)
			assert.ErrorContains(t, a.Call(harness.Key, 0).Err, "count")
		}
		misuse()
		a.Warm(harness.Key)
		misuse()
		a.Take(harness.Key, 2*leasable)
		assert.Equal(t, leasable, f.All().Admitted())

		longest := strings.Repeat("k", lease.MaxKeyLength)
		assert.Equal(t, 1, a.Take(longest, 1))
		assert.ErrorIs(t, a.Call(longest+"k", 1).Err, lease.ErrInvalidKey)
	})
}

func TestRefillIsExactAtExtremeRates(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		for _, limit := range []lease.Limit{
			{Rate: 1e-7, Burst: 1},
			{Rate: 65_536, Burst: 100_000_000},
			{Rate: 1e9, Burst: 1e12},
		} {
			f, key := harness.NewFleet(t, s, limit, harness.NoTimeout), limit.String()
			a := f.Join()
			a.Network.SetLatency(0)
			drain := a.Call(key, limit.Burst)
			require.True(t, drain.Allowed, key)
			time.Sleep(50 * time.Millisecond)

			// In virtual time the two bounds meet. Redis's clock counts microseconds.
			least := time.Since(drain.End) - time.Microsecond
			again := a.Call(key, limit.Burst)
			level := f.Bucket(key).Level
			most := time.Since(drain.Start) + time.Microsecond

			perSecond := float64(limit.Rate)
			harness.AssertBetween(t, perSecond*least.Seconds(), level, perSecond*most.Seconds(), key+": level")
			fill := time.Duration(float64(limit.Burst) / perSecond * float64(time.Second))
			assert.False(t, again.Allowed, key)
			rounding := fill / 1e9 // a billionth of the burst
			harness.AssertBetween(t, fill-most-rounding, again.RetryAfter, fill-least+time.Millisecond, key+": RetryAfter")
		}
	})
}

func TestInfiniteRateNeverCallsRedis(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		a := harness.NewFleet(t, s, lease.Limit{Rate: rate.Inf, Burst: 0}).Join()
		assert.Equal(t, 1000, a.Take(harness.Key, 1000))
		assert.True(t, a.Call(harness.Key, math.MaxInt).Allowed)
		require.NoError(t, a.Close())
		assert.Zero(t, a.Network.Counts())
	})
}

func TestSlowRateKeepsItsFractions(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		a := harness.NewFleet(t, s, lease.Limit{Rate: rate.Every(15 * time.Second), Burst: 3}).Join()
		assert.Equal(t, 3, a.Take(harness.Key, 5))
		time.Sleep(20 * time.Second)
		assert.Equal(t, 1, a.Take(harness.Key, 3))
		time.Sleep(10 * time.Second)
		assert.Equal(t, 1, a.Take(harness.Key, 3))
	})
}

func TestKeysThatRefillInMicrosecondsStillExpire(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(10_000).WithBurst(1), harness.NoTimeout)
		a := f.Join()
		harness.AtOnce(harness.ManyKeys(1000), func(key string) { a.Take(key, 1) })
		assert.Equal(t, 1000, f.All().Admitted())
		harness.Eventually(t, "Redis and the node hold no key", func() bool {
			keys, err := f.Redis.Keys(t.Context(), "*").Result()
			require.NoError(t, err)
			return len(keys) == 0 && a.Stats().Keys == 0
		})
	})
}

func TestHotKeyStaysOffTheNetworkAndThenGoesQuiet(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]struct{ perSecond, admitted int }{
		"admitted": {1250, 4 * 250 * 5},
		"refused":  {250, 250 * 5},
	} {
		t.Run(name, func(t *testing.T) {
			harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
				f := harness.NewFleet(t, s, lease.PerSecond(load.perSecond))
				nodes := f.JoinMany(4)
				stop := f.Offer(nodes, 4*time.Millisecond, harness.Key)
				time.Sleep(5 * time.Second)
				before := scriptsSent(nodes)
				steady := f.During(5 * time.Second)
				stop()

				assert.InEpsilon(t, load.admitted, steady.Admitted(), 0.03)
				harness.AssertBetween(t, 4*5, scriptsSent(nodes)-before, 100, "script calls for 5,000 decisions")
				if name == "admitted" {
					assert.Zero(t, steady.Longest(), "a call waited for Redis")
				}
				f.NeverOver()

				time.Sleep(5 * harness.DefaultTTL)
				before = scriptsSent(nodes)
				time.Sleep(time.Minute)
				assert.Equal(t, before, scriptsSent(nodes), "script calls while idle")
				assert.Empty(t, s.Virtual.Keys())
				assert.Zero(t, nodes[0].Stats().Keys)
			})
		})
	}
}

func scriptsSent(nodes []*harness.Node) (scripts int64) {
	for _, n := range nodes {
		scripts += n.Network.Counts().Scripts
	}
	return scripts
}

// Not parallel: it looks at every goroutine in the process.
func TestNoGoroutineOutlivesClose(t *testing.T) {
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(1000))
		for i := range 200 {
			a := f.Join()
			stalled := i%2 == 1
			a.Warm(fmt.Sprint(i))
			if stalled {
				a.Network.Freeze()
				require.ErrorIs(t, a.Call("new", 1).Err, lease.ErrUnavailable)
			}

			start := time.Now()
			assert.Equal(t, stalled, a.Close() != nil, "Close fails when it cannot give tokens back")
			assert.LessOrEqual(t, time.Since(start), 2*harness.DefaultStoreTimeout)
			synctest.Wait()
			var stacks strings.Builder
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			require.NotContains(t, stacks.String(), "tokenlease/lease.", "round %d", i)
			require.NotContains(t, stacks.String(), "tokenlease/internal/transport.", "round %d", i)

			assert.Equal(t, stalled, a.Close() != nil, "a second Close")
			require.ErrorIs(t, a.Call(harness.Key, 1).Err, lease.ErrClosed)
			require.ErrorIs(t, a.Call(fmt.Sprint(i), 1).Err, lease.ErrClosed)
			a.Network.Cut()
		}
	})
}

func TestCoreCompilesOnlyItsOwnDependencies(t *testing.T) {
	t.Parallel()
	modules := func(packages ...string) []string {
		list := exec.Command("go", append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)...)
		out, err := list.Output()
		require.NoError(t, err)
		return strings.Fields(string(out))
	}
	allowed := append(modules("github.com/redis/go-redis/v9"),
		"github.com/tokenlease/tokenlease", "github.com/puzpuzpuz/xsync/v4", "golang.org/x/time")
	assert.Subset(t, allowed, modules("./lease", "./redisstore"))
}
