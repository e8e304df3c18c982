package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/targets"
)

type targetsFlags struct {
	only     string
	duration time.Duration
	seed     uint64
	json     bool
}

func newTargetsCommand() *cobra.Command {
	var f targetsFlags
	cmd := &cobra.Command{
		Use:   "targets",
		Short: "Simulate many kinds of traffic, beside the targets",
		Long: `Simulate many kinds of traffic, beside the targets.

Each row has a name such as "target: 8 nodes, 10000/s burst 1000, 1ms, 2x, even",
which begins with its group: target, standing, other, slow or waiting.
The command fails if any row misses a target, and names those rows.`,
		Example: "  bench targets --only '^target: 8 nodes, 10000/s'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.only, "only", "", "run only the rows whose names match this `regexp`")
	flags.DurationVar(&f.duration, "duration", time.Minute, "of each target, standing and other row, in virtual time")
	flags.Uint64Var(&f.seed, "seed", 1, "of the arrivals and the network")
	flags.BoolVar(&f.json, "json", false, jsonHelp)
	return cmd
}

func (f *targetsFlags) run(ctx context.Context, out, progress io.Writer) error {
	rows, err := matching(targets.All(), f.only, targets.Row.Name)
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		return fmt.Errorf("no row's name matches %q; one is %q", f.only, targets.All()[0].Name())
	}
	if f.duration <= 0 {
		return errors.New("--duration must be above 0")
	}
	results, err := f.simulate(ctx, rows, progress)
	if err != nil {
		return err
	}
	if f.json {
		err = report.JSON(out, targetsJSON(results))
	} else {
		_, err = io.WriteString(out, targetsText(results, f.duration))
	}
	return errors.Join(err, targetsMissed(results))
}

// targetsMissed returns an error that names each row that missed a target.
func targetsMissed(results []targets.Result) error {
	var lines []string
	for _, r := range results {
		if len(r.Missed()) > 0 {
			lines = append(lines, fmt.Sprintf("  %s (%s)", r.Name(), strings.Join(r.Missed(), ", ")))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d rows missed a target:\n%s", len(lines), len(results), strings.Join(lines, "\n"))
}

func (f *targetsFlags) simulate(ctx context.Context, rows []targets.Row, progress io.Writer) ([]targets.Result, error) {
	results := make([]targets.Result, len(rows))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	var mu sync.Mutex
	for i, row := range rows {
		group.Go(func() (err error) {
			mu.Lock()
			report.Progress(progress, i, len(rows), row.Name())
			mu.Unlock()
			results[i], err = row.Run(ctx, f.duration, f.seed)
			return err
		})
	}
	return results, group.Wait()
}

func targetsJSON(results []targets.Result) any {
	type entry struct {
		Name string `json:"name"`
		targets.Result
		Target targets.Target `json:"target"`
		Missed []string       `json:"missed"`
	}
	var entries []entry
	for _, r := range results {
		entries = append(entries, entry{r.Name(), r, r.Target, r.Missed()})
	}
	return map[string]any{"rows": entries}
}

var targetsTitles = map[targets.Group]string{
	targets.Fast:     "Round trips and accuracy",
	targets.Standing: "Many keys, with WithStandingLease()",
	targets.Other:    "Other shapes, which have no target for the share of ideal",
	targets.Slow:     "Slow limits and quotas",
	targets.Waiting:  "Workers that always wait",
}

func targetsText(results []targets.Result, duration time.Duration) string {
	var text strings.Builder
	var table report.Table
	for i, r := range results {
		headings, cells := targetsLine(r)
		if table == nil {
			table.Add(headings...)
		}
		table.Add(cells...)
		if i+1 == len(results) || results[i+1].Group != r.Group {
			fmt.Fprintf(&text, "\n%s\n\n%s", targetsTitles[r.Group], table)
			table = nil
		}
	}
	fmt.Fprintf(&text, `
Options are the defaults unless a title names one. Fast limits get Poisson arrivals for %v of virtual time. Loads are multiples of the rate.
Calls are script calls, one for each key synced, per 1,000 decisions. Ideal is one central bucket with no latency.
Early counts refusals of keys that were well within their limit, and must be 0.
Over is the most tokens by which any window exceeded burst + rate x its length, and must be 0.
`, duration)
	return text.String()
}

// targetsLine returns a result's cells, and the headings of its group's table.
func targetsLine(r targets.Result) (headings, cells []string) {
	add := func(heading, cell string) { headings, cells = append(headings, heading), append(cells, cell) }
	add("nodes", report.Number(r.Nodes))
	add("limit", r.Limit.String())
	add("round trip", r.RoundTrip.String())
	add("traffic", r.Traffic)
	add("of ideal", report.Percent(r.ShareOfIdeal))
	if r.Target.ShareOfIdeal > 0 {
		add("target", strconv.FormatFloat(100*r.Target.ShareOfIdeal, 'g', 4, 64)+"%")
	}
	add("calls", report.Number(r.Calls))
	if r.Group == targets.Standing {
		add("after "+sim.StartUp.String(), report.Number(r.SteadyCalls))
	}
	add("target", report.Number(r.MostCalls()))
	if r.Target.Fairness > 0 {
		add("slowest node / fastest", report.Number(r.Fairness))
		add("target", report.Number(r.Target.Fairness))
	}
	add("early", report.Number(r.EarlyRefusals))
	add("over", report.Number(r.Over))
	add("missed", strings.Join(r.Missed(), ", "))
	return headings, cells
}
