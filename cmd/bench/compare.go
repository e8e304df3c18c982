package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
)

func newCompareCommand() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Drive a fleet of each limiter, and show the round trips saved (the default command)",
		Long: `Offers the same traffic to a fleet of each limiter, first for one key and then for
many users. Shows the round trips to Redis, the speed, and how well each kept the limit.
With no --redis it starts an embedded server, and needs nothing installed.`,
		Example: `  bench compare --redis redis://localhost:6379 --phases steady --load 0.8,2 --duration 10s
  bench compare --phases flood --plot flood.png
  bench compare --phases users --user-limit 1000/h --duration 10s
  bench compare --fault crash`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.applyDefaults(cmd.Flags().Changed)
			return f.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f.register(cmd)
	return cmd
}

func (f *compareFlags) run(ctx context.Context, out, progress io.Writer) error {
	if err := f.validate(); err != nil {
		return err
	}
	phases, err := f.choosePhases()
	if err != nil {
		return err
	}
	// The flood makes the best picture.
	plotted := slices.IndexFunc(phases, func(p *comparedPhase) bool { return p.Name == floodPhase })
	if plotted < 0 {
		plotted = slices.IndexFunc(phases, func(p *comparedPhase) bool { return p.Name == steadyPhase })
	}
	if f.plot != "" {
		if plotted < 0 {
			return errors.New("--plot needs a steady or flood phase")
		}
		if err := report.CheckPlotPath(f.plot); err != nil {
			return err
		}
	}
	if f.users.simulate {
		return f.simulate(ctx, out, phases)
	}
	server, err := testbed.Open(ctx, f.redis)
	if err != nil {
		return err
	}
	defer server.Close()

	done, runs := 0, 0
	for _, phase := range phases {
		runs += len(phase.contenders)
	}
	for _, phase := range phases {
		for _, c := range phase.contenders {
			report.Progress(progress, done, runs, phase.Name+": "+c.Name)
			done++
			load := phase.loadFor(c)
			result, err := f.runFleet(ctx, server, c, load)
			if err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
			phase.add(c.Name, load, result)
		}
	}

	all := f.comparison(server.String(), phases)
	all.Embedded = server.Embedded()
	if err := printResult(out, f.json, all); err != nil || f.plot == "" {
		return err
	}
	return all.timeline(phases[plotted]).Save(f.plot)
}

func (f *compareFlags) comparison(server string, phases []*comparedPhase) comparison {
	return comparison{Server: server, Nodes: f.nodes, Rate: f.rate, Burst: f.burst, Skew: f.skew, AddedLatency: f.latency, Seed: f.seed, Phases: phases}
}

// peerTimeout is tokenlease's default store timeout, which peers get too when Redis may hang.
const peerTimeout = 250 * time.Millisecond

// runFleet offers the load to a new fleet, on a bucket of its own.
func (f *compareFlags) runFleet(ctx context.Context, server *testbed.Server, c testbed.Contender, load drive.Load) (*drive.Result, error) {
	config := testbed.NodeConfig{Prefix: server.NewPrefix(), Limit: load.Limit, Callers: load.Callers}
	if load.Fault != "" {
		config.Timeout = peerTimeout
	}
	nodes := make([]drive.Node, f.nodes)
	for i := range nodes {
		network := server.Network(0)
		config.Redis = server.Options(network)
		node, err := c.Open(config)
		if err != nil {
			return nil, err
		}
		defer func() { _ = node.Close() }() // closing a crashed node fails, which does no harm
		nodes[i] = drive.Node{Node: node, Network: network}
		if err := connect(ctx, nodes[i], load.Callers); err != nil {
			return nil, err
		}
		network.SetLatency(f.latency)
	}
	return load.Run(ctx, nodes)
}

// connect loads the script and fills the connection pool, so that the run does
// not count what a process does only once. It uses keys that the run does not.
func connect(ctx context.Context, node drive.Node, callers int) error {
	// On a busy machine the first call may outlast its timeout.
	for giveUp := time.Now().Add(5 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if _, err := node.Allow(ctx, "script"); err == nil {
			break
		} else if ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
	node.Network.SetLatency(time.Millisecond) // so that the calls overlap
	var wg sync.WaitGroup
	for i := range min(callers, testbed.MaxPool) {
		// A connection that fails here is made again in the run.
		wg.Go(func() { _, _ = node.Allow(ctx, "connection:"+strconv.Itoa(i)) })
	}
	wg.Wait()
	return nil
}
