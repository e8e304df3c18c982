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

// longTrace is the number of requests beyond which no fixed size runs by default.
// The verdict does not need them, and each costs a script run for most requests.
const longTrace = 100_000

type replayFlags struct {
	simulationFlags
	leaseSizes []int
	contenders []string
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
  bench replay access.log --limit 100/m --scale 1000 --contenders tokenlease-standing
  bench replay calls.jsonl.gz --limit 90000/m --key-field org.id --cost-field usage.tokens`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, append(args, "-")[0]) },
	}
	flags := cmd.Flags()
	f.registerFleet(flags, "10/s")
	flags.IntSliceVar(&f.leaseSizes, "lease-size", nil, "fixed lease sizes to run beside the default (default: on a short log, 10 requests' worth, and 100 if the burst holds that)")
	flags.StringSliceVar(&f.contenders, "contenders", nil, "simulate only these: tokenlease, tokenlease-standing, tokenlease-SIZE")
	cmd.MarkFlagsMutuallyExclusive("contenders", "lease-size")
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
	var contenders []replay.Contender
	for _, name := range f.contenders {
		c, err := replay.ContenderNamed(name)
		if err != nil {
			return err
		}
		if !slices.Contains(contenders, c) {
			contenders = append(contenders, c)
		}
	}
	t, err := f.readLog(cmd.Context(), cmd, path)
	if err != nil {
		return err
	}
	defer t.Close()

	// A batch of 100 tokens would mean nothing where one request costs 2,000.
	unit := tune.RoundCost(float64(t.Tokens) / float64(t.Requests))
	obstacle := tune.StandingObstacle(f.fleet.Limit, t.Keys, float64(t.BusyRate))
	if len(contenders) == 0 {
		contenders = f.usualContenders(t.Requests, unit, obstacle == "")
	}
	config := replay.Config{Fleet: f.fleet, Contenders: contenders, Batch: 100 * unit}
	bar := newBar(cmd.ErrOrStderr(), "replaying", t.Requests*int64(len(contenders)))
	config.Progress = bar.add
	outcome, err := replay.Run(cmd.Context(), t, config)
	bar.close()
	if err != nil {
		return err
	}

	result := f.summarize(t, outcome)
	result.judge(f.fleet.Nodes, obstacle)
	if err := printResult(cmd.OutOrStdout(), f.json, result); err != nil || f.plot == "" {
		return err
	}
	return f.timeline(outcome).Save(f.plot)
}

// usualContenders returns those that run when none is named. The unit is a request's usual cost.
func (f *replayFlags) usualContenders(requests int64, unit int, standing bool) (contenders []replay.Contender) {
	sizes := f.leaseSizes
	if sizes == nil && requests <= longTrace {
		if sizes = []int{10 * unit}; 100*unit <= f.fleet.Limit.Burst {
			sizes = append(sizes, 100*unit)
		}
	}
	for _, size := range sizes {
		contenders = append(contenders, replay.Contender{LeaseSize: size})
	}
	if contenders = append(contenders, replay.Default); standing {
		contenders = append(contenders, replay.Standing)
	}
	return contenders
}
