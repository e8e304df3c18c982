package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/replay"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/tune"
	"github.com/tokenlease/tokenlease/localcache"
)

// longTrace is the number of requests beyond which only one fixed size runs by
// default. On sparse traffic each costs a script run for every request.
const longTrace = 500_000

type replayFlags struct {
	simulationFlags
	leaseSizes []int
}

func newReplayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay [FILE]",
		Short: "Show what each limiter would have done with your own log",
		Long: `Show what each limiter would have done with your own log.

FILE is an nginx or Apache access log, CSV with a header, or JSON Lines, and may be gzipped.
Without it, or as "-", it is standard input. An access log's fields are called
ip, user, time, method, path, status, bytes, referer and agent.`,
		Example: `  bench replay access.log --limit 10/s --burst 20 --nodes 8
  bench replay calls.jsonl.gz --limit 90000/m --key-field org.id --cost-field usage.tokens`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, append(args, "-")[0]) },
	}
	flags := cmd.Flags()
	f.registerFleet(flags, "10/s")
	flags.IntSliceVar(&f.leaseSizes, "lease-size", nil, "fixed lease sizes to run beside the default (default: 10 requests' worth, and 100 if the burst holds that and the log is short)")
	flags.DurationVar(&f.fleet.LeaseTTL, "lease-ttl", localcache.DefaultTTL, "of every tokenlease contender")
	f.registerLog(flags)
	f.registerOutput(flags, "the admissions of the key that the limit refuses most")
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, path string) error {
	if err := f.prepare(cmd.Flags().Changed); err != nil {
		return err
	}
	if slices.ContainsFunc(f.leaseSizes, func(size int) bool { return size < 1 }) {
		return errors.New("--lease-size must be at least 1")
	}
	if f.fleet.LeaseTTL < 10*time.Millisecond || f.fleet.LeaseTTL > 24*time.Hour {
		return errors.New("--lease-ttl must be from 10ms to 24h")
	}
	t, err := f.readLog(cmd.Context(), cmd, path)
	if err != nil {
		return err
	}
	defer t.Close()

	// A batch of 100 tokens would mean nothing where one request costs 2,000.
	unit := tune.RoundCost(float64(t.Tokens) / float64(t.Requests))
	config := replay.Config{Fleet: f.fleet, LeaseSizes: f.leaseSizes, Batch: 100 * unit}
	if f.leaseSizes == nil {
		config.LeaseSizes = []int{10 * unit}
		if 100*unit <= f.fleet.Limit.Burst && t.Requests <= longTrace {
			config.LeaseSizes = append(config.LeaseSizes, 100*unit)
		}
	}
	bar := newBar(cmd.ErrOrStderr(), "replaying", t.Requests*int64(config.Passes()))
	config.Progress = bar.add
	outcome, err := replay.Run(cmd.Context(), t, config)
	bar.close()
	if err != nil {
		return err
	}

	result := f.summarize(t, outcome)
	if err := printResult(cmd.OutOrStdout(), f.json, result); err != nil || f.plot == "" {
		return err
	}
	return f.timeline(outcome).Save(f.plot)
}
