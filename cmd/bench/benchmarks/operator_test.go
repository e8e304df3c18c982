package benchmarks

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaseprom"
)

// No other limiter has these calls, so their peer is one bare Redis command.
func BenchmarkOperator(b *testing.B) {
	server := openServer(b)
	lim, rdb := newLimiter(b, server, perUser), newClient(b, server)
	run := func(name string, do func(ctx context.Context, key string) error) {
		b.Run(name, func(b *testing.B) {
			timeHot(b, func(ctx context.Context, key string) (bool, error) { return true, do(ctx, key) })
		})
	}
	run("Override", func(ctx context.Context, key string) error { return lim.Override(ctx, key, ample, time.Second) })
	run("ClearOverride", lim.ClearOverride)
	run("Pause", func(ctx context.Context, key string) error { return lim.Pause(ctx, key, time.Millisecond) })
	run("Reset", lim.Reset)
	run("Inspect", func(ctx context.Context, key string) error {
		_, err := lim.Inspect(ctx, key)
		return err
	})
	run("bare-SET", func(ctx context.Context, key string) error { return rdb.Set(ctx, key, 1, time.Second).Err() })
}

// These calls visit every key that the limiter holds. Idle keys are dropped
// within seconds, so each row fills a limiter of its own.
func BenchmarkWholeLimiter(b *testing.B) {
	server := openServer(b)
	for _, keys := range []int{1, 100_000} {
		name := "/" + strconv.Itoa(keys) + "-keys"
		b.Run("Stats"+name, func(b *testing.B) {
			lim := fill(b, newLimiter(b, server, perUser), keys)
			for b.Loop() {
				lim.Stats()
			}
		})
		b.Run("SetLimit"+name, func(b *testing.B) {
			lim := fill(b, newLimiter(b, server, perUser), keys)
			// The limit alternates, because setting the same one again does nothing.
			for i := 0; b.Loop(); i++ {
				require.NoError(b, lim.SetLimit(lease.PerSecond(20+i%2)))
			}
		})
		b.Run("Scrape"+name, func(b *testing.B) {
			registry := prometheus.NewRegistry()
			require.NoError(b, registry.Register(leaseprom.NewCollector(fill(b, newLimiter(b, server, perUser), keys))))
			for b.Loop() {
				_, err := registry.Gather()
				require.NoError(b, err)
			}
		})
	}
}

// fill makes one call on each of so many keys.
func fill(b *testing.B, lim *lease.Limiter, keys int) *lease.Limiter {
	var group errgroup.Group
	group.SetLimit(manyCallers)
	for i := range keys {
		group.Go(func() error {
			_, err := lim.Allow(b.Context(), strconv.Itoa(i))
			return err
		})
	}
	require.NoError(b, group.Wait())
	return lim
}
