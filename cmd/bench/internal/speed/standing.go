package speed

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// A node's table holds WithMaxKeys keys whose shares are refilling, and sends further keys to
// Redis. On perUser a share refills in 133 ms, so the default has room for 750,000 new keys a
// second. That is more than a service gets, but less than a race makes.
const roomForARace = 2_000_000

func standingRaces() []race {
	const (
		once      = "Allow, standing lease, keys seen once, 10/s burst 20, WithMaxKeys(2,000,000)"
		returning = "Allow, standing lease, 10,000 returning users, 10000/s"
	)
	users := workload{keys: Among(10_000), limit: lease.PerSecond(10_000)}
	roomy := allowByShare(lease.WithMaxKeys(roomForARace))
	return []race{
		{name: once + ", 1 caller", workload: cold, stretch: 3, ours: roomy, peers: []peer{redisRate.by(times(50))}},
		{name: once + ", 256 callers", workload: cold, callers: 256, stretch: 3, ours: roomy, peers: []peer{rueidis.by(times(10))}},
		{name: returning + ", 1 caller", workload: users, ours: allowByShare(), peers: []peer{xTime}},
		{name: returning + ", 256 callers", workload: users, callers: 256, ours: allowByShare(), peers: []peer{xTime}},
	}
}

func allowByShare(opts ...lease.Option) setup {
	return func(r *rig) Side { return allowOn(r.ctx, r.member(r.store(), opts...)) }
}

// warmUpPrefix starts the keys with which a node earns its share.
const warmUpPrefix = "warm-up:"

// member returns a limiter that holds the whole standing lease. The path fails unless
// the share serves nearly all of the limiter's later calls.
func (r *rig) member(store lease.Store, opts ...lease.Option) *lease.Limiter {
	lim := r.limiterOn(store, "api", append(opts, lease.WithStandingLease())...)
	if r.err != nil {
		return lim
	}
	r.check(earnShare(r.ctx, lim))
	before := lim.Stats()
	r.proofs = append(r.proofs, func() error { return servedByShare(before, lim.Stats()) })
	return lim
}

// earnShare keeps the node busy until its share is whole, and it has forgotten the keys that went to Redis meanwhile.
func earnShare(ctx context.Context, lim *lease.Limiter) error {
	const patience = 30 * time.Second
	for i, start := 0, time.Now(); time.Since(start) < patience; i++ {
		if s := lim.Stats(); s.Standing.Share == 1 && s.Keys == 0 {
			return nil
		}
		if _, err := lim.Allow(ctx, warmUpPrefix+strconv.Itoa(i)); ctx.Err() != nil {
			return errors.Join(ctx.Err(), err)
		}
		time.Sleep(2 * time.Millisecond)
	}
	return fmt.Errorf("the node did not get the whole standing lease in %v: the Redis user needs SCAN, and a round trip must take under 15 ms", patience)
}

func servedByShare(before, after lease.Stats) error {
	calls, served := after.Local+after.Remote-before.Local-before.Remote, after.Standing.Admitted-before.Standing.Admitted
	if 100*served >= 99*calls && calls > 0 {
		return nil
	}
	return fmt.Errorf("the share served only %s of %s calls, so this is not the path that was measured: the table of shares was full, or the node lost its share",
		report.Number(served), report.Number(calls))
}

// shareMemory measures keys that have each had one call. The table has room for them all.
func shareMemory(r *rig, keys int) []Line {
	r.limit = lease.PerHour(100) // a share refills in 48 s, so none is forgotten meanwhile
	// Close tops up every share, which leaves a bucket for each.
	r.closers = append(r.closers, func() error { return r.server.Sweep(r.ctx) })
	store := redisstore.New(r.client(r.options()), redisstore.WithPrefix(r.server.NewPrefix()))
	lim := r.member(store, lease.WithMaxKeys(2*keys))
	if r.err != nil {
		return nil
	}
	before, keysBefore := LiveHeap(), lim.Stats().Standing.Keys
	r.check(touch(r.ctx, keys, allowOn(r.ctx, lim)))
	grown, held := LiveHeap()-before, lim.Stats().Standing.Keys-keysBefore
	runtime.KeepAlive(lim)
	if held < keys*99/100 {
		r.check(fmt.Errorf("the node holds the shares of only %d of %d keys", held, keys))
	}
	inRedis := 0
	r.check(store.Scan(r.ctx, func(_, key string) error {
		if !strings.HasPrefix(key, warmUpPrefix) {
			inRedis++
		}
		return nil
	}))
	return []Line{
		Line{Value: float64(grown) / float64(keys), Unit: "B a key on the node"}.against(atMost(100)),
		Line{Value: float64(inRedis), Unit: "buckets in Redis"}.against(atMost(0)),
	}
}
