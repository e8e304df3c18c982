package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/speed"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
)

type speedFlags struct {
	redis, only, cpuProfile string
	effort                  speed.Effort
	list, json              bool
}

func newSpeedCommand() *cobra.Command {
	var f speedFlags
	cmd := &cobra.Command{
		Use:   "speed --redis URL",
		Short: "Time the common calls beside their fastest peers, on a real server",
		Example: `  bench speed --redis redis://localhost:6379
  bench speed --redis redis://localhost:6379 --only '^Allow, cold, 256' --cpuprofile cpu.prof`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.redis, "redis", "", redisHelp)
	flags.StringVar(&f.only, "only", "", "run only the paths whose names match this `regexp`")
	flags.BoolVar(&f.list, "list", false, "print the paths' names and run nothing")
	flags.IntVar(&f.effort.Rounds, "rounds", 5, "turns that each side takes")
	flags.DurationVar(&f.effort.Round, "round", 80*time.Millisecond, "the length of a turn; slow paths take a multiple")
	flags.StringVar(&f.cpuProfile, "cpuprofile", "", "write a CPU profile, labelled by path and side, to `FILE`")
	flags.BoolVar(&f.json, "json", false, jsonHelp)
	return cmd
}

func (f *speedFlags) run(ctx context.Context, out, progress io.Writer) (err error) {
	paths, err := matching(speed.Paths(), f.only, func(p speed.Path) string { return p.Name })
	switch {
	case err != nil:
		return err
	case len(paths) == 0:
		return fmt.Errorf("no path matches %q: --list prints their names", f.only)
	case f.list:
		for _, path := range paths {
			fmt.Fprintln(out, path.Name)
		}
		return nil
	case f.redis == "":
		return errors.New("give --redis URL: timings on miniredis flatter leasing")
	case f.effort.Rounds < 1 || f.effort.Round < time.Millisecond:
		return errors.New("--rounds must be at least 1, and --round at least 1ms")
	}
	server, err := testbed.Open(ctx, f.redis)
	if err != nil {
		return err
	}
	defer server.Close()
	if f.cpuProfile != "" {
		stop, startErr := startCPUProfile(f.cpuProfile)
		if startErr != nil {
			return fmt.Errorf("--cpuprofile: %w", startErr)
		}
		defer func() { err = errors.Join(err, stop()) }()
	}

	var lines []speed.Line
	var failures error // a path that fails has no figure, and does not cost the others theirs
	for i, path := range paths {
		report.Progress(progress, i, len(paths), path.Name)
		measured, err := path.Measure(ctx, server, f.effort)
		if err != nil {
			if failures = errors.Join(failures, fmt.Errorf("%s: %w", path.Name, err)); ctx.Err() != nil {
				return failures
			}
			continue
		}
		lines = append(lines, measured...)
	}
	cores := runtime.GOMAXPROCS(0)
	if f.json {
		return errors.Join(failures, report.JSON(out, map[string]any{"server": server.String(), "go": runtime.Version(), "cores": cores, "results": lines}))
	}
	_, err = fmt.Fprintf(out, "\n%s on %d cores, with %s. A ratio above 1 favours tokenlease.\n\n%s", runtime.Version(), cores, server, speed.Format(lines))
	return errors.Join(failures, err)
}

func startCPUProfile(path string) (stop func() error, err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
