package e2e_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestRestartWithNoDataCostsAtMostOneBurst(t *testing.T) {
	t.Parallel()
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		t.Parallel()
		f, nodes := harness.Loaded(t, harness.SiteAt(server.Addr()), harness.Key)
		server.Restart(t)
		harness.AwaitLeased(nodes, harness.Key)
		assert.LessOrEqual(t, f.All().Over(f.Limit), float64(f.Limit.Burst))
		f.FailedOnlyAsUnavailable()
	})
}

// Connections stay open through each of these, and Redis answers promptly.
func TestServerThatRejectsWritesIsAnOutageAndHeals(t *testing.T) {
	t.Parallel()
	// A primary that never finishes a sync, so that its replica keeps its data.
	host, port, err := net.SplitHostPort(redistest.Mini(t).Addr())
	require.NoError(t, err)
	for cause, trouble := range map[string]struct{ start, end []any }{
		"READONLY":   {[]any{"REPLICAOF", host, port}, []any{"REPLICAOF", "NO", "ONE"}},
		"OOM":        {[]any{"CONFIG", "SET", "maxmemory", 1}, []any{"CONFIG", "SET", "maxmemory", 0}},
		"NOREPLICAS": {[]any{"CONFIG", "SET", "min-replicas-to-write", 1}, []any{"CONFIG", "SET", "min-replicas-to-write", 0}},
	} {
		t.Run(cause, func(t *testing.T) {
			redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
				t.Parallel()
				hot, nodes := harness.Loaded(t, harness.SiteAt(server.Addr()), "hot")
				f := harness.NewFleet(t, hot.Site, lease.PerHour(10), lease.WithLeaseSize(1), harness.NoTimeout)
				a := f.Join()
				assert.Equal(t, 3, a.Take(harness.Key, 3))

				require.NoError(t, f.Redis.Do(t.Context(), trouble.start...).Err())
				start := time.Now()
				a.Call(harness.Key, 1)
				a.NoticeOutage()
				a.Call(harness.Key, 1)
				for _, c := range f.Since(start) {
					assert.Equal(t, lease.Unavailable, c.Reason)
					assert.ErrorIs(t, c.Err, lease.ErrUnavailable)
					assert.ErrorContains(t, c.Err, cause)
				}
				harness.Eventually(t, "a node with a lease names the cause", func() bool {
					failed := hot.Since(start).Failed()
					return len(failed) > 0 && strings.Contains(failed[len(failed)-1].Err.Error(), cause)
				})
				assert.True(t, a.Stats().Outage, "a probe must not mistake a server that only reads for a healthy one")

				require.NoError(t, f.Redis.Do(t.Context(), trouble.end...).Err())
				a.AwaitRecovery()
				assert.Equal(t, 7, a.Take(harness.Key, 20))
				assert.EqualValues(t, 1, a.Stats().Outages)
				harness.AwaitLeased(nodes, "hot")
				hot.NeverOver()
				hot.FailedOnlyAsUnavailable()
			})
		})
	}
}

func TestBadKeyIsNamedHarmsNoOtherAndHeals(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(3), harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		ctx := t.Context()
		a.Take("sample", 1)
		sample := f.Redis.Get(ctx, f.Store.Key(harness.FleetName, "sample")).Val()
		require.True(t, strings.HasPrefix(sample, "1,"), "the stored format starts with its version: %s", sample)

		for key, bad := range map[string]struct {
			command string
			args    []any
			cause   string
		}{
			"list":   {"RPUSH", []any{"x"}, "foreign"},
			"text":   {"SET", []any{"hello"}, "foreign"},
			"number": {"SET", []any{"42"}, "foreign"},
			"array":  {"SET", []any{`1,"x"`}, "foreign"},
			"hash":   {"HSET", []any{"name", "x"}, "foreign"},
			"newer":  {"SET", []any{"2" + sample[1:]}, "version"},
		} {
			stored := f.Store.Key(harness.FleetName, key)
			require.NoError(t, f.Redis.Do(ctx, append([]any{bad.command, stored}, bad.args...)...).Err())

			// The neighbours share round trips with the bad key.
			harness.AtOnce(append(harness.ManyKeys(10), ""), func(neighbour string) {
				if neighbour != "" {
					assert.Equal(t, 3, a.Take(key+neighbour, 5))
					return
				}
				for range 10 {
					c := a.Call(key, 1)
					assert.False(t, c.Allowed, key)
					assert.ErrorContains(t, c.Err, bad.cause, key)
				}
			})
			assert.EqualValues(t, -1, f.Redis.PTTL(ctx, stored).Val(), "%s must be left as it is", key)

			require.NoError(t, f.Redis.Del(ctx, stored).Err())
			harness.Eventually(t, key+" heals", func() bool { return a.Call(key, 1).Allowed })
			assert.Equal(t, 2, a.Take(key, 5), key)
		}
		assert.Zero(t, a.Stats().Outages)
	})
}

