package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/localcache"
)

// Waiters describes workers that call WaitN on one key, with no deadline, and
// call it again as soon as it returns.
type Waiters struct {
	PerNode int // workers
	Cost    int // tokens that each call waits for
}

// WaitResult is the score of a run of [Waiters]. Its requests are the waits that
// ended, and its ideal is all that the limit allows in the time.
type WaitResult struct {
	Result
	// Fairness is the slowest node's admissions over the fastest node's. It leaves
	// out the first third of the run, when the first node to ask takes the burst.
	Fairness float64
}

// RunWaiters runs the workers on a new fleet. It fails if any wait does.
func RunWaiters(config Config, w Waiters, duration time.Duration) (WaitResult, error) {
	f := New(config)
	admitted := make([]float64, len(f.nodes))
	var failure error
	var work func(node int)
	work = func(node int) {
		r := f.newRequest(traffic.Arrival{At: f.now, Node: node, Key: traffic.Key(0), N: w.Cost}, localcache.Wait)
		r.Deadline = localcache.Never
		r.then = func(r *request) {
			if r.Err != nil || !r.Verdict.Admitted {
				failure = errors.Join(fmt.Errorf("a wait on node %d ended at %v without its tokens", node, f.now), r.Err)
				return
			}
			f.decided(r.arrival, true)
			if f.now > duration/3 {
				admitted[node]++
			}
			f.at(f.now+time.Microsecond, func() { work(node) })
		}
		r.start(f.nodes[node])
	}
	// The workers start at slightly different times, as real ones do.
	for i := range len(f.nodes) * w.PerNode {
		f.at(f.upTo(10*time.Millisecond), func() { work(i % len(f.nodes)) })
	}
	f.runUntil(duration)

	result := WaitResult{Result: f.result, Fairness: slices.Min(admitted) / max(1, slices.Max(admitted))}
	result.Score = f.judge.Score()
	result.Requests = result.Admitted
	result.IdealTokens = int64(config.Limit.Burst) + int64(float64(config.Limit.Rate)*duration.Seconds())
	result.IdealAdmitted = result.IdealTokens / int64(w.Cost)
	return result, failure
}
