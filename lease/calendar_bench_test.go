package lease_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// BenchmarkHotQuota shows what a calendar adds to a hot key: a second reading of the clock, for ResetAfter.
func BenchmarkHotQuota(b *testing.B) {
	for name, options := range map[string][]lease.Option{"plain": nil, "calendar": {resetDaily}} {
		b.Run(name, func(b *testing.B) {
			l, err := lease.New(leasetest.NewStore(), "plan", lease.Quota(1e12), options...)
			require.NoError(b, err)
			defer l.Close()
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				if d, err := l.Allow(ctx, key); !d.Allowed {
					b.Fatal(d, err)
				}
			}
		})
	}
}
