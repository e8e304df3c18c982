package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

// usersFlags describe the phase of bench compare in which each of many users has a limit.
type usersFlags struct {
	count          int
	zipf, requests float64
	limit          string
	simulate       bool
}

func (u *usersFlags) register(flags *pflag.FlagSet) {
	flags.IntVar(&u.count, "users", 100_000, "keys in the users phase")
	flags.Float64Var(&u.zipf, "zipf", 0.5, "the `exponent` of the users' popularity; 0 makes them all alike")
	flags.Float64Var(&u.requests, "requests", 0, "a second, from all users (default 10000; 1000 on miniredis)")
	flags.StringVar(&u.limit, "user-limit", "100/m", "each user's limit")
	flags.BoolVar(&u.simulate, "simulate", false, "run the users phase in the simulator instead, to check that against a server")
}

func (f *compareFlags) usersPhase() (*comparedPhase, error) {
	u := f.users
	// The default run has no time for all of sim.StartUp, and a small fleet needs less.
	startUp, measured := min(sim.StartUp, f.duration*3/4), f.duration/2
	limit, err := lease.ParseLimit(u.limit)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--user-limit: %w", err)
	case limit.Rate <= 0 || limit.Rate == lease.Unlimited.Rate:
		return nil, errors.New("--user-limit must be above 0, and not unlimited")
	case u.count < 1 || u.count > traffic.MaxZipfKeys:
		return nil, fmt.Errorf("--users must be from 1 to %s", report.Number(traffic.MaxZipfKeys))
	case !(u.zipf >= 0 && u.zipf <= 10):
		return nil, errors.New("--zipf must be from 0 to 10")
	case !(u.requests > 0 && u.requests*(startUp+measured).Seconds() <= maxComparedRequests):
		return nil, fmt.Errorf("--requests must be above 0, and come to at most %s in the phase", report.Number(maxComparedRequests))
	}
	spec := traffic.Spec{Nodes: f.nodes, Rate: u.requests, Duration: startUp + measured, Seed: f.seed, Skew: f.skew, Keys: u.count, Zipf: u.zipf}
	return &comparedPhase{
		Name:  usersPhase,
		Title: fmt.Sprintf("%s, each limited to %v, make %s requests a second for %v", counted(int64(u.count), "user"), limit, report.Number(u.requests), measured),
		load: drive.Load{
			Limit: limit, Duration: spec.Duration, StartUp: startUp, Callers: f.callers, ManyKeys: true, Arrivals: slices.Collect(spec.Arrivals()),
		},
	}, nil
}

// loadFor returns a contender's load. Only a standing lease needs the start-up, so the
// others get just the requests that follow it.
func (p *comparedPhase) loadFor(c testbed.Contender) drive.Load {
	load := p.load
	if load.StartUp == 0 || c.Name == testbed.Standing.Name {
		return load
	}
	load.Arrivals, load.Duration, load.StartUp = nil, load.Duration-load.StartUp, 0
	for _, a := range p.load.Arrivals {
		if a.At -= p.load.StartUp; a.At >= 0 {
			load.Arrivals = append(load.Arrivals, a)
		}
	}
	return load
}

// simulated returns the contenders that --simulate can run.
func simulated() []testbed.Contender {
	return []testbed.Contender{testbed.Tokenlease, testbed.Standing}
}

// loopback stands for a round trip to a server on the same machine.
const loopback = 200 * time.Microsecond

// simulate gives the simulator the very requests that a server would have had.
func (f *compareFlags) simulate(ctx context.Context, out io.Writer, phases []*comparedPhase) error {
	if len(phases) != 1 || phases[0].Name != usersPhase {
		return errors.New("--simulate runs only the users phase: bench targets simulates the others")
	}
	p := phases[0]
	table := report.Table{{"contender", "script calls", "of ideal", "over"}}
	for _, c := range p.contenders {
		if !slices.ContainsFunc(simulated(), func(s testbed.Contender) bool { return s.Name == c.Name }) {
			return fmt.Errorf("--simulate runs only %s and %s", testbed.Tokenlease.Name, testbed.Standing.Name)
		}
		load := p.loadFor(c)
		row := comparedRow{Name: c.Name, StartUp: load.StartUp}
		fleet := sim.New(sim.Config{
			Nodes: f.nodes, Limit: load.Limit, RoundTrip: loopback + f.latency, Seed: f.seed, Standing: c.Name == testbed.Standing.Name,
		})
		for _, a := range load.Arrivals {
			if err := ctx.Err(); err != nil {
				return err
			}
			if fleet.Offer(a); a.At < load.StartUp {
				row.StartUpScriptCalls = fleet.Calls()
			} else {
				row.Decisions++
			}
		}
		r := fleet.Finish()
		row.ScriptCalls, row.Admitted, row.IdealAdmitted = r.Calls-row.StartUpScriptCalls, r.Admitted, r.IdealAdmitted
		row.ScriptCallsPer1000, row.ShareOfIdeal, row.Over = 1000*float64(row.ScriptCalls)/float64(cmp.Or(row.Decisions, 1)), r.ShareOfIdeal(), r.Over
		p.Results = append(p.Results, row)
		table.Add(row.Name, report.Number(row.ScriptCallsPer1000), report.Percent(row.ShareOfIdeal), report.Number(row.Over))
	}
	if f.json {
		return report.JSON(out, f.comparison("the simulator", phases))
	}
	_, err := fmt.Fprintf(out, "\n%s, in the simulator.\n\n%s\n\n%s%s", counted(int64(f.nodes), "node"), p.Title, table, p.troubles())
	return err
}
