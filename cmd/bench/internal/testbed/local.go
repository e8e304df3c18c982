package testbed

import (
	"sync"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/lease"
)

// LocalBuckets is the usual limiter for one process: x/time/rate in a sync.Map.
type LocalBuckets struct {
	Limit lease.Limit
	byKey sync.Map
}

// Get returns the key's limiter, which it creates on first use.
func (b *LocalBuckets) Get(key string) *rate.Limiter {
	lim, ok := b.byKey.Load(key)
	if !ok {
		lim, _ = b.byKey.LoadOrStore(key, rate.NewLimiter(b.Limit.Rate, b.Limit.Burst))
	}
	return lim.(*rate.Limiter)
}
