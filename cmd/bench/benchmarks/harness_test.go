// Package benchmarks holds Go benchmarks of the calls that "bench speed" leaves
// out, each beside its peer. They start their own redis-server.
//
//	go test -run '^$' -bench . ./cmd/bench/benchmarks
package benchmarks

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

var (
	ample   = lease.PerSecond(1_000_000_000) // more than any machine asks for
	perUser = lease.PerSecond(10).WithBurst(20)
)

// manyCallers is enough for the calls of every limiter to share round trips.
const manyCallers = 256

// A call is one use of a limiter. One that decides nothing reports true.
type call func(ctx context.Context, key string) (admitted bool, err error)

func openServer(b *testing.B) *testbed.Server {
	server, err := testbed.Open(b.Context(), "redis://"+redistest.Real(b).Addr())
	require.NoError(b, err)
	b.Cleanup(server.Close)
	return server
}

func newClient(b *testing.B, server *testbed.Server) *redis.Client {
	rdb := redis.NewClient(server.Options(nil))
	b.Cleanup(func() { require.NoError(b, rdb.Close()) })
	return rdb
}

// newLimiter returns a limiter whose keys nothing else has used.
func newLimiter(b *testing.B, server *testbed.Server, limit lease.Limit, opts ...lease.Option) *lease.Limiter {
	store := redisstore.New(newClient(b, server), redisstore.WithPrefix(server.NewPrefix()))
	lim, err := testbed.NewLimiter(store, "api", limit, opts...)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, lim.Close()) })
	return lim
}

// timeHot times one caller who calls one key again and again. It reports the
// share of refusals, which shows whether the calls took the path that was meant.
func timeHot(b *testing.B, c call) {
	ctx, refused := b.Context(), 0
	b.ReportAllocs()
	for b.Loop() {
		admitted, err := c(ctx, "user:42")
		if err != nil {
			b.Fatal(err)
		}
		if !admitted {
			refused++
		}
	}
	b.ReportMetric(float64(refused)/float64(b.N), "refusals/op")
}

// timeCold times many callers who call each key once, and must all be admitted.
func timeCold(b *testing.B, c call) {
	ctx := b.Context()
	var keys atomic.Int64
	b.SetParallelism(max(1, manyCallers/runtime.GOMAXPROCS(0)))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		failed := false
		for pb.Next() {
			admitted, err := c(ctx, "user:"+strconv.FormatInt(keys.Add(1), 10))
			if !failed && (err != nil || !admitted) {
				failed = true
				b.Errorf("a new key was not admitted: %v", err)
			}
		}
	})
}
