package e2e_test

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestAFullConnectionPoolIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	const cause = "pool has no free connection"
	harness.InVirtualTime(t, func(t *testing.T, s harness.Site) {
		silent := harness.NewFleet(t, s, lease.PerHour(10)).Join()
		silent.Network.Freeze()
		assert.EqualError(t, silent.Call(harness.Key, 1).Err, "the store is unavailable: no reply within 250ms")

		client := s.Client(t).(*redis.Client)
		a := harness.NewFleet(t, harness.Site{Connect: func() redis.UniversalClient { return client }}, lease.PerHour(10)).Join()
		var held []*redis.Conn
		for range client.Options().PoolSize {
			held = append(held, client.Conn())
			require.NoError(t, held[len(held)-1].Ping(t.Context()).Err())
		}
		for range 5 {
			assert.ErrorContains(t, a.Call(harness.Key, 1).Err, cause+": "+strconv.Itoa(len(held))+" in use")
		}
		assert.ErrorContains(t, a.Reset(t.Context(), harness.Key), cause)

		require.NoError(t, held[0].Close())
		a.AwaitRecovery()
		assert.Equal(t, 10, a.Take(harness.Key, 20))
	})
}

func TestShardsBehindAWrapperOrAProxyKeepTheLimit(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(t *testing.T, x, y *redistest.Server) func() redis.UniversalClient{
		"wrapped ring": func(_ *testing.T, x, y *redistest.Server) func() redis.UniversalClient {
			return func() redis.UniversalClient {
				return struct{ redis.UniversalClient }{redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"x": x.Addr(), "y": y.Addr()}})}
			}
		},
		"proxy": func(t *testing.T, x, y *redistest.Server) func() redis.UniversalClient {
			proxy := redistest.Proxy(t, redistest.ForwardKeyless, x, y)
			return func() redis.UniversalClient { return proxy.Client(t) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := harness.NewFleet(t, harness.Site{Connect: connect(t, redistest.Real(t), redistest.Real(t))}, lease.PerHour(5), harness.NoTimeout, harness.NoLapse)
			for _, n := range f.JoinMany(3) {
				harness.AtOnce(harness.ManyKeys(100), func(key string) { n.Take(key, 10) })
			}
			assert.Equal(t, 500, f.All().Admitted())
		})
	}
}
