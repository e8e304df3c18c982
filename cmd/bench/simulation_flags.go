package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/lease"
)

// simulationFlags are what replay and tune share: the fleet, how to read a log,
// and what to print.
type simulationFlags struct {
	limit string
	burst int
	fleet sim.Config
	log   trace.Options
	plot  string
	json  bool
}

func (f *simulationFlags) registerFleet(flags *pflag.FlagSet, limit string) {
	flags.SortFlags = false
	flags.StringVar(&f.limit, "limit", limit, "each key's limit in tokens, such as 10/s, 12/m or 100/h")
	flags.IntVar(&f.burst, "burst", 0, "the limit's burst (default: the number in --limit)")
	flags.IntVar(&f.fleet.Nodes, "nodes", 8, "limiters in the fleet")
	flags.DurationVar(&f.fleet.RoundTrip, "latency", time.Millisecond, "of a round trip to Redis")
	flags.Uint64Var(&f.fleet.Seed, "seed", 1, "of the simulation")
}

// logFlags names the flags that registerLog adds.
var logFlags = []string{"time-field", "key-field", "cost-field", "time-format", "speed", "scale", "duration", "sticky"}

func (f *simulationFlags) registerLog(flags *pflag.FlagSet) {
	flags.StringVar(&f.log.Fields.Time, "time-field", "", "the `name` of the log's time field (default: timestamp, time, ts and the like)")
	flags.StringVar(&f.log.Fields.Key, "key-field", "", "the `name` of its key field, or none for one limit over all (default: key, client_id, user, ip and the like)")
	flags.StringVar(&f.log.Fields.Cost, "cost-field", "", "the `name` of its cost field, or none (default: cost, tokens and the like, or else 1 a request)")
	flags.StringVar(&f.log.TimeFormat, "time-format", "", "one of "+trace.TimeFormats+", or a Go `layout` (default: from the values)")
	flags.Float64Var(&f.log.Speed, "speed", 1, "play the log this many times faster; the limit stays as it is")
	flags.IntVar(&f.log.Scale, "scale", 1, "play the log as if this many times as many clients came, each under a new key")
	flags.DurationVar(&f.log.Duration, "duration", 0, "of a scaled log, in virtual time (default: for about 350,000 requests, and at least 10s)")
	flags.BoolVar(&f.log.Sticky, "sticky", false, "send all of a key's requests to one node")
}

func (f *simulationFlags) registerOutput(flags *pflag.FlagSet, picture string) {
	flags.StringVar(&f.plot, "plot", "", "draw "+picture+" to a `FILE` ending in .svg or .png")
	flags.BoolVar(&f.json, "json", false, jsonHelp)
}

const (
	// With more nodes a simulation would measure little but their start.
	maxSimulatedNodes   = 10_000
	maxSimulatedLatency = time.Second
	maxScale            = 1_000_000
	maxScaledDuration   = 365 * 24 * time.Hour
)

// prepare checks the flags, and completes the fleet from them.
func (f *simulationFlags) prepare(given func(flag string) bool) error {
	limit, err := lease.ParseLimit(f.limit)
	if err != nil {
		return fmt.Errorf("--limit: %w", err)
	}
	if given("burst") {
		limit = limit.WithBurst(f.burst)
	}
	f.fleet.Limit, f.log.Nodes, f.log.Seed = limit, f.fleet.Nodes, f.fleet.Seed
	switch {
	case limit.Rate <= 0 || limit.Rate == lease.Unlimited.Rate:
		return errors.New("--limit must be above 0, and not unlimited")
	case limit.Burst < 1:
		return errors.New("--burst must be at least 1")
	case f.fleet.Nodes < 1 || f.fleet.Nodes > maxSimulatedNodes:
		return fmt.Errorf("--nodes must be from 1 to %s", report.Number(maxSimulatedNodes))
	case f.fleet.RoundTrip < 0 || f.fleet.RoundTrip > maxSimulatedLatency:
		return fmt.Errorf("--latency must be from 0 to %v", maxSimulatedLatency)
	case !(f.log.Speed > 0 && f.log.Speed <= 1e9):
		return errors.New("--speed must be above 0, and at most 1e9")
	case f.log.Scale < 1 || f.log.Scale > maxScale:
		return fmt.Errorf("--scale must be from 1 to %s", report.Number(maxScale))
	case given("duration") && (f.log.Scale == 1 || f.log.Duration <= 0 || f.log.Duration > maxScaledDuration):
		return errors.New("--duration needs --scale, and must be above 0 and at most 8760h")
	case f.plot != "":
		err = report.CheckPlotPath(f.plot)
	}
	return errors.Join(limit.Validate(), err)
}

func (f *simulationFlags) describeFleet() string {
	nodes := counted(int64(f.fleet.Nodes), "node")
	if f.log.Sticky {
		nodes += " with sticky clients"
	}
	return fmt.Sprintf("%s, %v from Redis, with a limit of %v for each key", nodes, f.fleet.RoundTrip, f.fleet.Limit)
}

// readLog reads the file at path, or standard input if that is "-".
func (f *simulationFlags) readLog(ctx context.Context, cmd *cobra.Command, path string) (*trace.Trace, error) {
	in, name, size := cmd.InOrStdin(), "standard input", int64(-1)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in, name = file, path
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			size = info.Size()
		}
	} else if isTerminal(in) {
		return nil, errors.New("name a log file, or pipe one in")
	}
	bar := newBar(cmd.ErrOrStderr(), "reading", size)
	defer bar.close()
	t, err := trace.Read(ctx, io.TeeReader(in, bar), f.log)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return t, nil
}
