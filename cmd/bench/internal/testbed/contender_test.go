package testbed_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// Each contender runs twice in turn on one bucket, which hardly refills.
func TestNodesShareOneBucketUnderThePrefix(t *testing.T) {
	const burst, first, second = 250, 30, 300
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		server, err := testbed.Open(t.Context(), "redis://"+s.Addr())
		require.NoError(t, err)
		defer server.Close()
		rdb := s.Client(t)

		for name, want := range map[string]struct{ admitted, fewestCalls, mostCalls int64 }{
			"redis_rate":           {burst, first + second, first + second},
			"redis_rate-pipelined": {burst, first + second, first + second},
			"rueidislimiter":       {burst / 2, first + second, first + second},
			"prefetch-100":         {burst - 70, 153, 153}, // 70 strand on the first node, and each refusal is a call
			"tokenlease-1":         {burst, first + second, first + second},
			"tokenlease-10":        {burst, burst / 20, first + second},
			"tokenlease":           {burst, 2, first + second},
		} {
			c, err := testbed.ContenderNamed(name)
			require.NoError(t, err)
			if c.NeedsRealRedis && !s.IsReal() {
				continue
			}
			t.Run(c.Name, func(t *testing.T) {
				require.NoError(t, server.Sweep(t.Context()))
				config := testbed.NodeConfig{Prefix: server.NewPrefix(), Limit: lease.PerHour(1).WithBurst(burst), Callers: 1}
				var admitted, calls int64
				for _, requests := range []int{first, second} {
					network := server.Network(0)
					config.Redis = server.Options(network)
					node, err := c.Open(config)
					require.NoError(t, err)
					_, err = node.Allow(t.Context(), "loads the script")
					require.NoError(t, err)
					before := network.Counts().Scripts
					for range requests {
						ok, err := node.Allow(t.Context(), "key")
						require.NoError(t, err)
						if ok {
							admitted++
						}
					}
					calls += network.Counts().Scripts - before
					require.NoError(t, node.Close())
				}
				assert.Equal(t, want.admitted, admitted)
				assert.GreaterOrEqual(t, calls, want.fewestCalls)
				assert.LessOrEqual(t, calls, want.mostCalls)

				keys := rdb.Keys(t.Context(), "*").Val()
				require.NotEmpty(t, keys)
				for _, key := range keys {
					assert.True(t, strings.HasPrefix(key, config.Prefix), key)
					assert.Positive(t, rdb.TTL(t.Context(), key).Val(), key)
				}
			})
		}
	})
}

func TestTimeoutBoundsAPeerOnAFrozenNetwork(t *testing.T) {
	server, err := testbed.Open(t.Context(), "redis://"+redistest.Real(t).Addr())
	require.NoError(t, err)
	defer server.Close()
	for _, c := range []testbed.Contender{testbed.RedisRate, testbed.Rueidis, testbed.Prefetch} {
		network := server.Network(0)
		options := server.Options(network)
		options.ReadTimeout = time.Hour // only Timeout can end the call
		node, err := c.Open(testbed.NodeConfig{Redis: options, Prefix: server.NewPrefix(), Limit: lease.PerSecond(10), Callers: 1, Timeout: 10 * time.Millisecond})
		require.NoError(t, err)
		network.Freeze()
		_, err = node.Allow(t.Context(), "key")
		assert.Error(t, err, c.Name)
		network.Heal()
		assert.NoError(t, node.Close())
	}
}

func TestUnknownName(t *testing.T) {
	for _, name := range []string{"", "tokenlease-0", "tokenlease-x"} {
		_, err := testbed.ContenderNamed(name)
		assert.ErrorContains(t, err, "choose from redis_rate,")
	}
}

func TestTLS(t *testing.T) {
	s, _ := redistest.TLS(t)
	server, err := testbed.Open(t.Context(), "rediss://"+s.Addr()+"?skip_verify=true")
	require.NoError(t, err)
	defer server.Close()
	for _, c := range []testbed.Contender{testbed.RedisRate, testbed.Rueidis, testbed.Tokenlease} {
		network := server.Network(0)
		node, err := c.Open(testbed.NodeConfig{Redis: server.Options(network), Prefix: server.NewPrefix(), Limit: lease.PerSecond(10), Callers: 1})
		require.NoError(t, err)
		assert.Eventually(t, func() bool { admitted, _ := node.Allow(t.Context(), "key"); return admitted }, time.Minute, time.Millisecond, c.Name)
		assert.Positive(t, network.Counts().Scripts, c.Name)
		assert.NoError(t, node.Close())
	}
}
