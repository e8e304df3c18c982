package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/replay"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/tune"
	"github.com/tokenlease/tokenlease/localcache"
)

// longTrace is the number of requests beyond which the simulation takes shortcuts, and
// no fixed size runs by default: the verdict does not need them.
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

FILE is an access log of nginx, Apache, Envoy, HAProxy or an AWS load balancer, a W3C log,
JSON Lines, or CSV with a header. It may be gzipped, and its lines may have a collector's prefix.
Without it, or as "-", it is standard input. An access log's fields are called
ip, user, time, method, path, status, bytes, referer, agent and forwarded.`,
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
	outcome, trial, err := f.replay(cmd, t, replay.Config{Fleet: f.fleet, Contenders: contenders, Batch: 100 * unit, Shortcuts: t.Requests > longTrace})
	if err != nil {
		return err
	}
	result := f.summarize(t, outcome)
	result.Busiest = trial
	result.judge(f.fleet.Nodes, obstacle)
	if err := printResult(cmd.OutOrStdout(), f.json, result); err != nil || f.plot == "" {
		return err
	}
	return f.timeline(outcome).Save(f.plot)
}

// standingTrial is the most requests on which the standing lease is tried, unless it is asked
// for by name or the log is scaled. It has no shortcuts, and would take longer than all the rest.
const standingTrial = 200_000

// replay runs the contenders. On a long log it returns the standing lease's trial apart.
func (f *replayFlags) replay(cmd *cobra.Command, t *trace.Trace, config replay.Config) (outcome replay.Report, trial *stretch, err error) {
	apart := len(f.contenders) == 0 && t.Crowd == nil && t.Requests > standingTrial && slices.Contains(config.Contenders, replay.Standing)
	var work int64
	if apart {
		config.Contenders = slices.DeleteFunc(config.Contenders, func(c replay.Contender) bool { return c == replay.Standing })
		work = 2 * standingTrial
	}
	bar := newBar(cmd.ErrOrStderr(), "replaying", work+t.Requests*int64(len(config.Contenders)))
	defer bar.close()
	config.Progress = bar.add

	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() (err error) {
		outcome, err = replay.Run(ctx, t, config)
		return err
	})
	if apart {
		group.Go(func() (err error) {
			trial, err = tryBusiest(ctx, t, config)
			return err
		})
	}
	err = group.Wait()
	return outcome, trial, err
}

func tryBusiest(ctx context.Context, t *trace.Trace, config replay.Config) (*stretch, error) {
	busiest, err := t.Busiest(ctx, standingTrial)
	if err != nil {
		return nil, err
	}
	defer busiest.Close()
	config.Contenders = []replay.Contender{replay.Default, replay.Standing}
	outcome, err := replay.Run(ctx, busiest, config)
	return &stretch{Requests: busiest.Requests, Seconds: busiest.Duration.Seconds(), Results: newRows(outcome)}, err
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
