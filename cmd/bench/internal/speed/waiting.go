package speed

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/targets"
	"github.com/tokenlease/tokenlease/redisstore"
)

// A pacing is a fleet of workers that do nothing but wait for one key.
type pacing targets.Row

func waitingPaths() (paths []Path) {
	for _, row := range targets.WaitingOnRedis() {
		name := fmt.Sprintf("Waiting, %d nodes, %s/s, burst %d", row.Nodes, report.Number(float64(row.Limit.Rate)), row.Limit.Burst)
		paths = append(paths, Path{name, pacing(row).run})
	}
	return paths
}

func (p pacing) run(r *rig) ([]Line, error) {
	r.limit = p.Limit
	length := 10 * time.Duration(r.effort.Rounds) * r.effort.Round // several lease TTLs, by default
	prefix, network := r.server.NewPrefix(), r.server.Network(0)
	waits := make([]func(context.Context) error, p.Nodes)
	for i := range waits {
		lim := r.limiterOn(redisstore.New(r.client(r.server.Options(network)), redisstore.WithPrefix(prefix)), "api")
		waits[i] = func(ctx context.Context) error { return lim.Wait(ctx, "key") }
	}
	if r.err != nil {
		return nil, nil
	}
	tokens, used, err := p.work(r.ctx, length, waits)
	if err != nil {
		return nil, err
	}
	calls := network.Counts().Scripts // with one key, each script call is one sync

	// The peer is the same workers in one process, on one x/time/rate limiter.
	central := (&testbed.LocalBuckets{Limit: p.Limit}).Get("key")
	_, centralUsed, err := p.work(r.ctx, length/2, slices.Repeat([]func(context.Context) error{central.Wait}, p.Nodes))
	if err != nil {
		return nil, err
	}
	if used == 0 || centralUsed == 0 {
		return []Line{{Unit: "% of the rate", Doubt: "no wait ended: the round is too short."}}, nil
	}
	return []Line{
		Line{Value: 100 * used, Unit: "% of the rate", Peer: &Peer{Name: xTime.name, Value: 100 * centralUsed, Ratio: used / centralUsed}}.against(atLeast(100 * p.Target.ShareOfIdeal)),
		Line{Value: slices.Min(tokens) / slices.Max(tokens), Unit: "slowest node / fastest"}.against(atLeast(p.Target.Fairness)),
		Line{Value: 1000 * float64(calls) / sum(tokens), Unit: "calls per 1,000"}.against(atMost(p.Target.Calls)),
	}, nil
}

// work returns the tokens that each node got, and their share of all that the limit allowed.
func (p pacing) work(ctx context.Context, length time.Duration, waits []func(context.Context) error) (tokens []float64, used float64, err error) {
	// A deadline would make the last waits fail early, so the end is a cancellation.
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	counts := make([]atomic.Int64, len(waits))
	var wg sync.WaitGroup
	start := time.Now()
	for i := range len(waits) * p.Waiters.PerNode {
		wg.Go(func() {
			for node := i % len(waits); working.Err() == nil; {
				if err := waits[node](working); err != nil {
					stop(fmt.Errorf("a wait failed: %w", err))
				} else {
					counts[node].Add(1)
				}
			}
		})
	}
	select {
	case <-time.After(length):
	case <-working.Done():
	}
	for i := range counts {
		tokens = append(tokens, float64(counts[i].Load()))
	}
	allowed := float64(p.Limit.Burst) + float64(p.Limit.Rate)*time.Since(start).Seconds()
	err = context.Cause(working)
	stop(nil)
	wg.Wait()
	return tokens, sum(tokens) / allowed, err
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
