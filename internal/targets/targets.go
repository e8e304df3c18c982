// Package targets is the table of what tokenlease must achieve
// on many kinds of traffic, and runs its rows in the simulator. The command
// "bench targets" runs the whole table, and this package's tests a quick part.
package targets

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

// A Group is a part of the table. It begins the names of its rows.
type Group string

// The groups, in the table's order.
const (
	Fast     Group = "target"   // fast limits with targets of their own
	Standing Group = "standing" // many keys, with WithStandingLease; the others have default options
	Other    Group = "other"    // fast limits that must only cost no more than pure Redis
	Slow     Group = "slow"     // limits per minute, hour or day, and quotas
	Waiting  Group = "waiting"  // workers that always wait
)

// A Row is a fleet, its traffic and its target.
type Row struct {
	Group     Group
	Traffic   string
	Nodes     int
	Limit     lease.Limit
	RoundTrip time.Duration
	Target    Target
	Waiters   sim.Waiters // the traffic of the Waiting group, which has no spec

	spec     traffic.Spec  // without its nodes, duration and seed
	load     float64       // if set, spec's rate is what asks the average key for this multiple of its rate
	duration time.Duration // if set, it replaces the duration given to Run
}

// A Target is what a row must achieve. Besides, no row may refuse a call early or
// go over the limit.
type Target struct {
	// ShareOfIdeal is the least part of what one central bucket admits.
	ShareOfIdeal float64 `json:"share_of_ideal"`
	// Calls is the most script calls per 1,000 decisions. In the Standing group it applies after sim.StartUp.
	Calls float64 `json:"calls_per_1000"`
	// SpareCalls is how many more calls each node may make in the whole run.
	SpareCalls int `json:"spare_calls_per_node,omitempty"`
	// Fairness is the least that the slowest node admits, over what the fastest does.
	Fairness float64 `json:"fairness,omitempty"`
}

// pureRedis is the calls per 1,000 decisions of a limiter that takes no leases.
const pureRedis = 1000

// Name describes the row in one line, which no other row shares.
func (r Row) Name() string {
	return fmt.Sprintf("%s: %d nodes, %v, %v, %s", r.Group, r.Nodes, r.Limit, r.RoundTrip, r.Traffic)
}

// A Result is what a Row measured.
type Result struct {
	Row           `json:"-"`
	Requests      int64   `json:"requests"`
	ShareOfIdeal  float64 `json:"share_of_ideal"`
	Calls         float64 `json:"calls_per_1000"`
	SteadyCalls   float64 `json:"steady_calls_per_1000,omitempty"` // of the Standing group
	Fairness      float64 `json:"fairness,omitempty"`
	EarlyRefusals int64   `json:"early_refusals"`
	Over          float64 `json:"over"`
	CrashLoss     float64 `json:"crash_loss"`
}

// Run simulates the row. The duration, in virtual time, applies to the Fast,
// Standing and Other groups. The other rows last as long as their traffic needs.
func (r Row) Run(ctx context.Context, duration time.Duration, seed uint64) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	config := sim.Config{Nodes: r.Nodes, Limit: r.Limit, RoundTrip: r.RoundTrip, Seed: seed, Standing: r.Group == Standing}
	if r.Group == Waiting {
		got, err := sim.RunWaiters(config, r.Waiters, r.duration)
		if err != nil {
			return Result{}, fmt.Errorf("%s: %w", r.Name(), err)
		}
		result := r.result(got.Result)
		result.Fairness = got.Fairness
		return result, nil
	}
	fleet := sim.New(config)
	for a := range r.traffic(duration, seed).Arrivals() {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		fleet.Offer(a)
	}
	return r.result(fleet.Finish()), nil
}

func (r Row) traffic(duration time.Duration, seed uint64) traffic.Spec {
	spec := r.spec
	spec.Nodes, spec.Duration, spec.Seed = r.Nodes, cmp.Or(r.duration, duration), seed
	if r.load > 0 {
		spec.Rate = r.load * float64(r.Limit.Rate) * float64(max(1, spec.Keys)) / spec.MeanCost()
	}
	return spec
}

func (r Row) result(got sim.Result) Result {
	result := Result{
		Row: r, Requests: got.Requests, ShareOfIdeal: got.ShareOfIdeal(), Calls: got.CallsPer1000(),
		EarlyRefusals: got.EarlyRefusals, Over: got.Over, CrashLoss: got.CrashLoss,
	}
	if r.Group == Standing {
		result.SteadyCalls = got.SteadyCallsPer1000()
	}
	return result
}

func per1000(calls, requests int64) float64 { return 1000 * float64(calls) / float64(max(1, requests)) }

// MostCalls returns the calls per 1,000 decisions that the target allows in this run.
func (r Result) MostCalls() float64 {
	return r.Target.Calls + per1000(int64(r.Target.SpareCalls*r.Nodes), r.Requests)
}

// Missed names each measure that falls short of its target.
func (r Result) Missed() []string {
	missed := []string{}
	check := func(measure string, met bool) {
		if !met {
			missed = append(missed, measure)
		}
	}
	check("share", r.ShareOfIdeal >= r.Target.ShareOfIdeal)
	check("calls", cmp.Or(r.SteadyCalls, r.Calls) <= r.MostCalls()+1e-9) // the margin is for rounding
	check("fairness", r.Fairness >= r.Target.Fairness)
	check("early", r.EarlyRefusals == 0)
	check("over", r.Over == 0)
	return missed
}
