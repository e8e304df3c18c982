package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/tune"
	"github.com/tokenlease/tokenlease/internal/traffic"
)

type tuneFlags struct {
	simulationFlags
	spec   traffic.Spec
	load   float64
	shape  string
	trace  string
	budget tune.Budget
}

// tuneShapes all average 1, so that --load and --requests give the mean.
var tuneShapes = map[string]traffic.Shape{
	"steady": nil,
	"floods": traffic.Floods(2500*time.Millisecond, 500*time.Millisecond, 0.25, 4),
	"wave":   traffic.Wave(10*time.Second, 0.2, 1.8),
}

// trafficFlags name those that describe traffic, which a trace replaces.
var trafficFlags = []string{"load", "requests", "shape", "skew", "keys", "zipf", "max-cost"}

func newTuneCommand() *cobra.Command {
	var f tuneFlags
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Recommend options for your service",
		Long: `Recommend options for your service.

Describe the fleet and its traffic, or give a log with --trace. The command simulates
fixed sizes, TTLs and the standing lease beside the default, and prints the Go options that it recommends.`,
		Example: `  bench tune --nodes 8 --limit 10000/s --burst 1000 --load 0.8 --max-loss 100
  bench tune --nodes 50 --limit 500/s --keys 200 --requests 50000 --latency 5ms --max-calls 10000
  bench tune --limit 10/s --burst 20 --trace access.log`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	f.registerFleet(flags, "10000/s")
	flags.Float64Var(&f.load, "load", 0.8, "the tokens asked of the average key, as a `multiple` of the limit")
	flags.Float64Var(&f.spec.Rate, "requests", 0, "requests a second to the whole fleet, instead of --load")
	flags.StringVar(&f.shape, "shape", "steady", "steady; floods (4x the mean for 0.5s in every 2.5s); or wave (0.2x to 1.8x in 10s)")
	flags.Float64Var(&f.spec.Skew, "skew", 0, "the share of requests that go to one node, up to 1 (default: even)")
	flags.IntVar(&f.spec.Keys, "keys", 1, "keys in use, each with its own limit")
	flags.Float64Var(&f.spec.Zipf, "zipf", 0, "the `exponent` of the keys' popularity, about 1 for users (default: all alike)")
	flags.IntVar(&f.spec.MaxCost, "max-cost", 1, "requests cost from 1 to this many tokens")
	flags.Float64Var(&f.budget.CrashLoss, "max-loss", 0, "budget: the most `tokens` of one key that a node's crash may lose")
	flags.Float64Var(&f.budget.CallsPerSecond, "max-calls", 0, "budget: the most Redis `calls` a second from the whole fleet")
	flags.StringVar(&f.trace, "trace", "", "take the traffic from a log `FILE`, as bench replay does; - is standard input")
	f.registerLog(flags)
	f.registerOutput(flags, "round trips and crash loss against lease size")
	cmd.MarkFlagsMutuallyExclusive("load", "requests")
	for _, name := range trafficFlags {
		cmd.MarkFlagsMutuallyExclusive("trace", name)
	}
	return cmd
}

func (f *tuneFlags) run(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	if err := f.prepare(given); err != nil {
		return err
	}
	if err := f.prepareBudget(given); err != nil {
		return err
	}
	result := tuned{heading: f.describeFleet()}
	var workload tune.Workload
	checkLog := func() error { return nil }
	if given("trace") {
		t, err := f.readLog(cmd.Context(), cmd, f.trace)
		if err != nil {
			return err
		}
		defer t.Close()
		workload, checkLog, result.Log = tune.Logged(t), t.Err, new(f.summarizeLog(t))
		result.traffic = result.Log.describe()
	} else {
		if err := f.prepareSpec(given); err != nil {
			return err
		}
		workload, result.traffic = tune.Described(f.spec, f.fleet.Limit), f.describeSpec()
	}

	settings := tune.Settings(f.fleet, workload.MeanCost, f.budget)
	obstacle := tune.StandingObstacle(f.fleet.Limit, workload.Keys, workload.BusyRate)
	if obstacle == "" { // it takes longest, so it starts early
		settings = slices.Insert(settings, 1, tune.Standing)
	}
	bar := newBar(cmd.ErrOrStderr(), "simulating", int64(len(settings)))
	outcomes, err := tune.Sweep(cmd.Context(), f.fleet, workload, settings, func() { bar.add(1) })
	bar.close()
	if err := errors.Join(err, checkLog()); err != nil {
		return err
	}

	result.fill(outcomes, f.budget)
	if obstacle != "" && workload.Keys > 1 {
		result.Reasons = append(result.Reasons, obstacle)
	}
	if err := printResult(cmd.OutOrStdout(), f.json, result); err != nil || f.plot == "" {
		return err
	}
	return result.tradeoff().Save(f.plot)
}

func (f *tuneFlags) prepareBudget(given func(flag string) bool) error {
	if !given("max-loss") {
		f.budget.CrashLoss = tune.NoBudget.CrashLoss
	}
	if !given("max-calls") {
		f.budget.CallsPerSecond = tune.NoBudget.CallsPerSecond
	}
	if !(f.budget.CrashLoss >= 0 && f.budget.CallsPerSecond >= 0) { // written so that NaN fails too
		return errors.New("--max-loss and --max-calls must be 0 or more")
	}
	return nil
}

func (f *tuneFlags) prepareSpec(given func(flag string) bool) error {
	s := &f.spec
	shape, known := tuneShapes[f.shape]
	s.Nodes, s.Seed, s.Shape = f.fleet.Nodes, f.fleet.Seed, shape
	if !given("requests") {
		s.Rate = f.load * float64(f.fleet.Limit.Rate) * float64(s.Keys) / s.MeanCost()
	}
	if i := slices.IndexFunc(logFlags, given); i >= 0 {
		return fmt.Errorf("--%s needs --trace", logFlags[i])
	}
	switch {
	case !known:
		return fmt.Errorf("no shape is called %q: choose steady, floods or wave", f.shape)
	case s.Keys < 1 || s.Keys > math.MaxInt32:
		return fmt.Errorf("--keys must be from 1 to %s", report.Number(math.MaxInt32))
	case s.MaxCost < 1 || s.MaxCost > f.fleet.Limit.Burst:
		return errors.New("--max-cost must be from 1 to the burst")
	case !(s.Rate > 0 && s.Rate <= 1e12):
		return errors.New("--load or --requests must be above 0, and come to at most 1e12 requests a second")
	case !(s.Skew >= 0 && s.Skew <= 1):
		return errors.New("--skew must be from 0 to 1")
	case !(s.Zipf >= 0 && s.Zipf <= 10):
		return errors.New("--zipf must be from 0 to 10")
	}
	return nil
}

func (f *tuneFlags) describeSpec() string {
	s := f.spec
	text := fmt.Sprintf("%s requests a second (%s) for %s", report.Number(s.Rate), f.shape, counted(int64(s.Keys), "key"))
	if s.Zipf > 0 {
		text += fmt.Sprintf(", Zipf %g", s.Zipf)
	}
	if s.MaxCost > 1 {
		text += fmt.Sprintf(", costing 1 to %s tokens", report.Number(s.MaxCost))
	}
	if s.Skew > 0 {
		text += fmt.Sprintf(", %s%% of them to one node", report.Number(100*s.Skew))
	}
	return text + ".\n"
}
