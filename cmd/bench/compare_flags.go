package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

const (
	steadyPhase  = "steady"
	floodPhase   = "flood"
	flatOutPhase = "flat-out"
	usersPhase   = "users"
)

type compareFlags struct {
	redis, fault, plot          string
	nodes, rate, burst, callers int
	loads                       []float64
	flood, skew                 float64
	duration, latency           time.Duration
	leaseSizes                  []int
	contenders, phases          []string
	users                       usersFlags
	seed                        uint64
	json                        bool
}

func (f *compareFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.redis, "redis", "", redisHelp+" (default: embedded miniredis)")
	flags.IntVar(&f.nodes, "nodes", 8, "limiters in the fleet, each with its own client")
	flags.IntVar(&f.rate, "rate", 0, "the limit, in tokens a second (default 10000; 1000 on miniredis)")
	flags.IntVar(&f.burst, "burst", 0, "the limit's burst (default: a tenth of the rate, and at least 500)")
	flags.Float64SliceVar(&f.loads, "load", nil, "requests as `multiples` of the rate, with a steady phase for each (default 0.8; 2 with --fault)")
	flags.Lookup("load").DefValue = "" // or the help ends in "(default [])"
	flags.Float64Var(&f.flood, "flood", 3, "the load in the second half of the flood phase")
	flags.Float64Var(&f.skew, "skew", 0, "the share of requests that go to one node, up to 1 (default: even)")
	flags.DurationVar(&f.duration, "duration", 0, "of each phase for each contender; flat-out takes a quarter of it, and users half (default 1.6s; 5s with --fault)")
	flags.IntSliceVar(&f.leaseSizes, "lease-size", []int{10, 100}, "fixed lease sizes to run beside tokenlease's default")
	flags.DurationVar(&f.latency, "latency", 0, "added to each round trip")
	flags.IntVar(&f.callers, "callers", 0, "the most calls at once on each node (default 64; 16 on miniredis)")
	flags.StringSliceVar(&f.contenders, "contenders", nil, "run only these: redis_rate, redis_rate-pipelined, rueidislimiter, prefetch-100, tokenlease-SIZE, tokenlease, tokenlease-standing")
	flags.StringSliceVar(&f.phases, "phases", nil, "run only these: steady, flood, flat-out, users")
	f.users.register(flags)
	flags.StringVar(&f.fault, "fault", "", "break the benchmark's own connections in a steady phase: crash, freeze or loss")
	flags.Uint64Var(&f.seed, "seed", 1, "of the arrivals")
	flags.StringVar(&f.plot, "plot", "", "draw admissions over time to a `FILE` ending in .svg or .png")
	flags.BoolVar(&f.json, "json", false, jsonHelp)
	cmd.MarkFlagsMutuallyExclusive("fault", "phases")
	cmd.MarkFlagsMutuallyExclusive("simulate", "redis")
	cmd.MarkFlagsMutuallyExclusive("simulate", "fault")
	cmd.MarkFlagsMutuallyExclusive("contenders", "lease-size")
}

// applyDefaults sets the flags whose defaults depend on others.
func (f *compareFlags) applyDefaults(given func(flag string) bool) {
	// miniredis runs only a few thousand scripts a second. At the real default
	// the pure-Redis contenders would shed most requests, through no fault of theirs.
	rate, callers := 10_000, 64
	if f.redis == "" {
		rate, callers = 1000, 16
	}
	loads, duration, phases := []float64{0.8}, 1600*time.Millisecond, []string{steadyPhase, floodPhase, flatOutPhase, usersPhase}
	if f.fault != "" { // a lost token costs an admission only under overload
		loads, duration, phases = []float64{2}, 5*time.Second, []string{steadyPhase}
	}
	if !given("rate") {
		f.rate = rate
	}
	if !given("callers") {
		f.callers = callers
	}
	if !given("burst") {
		f.burst = max(500, f.rate/10)
	}
	if !given("requests") {
		f.users.requests = float64(rate)
	}
	if f.users.simulate {
		phases = []string{usersPhase}
	}
	if !given("load") {
		f.loads = loads
	}
	if !given("duration") {
		f.duration = duration
	}
	if len(f.phases) == 0 {
		f.phases = phases
	}
}

func (f *compareFlags) limit() lease.Limit { return lease.PerSecond(f.rate).WithBurst(f.burst) }

// A run keeps every request, and a histogram for each caller, in memory.
const maxComparedRequests, maxComparedCallers = 20e6, 20_000

