// Package tune tries lease sizes, TTLs and the standing lease on a service's traffic, in the
// simulator, and recommends one setting.
package tune

import (
	"context"
	"math"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/internal/sim"
)

// An Outcome is what a setting does with a workload.
type Outcome struct {
	Setting
	Calls            float64 `json:"calls_per_1000"`
	CallsPerSecond   float64 `json:"calls_per_second"`
	WrongfulRefusals float64 `json:"wrongful_refusals_per_1000"`
	ShareOfIdeal     float64 `json:"share_of_ideal"`
	CrashLoss        float64 `json:"crash_loss"` // the most seen, for one node and key
	Over             float64 `json:"over"`
	// CutAt is the virtual time at which the earliest run was stopped to save time, or 0.
	CutAt time.Duration `json:"cut_at_ns,omitempty"`
}

// Runs stop by these estimates of CPU time rather than by the clock, so that a
// command gives the same answer each time.
const (
	decisionEffort = 300 * time.Nanosecond
	callEffort     = 40 * time.Microsecond
)

// A standing lease is simulated on all keys together, since a node takes a share only if it is
// busy. That run gets this many times the effort of another, and may take as long as the sweep.
const standingEffort = 5

// Sweep simulates each setting in a fleet, and calls done after each.
func Sweep(ctx context.Context, fleet sim.Config, w Workload, settings []Setting, done func()) ([]Outcome, error) {
	workers, end := runtime.GOMAXPROCS(0), time.Now().Add(w.timeLimit)
	outcomes := make([]Outcome, len(settings))
	var group errgroup.Group
	group.SetLimit(workers)
	for i, setting := range settings {
		group.Go(func() error {
			// The estimates are too low on a slow machine, so each run also gets its
			// part of the time that is left as a deadline.
			turns := (len(settings) - i + workers - 1) / workers
			if setting.Standing {
				turns = 1
			}
			outcomes[i] = try(ctx, fleet, w, setting, time.Now().Add(time.Until(end)/time.Duration(turns)))
			done()
			return ctx.Err()
		})
	}
	return outcomes, group.Wait()
}

func try(ctx context.Context, fleet sim.Config, w Workload, setting Setting, deadline time.Time) Outcome {
	rate := w.RequestsPerSecond()
	if setting == PureRedis { // the ideal itself, at one call for each request
		return Outcome{Setting: setting, Calls: 1000, CallsPerSecond: rate, ShareOfIdeal: 1}
	}
	fleet.LeaseSize, fleet.LeaseTTL, fleet.Standing = setting.LeaseSize, setting.LeaseTTL, setting.Standing
	if setting.Standing {
		w.parts, w.effort = []part{{w.whole, rate}}, standingEffort*w.effort
	}
	o := Outcome{Setting: setting}
	var refusals, tokens, idealTokens float64 // a second
	effort := w.effort
	for i, p := range w.parts {
		// The effort that a quiet part does not use goes to the busy parts, which come last.
		left := time.Duration(len(w.parts) - i)
		partCtx, cancel := context.WithTimeout(ctx, time.Until(deadline)/left)
		r := p.run(partCtx, fleet, effort/left)
		cancel()
		effort -= r.effort

		// A key too rare to be asked for even once would be decided by Redis.
		if r.Requests == 0 {
			o.CallsPerSecond += p.rate
			continue
		}
		scale := p.rate / float64(r.Requests)
		if setting.Standing { // a fleet starts once, and then runs for much longer than this
			o.CallsPerSecond += p.rate * r.SteadyCallsPer1000() / 1000
		} else {
			o.CallsPerSecond += scale * float64(r.Calls)
		}
		// Refusing one large request to admit two small ones shows only in the tokens.
		refusals += scale * max(float64(r.WrongfulRefusals()), (1-r.ShareOfIdeal())*float64(r.IdealAdmitted))
		tokens += scale * float64(r.Tokens)
		idealTokens += scale * float64(r.IdealTokens)
		o.CrashLoss, o.Over = max(o.CrashLoss, math.Ceil(r.CrashLoss)), max(o.Over, r.Over)
		if r.cutAt > 0 && (o.CutAt == 0 || r.cutAt < o.CutAt) {
			o.CutAt = r.cutAt
		}
	}
	o.Calls, o.WrongfulRefusals, o.ShareOfIdeal = 1000*o.CallsPerSecond/rate, 1000*refusals/rate, 1
	if idealTokens > 0 {
		o.ShareOfIdeal = tokens / idealTokens
	}
	return o
}

type partResult struct {
	sim.Result
	effort, cutAt time.Duration
}

// run simulates the part until it ends, its effort is spent or ctx is done.
func (p part) run(ctx context.Context, config sim.Config, effort time.Duration) (r partResult) {
	fleet := sim.New(config)
	var decisions time.Duration
	for a := range p.arrivals {
		fleet.Offer(a)
		decisions += decisionEffort
		if r.effort = decisions + time.Duration(fleet.Calls())*callEffort; r.effort > effort || ctx.Err() != nil {
			r.cutAt = max(1, a.At)
			break
		}
	}
	r.Result = fleet.Finish()
	return r
}
