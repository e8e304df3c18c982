package speed

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

func memoryPaths() []Path {
	return []Path{
		{"Redis memory, 100,000 cold keys", func(r *rig) ([]Line, error) { return redisMemory(r, 100_000), nil }},
		{"Heap, 1,000,000 keys, WithMaxKeys(50,000)", func(r *rig) ([]Line, error) { return heapGrowth(r, 1_000_000, 50_000), nil }},
		{"Memory, standing lease, 100,000 keys, 100/h, WithMaxKeys(200,000)", func(r *rig) ([]Line, error) { return shareMemory(r, 100_000), nil }},
	}
}

const touchCallers = 256

// touch makes one call on each of n new keys.
func touch(ctx context.Context, n int, side Side) error {
	tallies := make([]Tally, touchCallers)
	var wg sync.WaitGroup
	for caller := range tallies {
		wg.Go(func() {
			next := Fresh()(caller)
			for i := caller; i < n && ctx.Err() == nil; i += touchCallers {
				side(caller, next(1), &tallies[caller])
			}
		})
	}
	wg.Wait()
	var total Tally
	for _, tally := range tallies {
		total.Add(tally)
	}
	if total.Failed > int64(n/100) {
		return fmt.Errorf("%d of %d calls failed: %w", total.Failed, n, total.Err)
	}
	return ctx.Err()
}

func redisMemory(r *rig, keys int) []Line {
	r.limit, r.callers = lease.PerMinute(1), touchCallers // slow enough that no key expires meanwhile
	perKey := func(s setup) float64 {
		call := s(r)
		if r.err != nil {
			return 0
		}
		r.check(touch(r.ctx, keys, call))
		// The keys' size is the memory freed by deleting them. The growth from
		// adding them would include the connections' buffers.
		full, err := r.server.UsedMemory(r.ctx)
		r.check(err)
		r.check(r.server.Sweep(r.ctx))
		time.Sleep(250 * time.Millisecond) // Redis shrinks its tables on a timer
		empty, err := r.server.UsedMemory(r.ctx)
		r.check(err)
		return float64(full-empty) / float64(keys)
	}
	ours, theirs := perKey(allow()), perKey(redisRate.side)
	line := Line{Value: ours, Unit: "B a key", Peer: smaller(ours, redisRate.name, theirs)}
	return []Line{line.against(atMost(200))}
}

func heapGrowth(r *rig, keys, maxKeys int) []Line {
	r.limit = perUser
	megabytes := func(s setup) float64 {
		before := LiveHeap()
		call := s(r)
		if r.err != nil {
			return 0
		}
		r.check(touch(r.ctx, keys, call))
		grown := LiveHeap() - before
		runtime.KeepAlive(call)
		return float64(grown) / 1e6
	}
	theirs, ours := megabytes(xTime.side), megabytes(allow(lease.WithMaxKeys(maxKeys)))
	line := Line{Value: ours, Unit: "MB", Peer: smaller(ours, xTime.name, theirs)}
	return []Line{line.against(atMost(32))}
}

// smaller returns a peer's figure for a measure in which less is better.
func smaller(ours float64, name string, theirs float64) *Peer {
	p := &Peer{Name: name, Value: theirs}
	if ours > 0 {
		p.Ratio = theirs / ours
	}
	return p
}
