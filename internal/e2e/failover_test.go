//go:build unix

package e2e_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// A managed Redis fails over by pointing its name at the promoted replica. The old
// primary stays up as a replica, so nothing closes the connections to it.
func TestFailoverBehindADNSName(t *testing.T) {
	t.Parallel()
	redistest.EachReal(t, func(t *testing.T, old *redistest.Server) {
		for _, batching := range []string{"one call", "pipeline"} {
			t.Run(batching, func(t *testing.T) {
				old.Restart(t)
				promoted := old.Twin(t)
				promoted.Follow(t, old)
				var resolved atomic.Pointer[redistest.Server]
				resolved.Store(old)
				dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, resolved.Load().Addr())
				}
				s := harness.Site{Connect: func() redis.UniversalClient {
					client := redis.NewClient(&redis.Options{Addr: old.Addr(), Dialer: dial})
					if batching == "pipeline" {
						return mayRouteByKey{client}
					}
					return client
				}}
				a := harness.NewFleet(t, s, lease.PerHour(10), lease.WithLeaseSize(1), harness.NoTimeout).Join()
				takeTwoAtOnce := func(x, y string) error {
					_, err := lease.AllowAll(t.Context(), lease.Check{Limiter: a.Limiter, Key: x}, lease.Check{Limiter: a.Limiter, Key: y})
					return err
				}
				require.NoError(t, takeTwoAtOnce("a", "b"))
				require.Equal(t, 3, a.Take(harness.Key, 3))
				promoted.CatchUp(t, old)

				require.NoError(t, promoted.Client(t).Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
				old.Follow(t, promoted)
				resolved.Store(promoted)

				assert.NoError(t, takeTwoAtOnce("c", "d"))
				assert.Equal(t, 7, a.Take(harness.Key, 20))
				assert.Zero(t, a.Stats().Outages)
			})
		}
	})
}

// mayRouteByKey refuses a transaction with no key as a Ring does, so the store sends
// its batches as pipelines.
type mayRouteByKey struct{ redis.UniversalClient }

func (mayRouteByKey) Watch(context.Context, func(*redis.Tx) error, ...string) error {
	return redis.TxFailedErr
}

func TestSentinelFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testing.T, *redistest.Server){
		"killed": func(_ *testing.T, s *redistest.Server) { s.Kill() },
		"frozen": func(t *testing.T, s *redistest.Server) { s.Freeze(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pair := redistest.Sentinel(t)
			f, nodes := harness.Loaded(t, harness.Site{Connect: func() redis.UniversalClient { return pair.Client(t) }}, harness.Key)

			fail(t, pair.Primary)
			promoted := pair.Replica.Client(t)
			harness.Eventually(t, "the replica is promoted", func() bool {
				return promoted.InfoMap(t.Context(), "replication").Item("Replication", "role") == "master"
			})
			harness.AwaitLeased(nodes, harness.Key)
			assert.LessOrEqual(t, f.All().Over(f.Limit), float64(f.Limit.Burst), "a replica may lag by a burst")
			f.FailedOnlyAsUnavailable()
		})
	}
}

func TestSingleServerFrozenUnderLoad(t *testing.T) {
	t.Parallel()
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		t.Parallel()
		f, nodes := harness.Loaded(t, harness.SiteAt(server.Addr()), harness.Key)
		server.Freeze(t)
		for _, n := range nodes {
			n.NoticeOutage()
		}
		server.Thaw(t)
		harness.AwaitLeased(nodes, harness.Key)
		f.NeverOver()
		f.FailedOnlyAsUnavailable()
	})
}
