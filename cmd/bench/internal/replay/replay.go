// Package replay shows what each kind of limiter would have done with a trace.
package replay

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
)

// Config describes the fleet and the contenders.
type Config struct {
	Fleet      sim.Config  // its LeaseSize, Standing and hooks are ignored
	Contenders []Contender // at least one
	Batch      int         // of textbook prefetching
	// Shortcuts makes contenders with no standing lease quicker, at the price of slightly different
	// results: quiet visits are counted instead of simulated, and the other keys are split over several fleets.
	Shortcuts bool
	// Progress is called, from many goroutines, with counts of requests done. They
	// add up to the trace's requests for each contender.
	Progress func(requests int)
}

// A Report is the outcome of a replay.
type Report struct {
	Results  []Result  // pure Redis, prefetching, and the Contenders
	Keys     []Key     // the busiest and the most refused, busiest first
	KeysOf   Contender // whose results Keys has: the default, or else the last
	Oversize int64     // requests that cost more than the burst

	// The key that the limit refuses most, or else the busiest, is followed over time.
	Followed string
	Step     time.Duration
	Offered  []float64 // its tokens in each step
}

// A Result is one contender's.
type Result struct {
	Name string
	sim.Result
	Followed []float64 // the tokens that it admitted of Report.Followed, in each step
}

// A Key is one key's part in a contender's result.
type Key struct {
	Key           string `json:"key"`
	Requests      int64  `json:"requests"`
	IdealAdmitted int64  `json:"ideal_admitted"`
	Admitted      int64  `json:"admitted"`
	Calls         int64  `json:"script_calls"`
}

// Run replays the trace through every contender.
func Run(ctx context.Context, t *trace.Trace, c Config) (Report, error) {
	r := Report{Step: step(t.Duration)}
	if !slices.Contains(c.Contenders, Default) {
		r.KeysOf = c.Contenders[len(c.Contenders)-1]
	}
	// The baselines are quick, and tell which keys to watch in the slow runs.
	if err := r.runBaselines(ctx, t, c); err != nil {
		return r, err
	}
	whole := plan{simulated: t, fleets: 1}
	short := whole
	if c.Shortcuts && slices.ContainsFunc(c.Contenders, func(c Contender) bool { return !c.Standing }) {
		short.fleets = splitFleets
		var err error
		if short.simulated, err = t.Derive(ctx, r.withoutQuietVisits(t.ByKey(), c.Fleet, &short.counted)); err != nil {
			return r, err
		}
		defer short.simulated.Close()
	}

	// The simulations all start at once, however few the cores. If they took turns,
	// the last would run alone and leave the other cores idle.
	var group errgroup.Group
	var mu sync.Mutex
	baselines := len(r.Results)
	r.Results = append(r.Results, make([]Result, len(c.Contenders))...)
	for i, contender := range c.Contenders {
		p, total := short, &r.Results[baselines+i]
		if contender.Standing { // whether a node takes a share depends on all its keys
			p = whole
		}
		total.Name, total.Result = contender.Name(), p.counted
		c.Progress(int(p.counted.Requests))
		for fleet := range p.fleets {
			group.Go(func() error {
				result, err := r.simulate(ctx, p.arrivals(fleet), c, contender)
				mu.Lock()
				defer mu.Unlock()
				total.Result, total.Followed = total.Merge(result.Result), append(total.Followed, result.Followed...) // one fleet has that key
				return err
			})
		}
	}
	return r, cmp.Or(group.Wait(), t.Err(), short.simulated.Err())
}

// splitFleets does not follow the machine's cores, so that a replay gives the same result everywhere.
const splitFleets = 8

// A plan divides a trace into the requests that are simulated, by so many fleets, and those that are only counted.
type plan struct {
	simulated *trace.Trace
	fleets    int
	counted   sim.Result
}

func (p plan) arrivals(fleet int) iter.Seq[traffic.Arrival] {
	return func(yield func(traffic.Arrival) bool) {
		for a := range p.simulated.ByTime() {
			if traffic.StickyNode(a.Key, p.fleets) == fleet && !yield(a) {
				return
			}
		}
	}
}

func (r *Report) simulate(ctx context.Context, arrivals iter.Seq[traffic.Arrival], c Config, contender Contender) (Result, error) {
	var result Result
	watched := map[string]*Key{}
	if contender == r.KeysOf {
		for i := range r.Keys {
			watched[r.Keys[i].Key] = &r.Keys[i]
		}
	}
	config := c.Fleet
	config.LeaseSize, config.Standing = contender.LeaseSize, contender.Standing
	config.OnSync = func(key string) {
		if k := watched[key]; k != nil {
			k.Calls++
		}
	}
	config.OnDecision = func(a traffic.Arrival, _ time.Duration, admitted bool) {
		if !admitted {
			return
		}
		if k := watched[a.Key]; k != nil {
			k.Admitted++
		}
		if a.Key == r.Followed {
			result.Followed = report.AddTokens(result.Followed, r.Step, a.At, a.N)
		}
	}

	const stride = 256 // requests between two reports of progress
	fleet := sim.New(config)
	done := 0
	for a := range arrivals {
		fleet.Offer(a)
		if done++; done%stride == 0 {
			if err := ctx.Err(); err != nil {
				return result, err
			}
			c.Progress(stride)
		}
	}
	result.Result = fleet.Finish()
	c.Progress(done % stride)
	return result, nil
}

// step returns a round length of time that cuts the span into at most 150 steps.
func step(span time.Duration) time.Duration {
	const most = 150
	for _, unit := range []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second, time.Minute} {
		for _, n := range []int{1, 2, 5, 10, 30} {
			if step := time.Duration(n) * unit; span < most*step {
				return step
			}
		}
	}
	return (span / most).Truncate(time.Hour) + time.Hour
}
