package speed

import (
	"context"
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
)

var (
	ample   = lease.PerSecond(1_000_000_000) // more than any machine asks for
	perUser = lease.PerSecond(10).WithBurst(20)

	hot        = workload{keys: Among(1), limit: ample}
	hotRefused = workload{keys: Among(1), limit: lease.PerSecond(100), refused: true}
	cold       = workload{keys: Fresh(), limit: perUser}
)

var (
	xTime              = peer{name: "x/time/rate", side: xTimeAllow}
	rueidis            = remote(testbed.Rueidis, 1)
	redisRate          = remote(testbed.RedisRate, 1)
	redisRatePipelined = remote(testbed.RedisRatePipelined, 1)
)

// noAllocation is above 0 because the count includes the process's background work.
const noAllocation = 0.01

var twiceAsFast = target{"2x (at least 1.6x), no allocs", func(l Line) bool { return l.Peer.Ratio >= 1.6 && *l.Allocs < noAllocation }}

func hotRaces() []race {
	var races []race
	for _, w := range []struct {
		name string
		workload
	}{{"hot", hot}, {"hot and refused", hotRefused}} {
		races = append(races,
			race{name: "Allow, " + w.name + ", 1 caller", workload: w.workload, ours: allow(), peers: []peer{xTime.by(twiceAsFast), rueidis}},
			race{name: "Allow, " + w.name + ", 2 callers", workload: w.workload, callers: 2, ours: allow(), peers: []peer{xTime.by(twiceAsFast), rueidis}},
			race{name: "Allow, " + w.name + ", 256 callers", workload: w.workload, callers: 256, ours: allow(), peers: []peer{xTime, rueidis.by(times(100))}})
	}
	return append(races,
		race{name: "Allow, 1,000 keys, 256 callers", workload: workload{keys: Among(1000), limit: ample}, callers: 256, stretch: 3, ours: allow(), peers: []peer{xTime.by(times(2))}},
		race{name: "AllowAll of 3, hot", workload: hot, ours: allowAll, peers: []peer{{name: "x/time/rate, 3 calls", side: xTimeAllowAll}}})
}

func coldRaces() []race {
	return []race{
		{name: "Allow, cold, 1 caller", workload: cold, stretch: 2, ours: allow(), peers: []peer{redisRate.by(times(0.8)), rueidis}},
		{name: "Allow, cold, 16 callers", workload: cold, callers: 16, ours: allow(), peers: []peer{rueidis.by(times(1))}},
		{name: "Allow, cold, 256 callers", workload: cold, callers: 256, stretch: 2, ours: allow(), peers: []peer{redisRate.by(times(2)), rueidis.by(times(1)), redisRatePipelined}},
		{name: "Allow, cold, 1 caller, 1 ms away", workload: cold, latency: time.Millisecond, ours: allow(), peers: []peer{redisRate.by(times(0.95)), rueidis}},
		{name: "Allow, cold, 256 callers, 1 ms away", workload: cold, callers: 256, latency: time.Millisecond, ours: allow(), peers: []peer{redisRate, rueidis}},
		{name: "AllowAll of 3, cold, 1 caller", workload: cold, ours: allowAll, peers: []peer{remote(testbed.RedisRate, 3).by(times(1))}},
		{name: "AllowAll of 3, cold, 256 callers", workload: cold, callers: 256, ours: allowAll, peers: []peer{remote(testbed.Rueidis, 3).by(times(1))}},
	}
}

func allow(opts ...lease.Option) setup {
	return func(r *rig) Side { return allowOn(r.ctx, r.limiter(opts...)) }
}

// allowOn is kept out of line because the compiler inlines no calls inside the
// closure of an inlined function. The peers' closures have their calls inlined.
//
//go:noinline
func allowOn(ctx context.Context, lim *lease.Limiter) Side {
	return func(_ int, keys []string, tally *Tally) {
		for _, key := range keys {
			d, err := lim.Allow(ctx, key)
			tally.Count(d.Allowed, err)
		}
	}
}

func allowAll(r *rig) Side {
	store := r.store()
	a, b, c := r.limiterOn(store, "a"), r.limiterOn(store, "b"), r.limiterOn(store, "c")
	return Each(func(key string) (bool, error) {
		d, err := lease.AllowAll(r.ctx, lease.Check{Limiter: a, Key: key}, lease.Check{Limiter: b, Key: key}, lease.Check{Limiter: c, Key: key})
		return d.Allowed, err
	})
}

func xTimeAllow(r *rig) Side {
	buckets := &testbed.LocalBuckets{Limit: r.limit}
	return func(_ int, keys []string, tally *Tally) {
		for _, key := range keys {
			tally.Count(buckets.Get(key).Allow(), nil)
		}
	}
}

func xTimeAllowAll(r *rig) Side {
	a, b, c := &testbed.LocalBuckets{Limit: r.limit}, &testbed.LocalBuckets{Limit: r.limit}, &testbed.LocalBuckets{Limit: r.limit}
	return Each(func(key string) (bool, error) {
		return a.Get(key).Allow() && b.Get(key).Allow() && c.Get(key).Allow(), nil
	})
}

// remote is a peer in Redis. It asks n limits one after the other, since no peer has AllowAll.
func remote(c testbed.Contender, n int) peer {
	p := peer{name: c.Name, side: func(r *rig) Side {
		nodes := make([]testbed.Node, n)
		for i := range nodes {
			nodes[i] = r.node(c)
		}
		return Each(func(key string) (admitted bool, err error) {
			for _, node := range nodes {
				if admitted, err = node.Allow(r.ctx, key); !admitted {
					break
				}
			}
			return admitted, err
		})
	}}
	if n > 1 {
		p.name += fmt.Sprintf(", %d calls", n)
	}
	return p
}