func (f *compareFlags) validate() error {
	loads := append([]float64{f.flood}, f.loads...)
	switch {
	case min(f.nodes, f.rate, f.burst, f.callers) < 1:
		return errors.New("--nodes, --rate, --burst and --callers must be at least 1")
	case slices.ContainsFunc(f.leaseSizes, func(size int) bool { return size < 1 }):
		return errors.New("--lease-size must be at least 1")
	case !(slices.Min(loads) > 0): // written so that NaN fails too
		return errors.New("--load and --flood must be above 0")
	case !(f.skew >= 0 && f.skew <= 1):
		return errors.New("--skew must be from 0 to 1")
	case f.duration < 10*time.Millisecond:
		return errors.New("--duration must be at least 10ms")
	case f.latency < 0:
		return errors.New("--latency must not be negative")
	case !slices.Contains([]drive.Fault{"", drive.Crash, drive.Freeze, drive.Lossy}, drive.Fault(f.fault)):
		return fmt.Errorf("no fault is called %q: choose crash, freeze or loss", f.fault)
	case drive.Fault(f.fault) == drive.Crash && f.nodes < 2:
		return errors.New("--fault crash needs at least 2 nodes")
	case f.callers > maxComparedCallers/f.nodes:
		return fmt.Errorf("--nodes times --callers must be at most %s", report.Number(maxComparedCallers))
	case float64(f.rate)*slices.Max(loads)*f.duration.Seconds() > maxComparedRequests:
		return fmt.Errorf("a phase may hold at most %s requests: lower --rate, --load, --flood or --duration", report.Number(maxComparedRequests))
	}
	return f.limit().Validate()
}

func (f *compareFlags) usualContenders(phase string) []testbed.Contender {
	switch {
	case f.users.simulate:
		return simulated()
	case phase == usersPhase:
		return []testbed.Contender{testbed.RedisRate, testbed.Rueidis, testbed.Tokenlease, testbed.Standing}
	}
	all := []testbed.Contender{testbed.RedisRate, testbed.Rueidis, testbed.Prefetch}
	for _, size := range f.leaseSizes {
		all = append(all, testbed.Fixed(size))
	}
	return append(all, testbed.Tokenlease)
}

func (f *compareFlags) chooseContenders(phase string) ([]testbed.Contender, error) {
	unfit := func(c testbed.Contender) bool { return c.NeedsRealRedis && f.redis == "" }
	if len(f.contenders) == 0 {
		return slices.DeleteFunc(f.usualContenders(phase), unfit), nil
	}
	var chosen []testbed.Contender
	for _, name := range f.contenders {
		c, err := testbed.ContenderNamed(name)
		if err != nil {
			return nil, err
		}
		if unfit(c) {
			return nil, fmt.Errorf("%s needs a real server: give --redis", name)
		}
		chosen = append(chosen, c)
	}
	return chosen, nil
}

// quietLoad is the load before the flood. It makes each prefetching node take a
// batch, and is low enough for the central bucket to be full again afterwards.
const quietLoad = 0.05

func (f *compareFlags) choosePhases() ([]*comparedPhase, error) {
	var phases []*comparedPhase
	load := drive.Load{Limit: f.limit(), Duration: f.duration, Callers: f.callers, Fault: drive.Fault(f.fault)}
	add := func(name, title string, multiple float64, shape traffic.Shape, step time.Duration) {
		spec := traffic.Spec{Nodes: f.nodes, Rate: multiple * float64(f.rate), Duration: f.duration, Seed: f.seed, Shape: shape, Skew: f.skew}
		load := load
		load.Arrivals = slices.Collect(spec.Arrivals())
		phases = append(phases, &comparedPhase{Name: name, Title: title, load: load, step: step})
	}
	for _, name := range f.phases {
		switch name {
		case steadyPhase:
			for _, multiple := range f.loads {
				add(name, fmt.Sprintf("Steady, at %gx the rate for %v%s", multiple, f.duration, describeFault(load)), multiple, nil, f.duration/50)
			}
		case floodPhase:
			half := f.duration / 2
			add(name, fmt.Sprintf("Quiet for %v, then a flood at %gx the rate for %v", half, f.flood, half),
				1, traffic.Floods(f.duration, half, quietLoad, f.flood), f.floodStep(half))
		case flatOutPhase:
			load := load
			load.FlatOut, load.Duration = true, f.duration/4
			title := fmt.Sprintf("Flat out, with %d callers on each node for %v", f.callers, load.Duration)
			phases = append(phases, &comparedPhase{Name: name, Title: title, load: load})
		case usersPhase:
			phase, err := f.usersPhase()
			if err != nil {
				return nil, err
			}
			phases = append(phases, phase)
		default:
			return nil, fmt.Errorf("no phase is called %q: choose from steady, flood, flat-out and users", name)
		}
	}
	for _, p := range phases {
		var err error
		if p.contenders, err = f.chooseContenders(p.Name); err != nil {
			return nil, err
		}
	}
	return phases, nil
}

// floodStep is the step in which a flood is drawn. Overshoot shows only if the
// flood brings more in one step than the limit allows, here about two bursts more.
func (f *compareFlags) floodStep(flood time.Duration) time.Duration {
	steps := flood.Seconds() * (f.flood - 1) * float64(f.rate) / (2 * float64(f.burst))
	return flood / time.Duration(min(max(steps, 2), 50))
}

func describeFault(load drive.Load) string {
	begin, end := load.FaultSpan()
	switch load.Fault {
	case drive.Crash:
		return fmt.Sprintf("; one node crashes at %v", begin)
	case drive.Freeze:
		return fmt.Sprintf("; Redis is frozen from %v to %v", begin, end)
	case drive.Lossy:
		return fmt.Sprintf("; %g%% of replies are lost from %v to %v", 100*drive.LostShare, begin, end)
	}
	return ""
}
