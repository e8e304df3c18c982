package benchmarks

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
)

const cost = 5

// A feature is a way to call a limiter, and the nearest thing in x/time/rate.
type feature struct {
	name    string
	options []lease.Option
	ours    func(*lease.Limiter) call
	peer    func(context.Context, *rate.Limiter) bool
}

func features(limit lease.Limit) []feature {
	peerAllow := func(_ context.Context, lim *rate.Limiter) bool { return lim.Allow() }
	with := func(name string, option lease.Option) feature {
		return feature{name: name, options: []lease.Option{option}, ours: allowN(1), peer: peerAllow}
	}
	return []feature{
		{name: "AllowN", ours: allowN(cost), peer: func(_ context.Context, lim *rate.Limiter) bool { return lim.AllowN(time.Now(), cost) }},
		{name: "Wait", ours: wait, peer: func(ctx context.Context, lim *rate.Limiter) bool { return lim.Wait(ctx) == nil }},
		{name: "AllowNAndCharge", ours: allowNThen((*lease.Limiter).Charge), peer: func(_ context.Context, lim *rate.Limiter) bool {
			return lim.AllowN(time.Now(), cost) && lim.Reserve().OK()
		}},
		{name: "AllowNAndRefund", ours: allowNThen((*lease.Limiter).Refund), peer: func(_ context.Context, lim *rate.Limiter) bool {
			lim.ReserveN(time.Now(), cost).Cancel()
			return true
		}},
		with("WithShadow", lease.WithShadow()),
		with("WithWarmUp", lease.WithWarmUp(time.Second)),
		with("WithLimitFunc", lease.WithLimitFunc(func(string) lease.Limit { return limit })),
		with("WithObserver", lease.WithObserver(lease.Observer{Decision: func(string, lease.Decision, error) {}})),
	}
}

func allowN(n int) func(*lease.Limiter) call {
	return func(lim *lease.Limiter) call {
		return func(ctx context.Context, key string) (bool, error) {
			d, err := lim.AllowN(ctx, key, n)
			return d.Allowed, err
		}
	}
}

func wait(lim *lease.Limiter) call {
	return func(ctx context.Context, key string) (bool, error) { return true, lim.Wait(ctx, key) }
}

// allowNThen asks for tokens and then corrects their cost by one, as a service does.
func allowNThen(settle func(*lease.Limiter, context.Context, string, int) error) func(*lease.Limiter) call {
	return func(lim *lease.Limiter) call {
		return func(ctx context.Context, key string) (bool, error) {
			if d, err := lim.AllowN(ctx, key, cost); !d.Allowed {
				return false, err
			}
			return true, settle(lim, ctx, key, 1)
		}
	}
}

func BenchmarkHot(b *testing.B) {
	server := openServer(b)
	for _, f := range features(ample) {
		b.Run(f.name+"/tokenlease", func(b *testing.B) { timeHot(b, f.ours(newLimiter(b, server, ample, f.options...))) })
		b.Run(f.name+"/x-time-rate", func(b *testing.B) {
			buckets := &testbed.LocalBuckets{Limit: ample}
			timeHot(b, func(ctx context.Context, key string) (bool, error) { return f.peer(ctx, buckets.Get(key)), nil })
		})
	}
}

// The peer of every row is rueidislimiter's Allow, since it has no other call.
func BenchmarkCold(b *testing.B) {
	server := openServer(b)
	for _, f := range features(perUser) {
		b.Run(f.name, func(b *testing.B) { timeCold(b, f.ours(newLimiter(b, server, perUser, f.options...))) })
	}
	b.Run("rueidislimiter", func(b *testing.B) {
		node, err := testbed.Rueidis.Open(testbed.NodeConfig{Redis: server.Options(nil), Prefix: server.NewPrefix(), Limit: perUser, Callers: manyCallers})
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, node.Close()) })
		timeCold(b, node.Allow)
	})
}
