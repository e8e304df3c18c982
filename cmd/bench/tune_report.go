package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/tune"
)

// A tuned is the whole result of bench tune, and the shape of its JSON.
type tuned struct {
	Log         *logSummary `json:"trace,omitempty"`
	Results     []tunedRow  `json:"results"`
	Recommended *tunedRow   `json:"recommended"` // nil if no setting meets the budget
	TooSparse   bool        `json:"too_sparse"`
	Reasons     []string    `json:"reasons"`

	heading, traffic string
}

type tunedRow struct {
	tune.Outcome
	Options      []string `json:"options"`
	WithinBudget bool     `json:"within_budget"`
}

func (t *tuned) fill(outcomes []tune.Outcome, budget tune.Budget) {
	row := func(o tune.Outcome) tunedRow { return tunedRow{o, o.Options(), budget.Allows(o)} }
	for _, o := range outcomes {
		t.Results = append(t.Results, row(o))
	}
	advice := tune.Advise(outcomes, budget)
	t.TooSparse, t.Reasons = advice.TooSparse, advice.Reasons
	if advice.Choice != nil {
		t.Recommended = new(row(*advice.Choice))
	}
}

const tuneLegend = `
Round trips (one script call for one key) and wrongful refusals are per 1,000 decisions. The ideal is one central
bucket with no latency. Crash loss is the most tokens of one key that one node could have lost in this run.
`

func (t tuned) String() string {
	table := report.Table{{"setting", "round trips", "calls/s", "wrongful refusals", "of ideal", "crash loss", "over", "note"}}
	for _, r := range t.Results {
		var notes []string
		if t.Recommended != nil && r.Setting == t.Recommended.Setting {
			notes = append(notes, "recommended")
		}
		if !r.WithinBudget {
			notes = append(notes, "over budget")
		}
		if r.Standing {
			notes = append(notes, "calls after the fleet's start")
		}
		if r.CutAt > 0 {
			notes = append(notes, "first "+span(r.CutAt.Seconds())+" only")
		}
		table.Add(r.String(), report.Number(r.Calls), report.Number(r.CallsPerSecond), report.Number(r.WrongfulRefusals),
			report.Percent(r.ShareOfIdeal), report.Number(r.CrashLoss), report.Number(r.Over), strings.Join(notes, "; "))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s%s.\n\n%s%s\n%s\n", t.traffic, t.heading, table, tuneLegend, strings.Join(t.Reasons, "\n"))
	if t.Recommended != nil {
		arguments := slices.Concat([]string{"store", "name", "limit"}, t.Recommended.Options)
		fmt.Fprintf(&text, "\nRecommended:\n\n\tlease.New(%s)\n", strings.Join(arguments, ", "))
	}
	if t.Log != nil {
		text.WriteString(t.Log.warnings())
	}
	return text.String()
}

func (t tuned) tradeoff() report.Tradeoff {
	cost := func(r tunedRow) report.Cost { return report.Cost{Calls: r.Calls, CrashLoss: r.CrashLoss} }
	standard, long := report.Curve{Name: "fixed size"}, report.Curve{Name: fmt.Sprintf("fixed size, TTL %v", tune.LongTTL)}
	for _, r := range t.Results {
		if r.LeaseSize == 0 {
			continue
		}
		point := report.Point{LeaseSize: r.LeaseSize, Cost: cost(r)}
		if r.LeaseTTL == 0 {
			standard.Points = append(standard.Points, point)
		}
		if r.LeaseTTL == tune.LongTTL || r.Setting == tune.PureRedis {
			long.Points = append(long.Points, point)
		}
	}
	traffic, _, _ := strings.Cut(t.traffic, ".\n")
	return report.Tradeoff{Title: traffic + "\n" + t.heading, Curves: []report.Curve{standard, long}, Adaptive: cost(t.Results[0])}
}
