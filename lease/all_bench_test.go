package lease_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// BenchmarkAllowAll is for profiling 3 checks that the node decides, on the fast path and by claims.
func BenchmarkAllowAll(b *testing.B) {
	run := func(name string, results []lease.Decision, options ...lease.Option) {
		b.Run(name, func(b *testing.B) {
			ctx, store, checks := b.Context(), leasetest.NewStore(), make([]lease.Check, 3)
			for i := range checks {
				checks[i] = lease.Check{Limiter: must(lease.New(store, strconv.Itoa(i), lease.PerSecond(1e9), options...)), Key: key}
				defer checks[i].Limiter.Close()
			}
			b.ReportAllocs()
			for b.Loop() {
				var err error
				if results == nil {
					_, err = lease.AllowAll(ctx, checks...)
				} else {
					_, err = lease.AllowAllInto(ctx, results, checks...)
				}
				if err != nil {
					require.NoError(b, err)
				}
			}
		})
	}
	run("hot", nil)
	run("hot, with results", make([]lease.Decision, 3))
	run("claims", nil, observed)
}