func TestLeasedKeyIsOverwrittenUnderLoad(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		s.Options = []lease.Option{harness.NoTimeout}
		f, nodes := harness.Loaded(t, s, harness.Key, "other")
		stored := f.Store.Key(harness.FleetName, harness.Key)
		require.NoError(t, f.Redis.Set(t.Context(), stored, "hello", 0).Err())
		harness.Eventually(t, "the leases run out", func() bool { return len(f.All().Failed()) >= 50 })

		require.NoError(t, f.Redis.Del(t.Context(), stored).Err())
		harness.AwaitLeased(nodes, harness.Key, "other")
		for _, c := range f.All().Failed() {
			require.Equal(t, harness.Key, c.Key)
			require.ErrorIs(t, c.Err, lease.ErrBadBucket)
		}
		assert.LessOrEqual(t, f.All().Over(f.Limit), float64(f.Limit.Burst))
		assert.Zero(t, nodes[0].Stats().Outages)
	})
}

// Only miniredis has a clock that a test can set.
func TestRedisClockStepsBack(t *testing.T) {
	t.Parallel()
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(10))
		a := f.Join()
		require.True(t, a.Call(harness.Key, 10).Allowed)

		stepClock(t, s, -time.Hour)
		// Redis learns of the step from this call. A would refuse it from memory.
		c := f.Join().Call(harness.Key, 1)
		assert.False(t, c.Allowed)
		harness.AssertBetween(t, 90*time.Millisecond, c.RetryAfter, 100*time.Millisecond, "RetryAfter")

		time.Sleep(time.Second)
		assert.Equal(t, 10, a.Take(harness.Key, 20))
		harness.AssertBetween(t, time.Millisecond, a.Call(harness.Key, 1).RetryAfter, time.Second, "RetryAfter")
	})
}

func TestRedisClockStepsUnderLoad(t *testing.T) {
	t.Parallel()
	for step, extra := range map[time.Duration]float64{-time.Hour: 0, -300 * time.Millisecond: 0, time.Hour: 100} {
		t.Run(step.String(), func(t *testing.T) {
			harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
				f := harness.NewFleet(t, s, lease.PerSecond(200).WithBurst(100))
				nodes := f.JoinMany(3)
				f.Offer(nodes, 4*time.Millisecond, harness.Key)
				time.Sleep(3 * time.Second)

				stepClock(t, s, step)
				nodes[2].Crash() // its lease must not last an hour
				time.Sleep(3 * harness.DefaultTTL)
				after := f.During(2 * time.Second)

				assert.InEpsilon(t, 400, after.Admitted(), 0.05)
				assert.Len(t, f.Bucket(harness.Key).Leases, 2)
				assert.LessOrEqual(t, f.All().Over(f.Limit), extra)
				for _, c := range f.All().By(nodes[0]) {
					require.NoError(t, c.Err)
					require.Less(t, c.RetryAfter, 2*time.Second)
				}
			})
		})
	}
}

// stepClock moves Redis's clock by step, from where it runs on.
func stepClock(t *testing.T, s harness.Site, step time.Duration) {
	s.Virtual.SetTime(time.Now().Add(step))
	go func() {
		for tick := time.Tick(time.Millisecond / 4); t.Context().Err() == nil; {
			s.Virtual.SetTime((<-tick).Add(step))
		}
	}()
}
