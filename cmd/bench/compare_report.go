package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
)

// A comparison is the whole result of bench compare, and the shape of its JSON.
type comparison struct {
	Server       string           `json:"server"`
	Embedded     bool             `json:"embedded"`
	Nodes        int              `json:"nodes"`
	Rate         int              `json:"rate"`
	Burst        int              `json:"burst"`
	Skew         float64          `json:"skew"`
	AddedLatency time.Duration    `json:"added_latency_ns"`
	Seed         uint64           `json:"seed"`
	Phases       []*comparedPhase `json:"phases"`
}

type comparedPhase struct {
	Name       string        `json:"name"`
	Title      string        `json:"title"`
	Results    []comparedRow `json:"results"`
	contenders []testbed.Contender
	load       drive.Load
	step       time.Duration // of its picture
}

type comparedRow struct {
	Name          string        `json:"name"`
	Decisions     int64         `json:"decisions"`
	Admitted      int64         `json:"admitted"`
	IdealAdmitted int64         `json:"ideal_admitted"`
	Failed        int64         `json:"failed"`
	Error         string        `json:"error,omitempty"`
	Shed          int64         `json:"shed"`
	Overrun       time.Duration `json:"overrun_ns"`
	RoundTrips    int64         `json:"round_trips"`
	ScriptCalls   int64         `json:"script_calls"`
	// The counts and timings leave out a StartUp, in which the fleet made StartUpScriptCalls.
	StartUp            time.Duration `json:"start_up_ns,omitempty"`
	StartUpScriptCalls int64         `json:"start_up_script_calls,omitempty"`
	RoundTripsPer1000  float64       `json:"round_trips_per_1000"`
	ScriptCallsPer1000 float64       `json:"script_calls_per_1000"`
	ShareSaved         float64       `json:"share_saved"`
	DecisionsPerSecond float64       `json:"decisions_per_second"`
	P50                time.Duration `json:"p50_ns"`
	P99                time.Duration `json:"p99_ns"`
	Longest            time.Duration `json:"longest_ns"`
	ShareOfIdeal       float64       `json:"share_of_ideal"`
	Over               float64       `json:"over"`
	Fault              *faultOutcome `json:"fault,omitempty"`
	admittedAt         []time.Duration
}

type faultOutcome struct {
	LossBound    float64        `json:"loss_bound"`
	Lost         int64          `json:"lost"`
	ShareOfIdeal float64        `json:"share_of_ideal"`
	Recovery     *time.Duration `json:"recovery_ns"` // nil if the run ended first
}

func (p *comparedPhase) add(name string, load drive.Load, r *drive.Result) {
	decisions := float64(max(1, r.Decisions()))
	row := comparedRow{
		Name: name, Decisions: r.Decisions(), Admitted: r.Admitted, IdealAdmitted: r.IdealAdmitted, Failed: r.Failed, Shed: r.Shed,
		Overrun: r.Elapsed - load.Duration,
		StartUp: load.StartUp, StartUpScriptCalls: r.StartUpScripts,
		RoundTrips: r.Wire.RoundTrips, ScriptCalls: r.Wire.Scripts,
		RoundTripsPer1000:  1000 * float64(r.Wire.RoundTrips) / decisions,
		ScriptCallsPer1000: 1000 * float64(r.Wire.Scripts) / decisions,
		ShareSaved:         float64(r.Decisions()-r.Wire.RoundTrips) / decisions,
		DecisionsPerSecond: float64(r.Decisions()) / (r.Elapsed - load.StartUp).Seconds(),
		P50:                time.Duration(r.Latency.ValueAtPercentile(50)),
		P99:                time.Duration(r.Latency.ValueAtPercentile(99)),
		Longest:            time.Duration(r.Latency.Max()),
		ShareOfIdeal:       r.ShareOfIdeal(),
		Over:               r.Over,
		admittedAt:         r.AdmittedAt(),
	}
	if r.Err != nil {
		row.Error = r.Err.Error()
	}
	if p.load.Fault != "" {
		row.Fault = &faultOutcome{LossBound: r.Loss.Bound, Lost: r.Loss.Lost, ShareOfIdeal: p.load.ShareInFault(r)}
		if recovery, ok := p.load.Recovery(r); ok {
			row.Fault.Recovery = &recovery
		}
	}
	p.Results = append(p.Results, row)
}

const comparisonLegend = `
Round trips and script calls (one for each key synced) are per 1,000 decisions, with heartbeats.
Saved is against pure Redis, at one round trip a decision. Ideal is one central bucket with no latency.
Over is the most tokens by which any window exceeded burst + rate x its length.
`

const miniredisCaveat = `
Timings on miniredis flatter leasing: it runs a script several times slower than Redis does. The counts hold on any
server. Run with --redis URL for fair timings, for rueidislimiter, and for a higher rate, where leases save more.
`

func (c comparison) fleet() string {
	return fmt.Sprintf("%d nodes share a limit of %s/s with a burst of %s", c.Nodes, report.Number(c.Rate), report.Number(c.Burst))
}

func (c comparison) String() string {
	var text strings.Builder
	fleet := c.fleet()
	if len(c.Phases) == 1 && c.Phases[0].Name == usersPhase { // which has a limit of its own
		fleet = counted(int64(c.Nodes), "node")
	}
	fmt.Fprintf(&text, "\n%s, on %s.\n", fleet, c.Server)
	if c.Skew > 0 {
		fmt.Fprintf(&text, "One node takes %s%% of the requests.\n", report.Number(100*c.Skew))
	}
	if c.AddedLatency > 0 {
		fmt.Fprintf(&text, "Each round trip takes %v longer.\n", c.AddedLatency)
	}
	for _, p := range c.Phases {
		fmt.Fprintf(&text, "\n%s\n\n%s", p.Title, p.table())
		if p.load.Fault != "" {
			fmt.Fprintf(&text, "\n%s", p.faultTable())
		}
		text.WriteString(p.troubles())
	}
	text.WriteString(comparisonLegend)
	if c.Embedded {
		text.WriteString(miniredisCaveat)
	}
	return text.String()
}

func (p *comparedPhase) table() report.Table {
	table := report.Table{{"contender", "round trips", "saved", "script calls", "decisions/s", "p50", "p99", "of ideal", "over"}}
	for _, r := range p.Results {
		table.Add(r.Name, report.Number(r.RoundTripsPer1000), report.Percent(r.ShareSaved), report.Number(r.ScriptCallsPer1000),
			report.Number(r.DecisionsPerSecond), report.Duration(r.P50), report.Duration(r.P99),
			report.Percent(r.ShareOfIdeal), report.Number(r.Over))
	}
	return table
}

func (p *comparedPhase) faultTable() report.Table {
	table := report.Table{{"contender", "failed calls", "longest call", "of ideal in the fault", "recovered in"}}
	if p.load.Fault == drive.Crash {
		table = report.Table{{"contender", "loss bound", "tokens lost", "of ideal after the crash", "recovered in"}}
	}
	for _, r := range p.Results {
		first, second := report.Number(r.Failed), report.Duration(r.Longest)
		if p.load.Fault == drive.Crash {
			first, second = report.Number(math.Ceil(r.Fault.LossBound)), report.Number(r.Fault.Lost)
		}
		recovery := "not in this run"
		if r.Fault.Recovery != nil {
			recovery = report.Duration(r.Fault.Recovery.Round(time.Millisecond))
		}
		table.Add(r.Name, first, second, report.Percent(r.Fault.ShareOfIdeal), recovery)
	}
	return table
}

// troubles returns a note for each contender whose row would mislead without one.
func (p *comparedPhase) troubles() string {
	var text string
	for _, r := range p.Results {
		if r.StartUp > 0 {
			text += fmt.Sprintf("- %s first had %v to start, as nodes must join. Its row leaves out the %s script calls of that time.\n",
				r.Name, r.StartUp, report.Number(r.StartUpScriptCalls))
		}
		if r.Shed > 0 {
			text += fmt.Sprintf("- %s fell behind: %s requests waited %v for a caller and were shed.\n", r.Name, report.Number(r.Shed), drive.Patience)
		}
		if r.Overrun > p.load.Duration/50 && !p.load.FlatOut {
			text += fmt.Sprintf("- %s finished %s late, and the refill in that time adds to its share of ideal.\n", r.Name, report.Duration(r.Overrun))
		}
		if r.Failed > 0 && p.load.Fault == "" {
			text += fmt.Sprintf("- %s failed %s calls: %s\n", r.Name, report.Number(r.Failed), r.Error)
		}
	}
	if text == "" {
		return ""
	}
	return "\n" + text
}

func (c comparison) timeline(p *comparedPhase) report.Timeline {
	t := report.Timeline{Title: c.fleet() + "\n" + p.Title, Rate: float64(c.Rate), Burst: float64(c.Burst), Step: p.step}
	end := p.load.Duration.Truncate(p.step) // a partial last step would look like a drop in traffic
	for _, a := range p.load.Arrivals {
		if a.At < end {
			t.Offered = report.AddTokens(t.Offered, t.Step, a.At, a.N)
		}
	}
	for _, r := range p.Results {
		series := report.Series{Name: fmt.Sprintf("%s: %s round trips per 1,000 decisions, %s tokens over the limit", r.Name, report.Number(r.RoundTripsPer1000), report.Number(r.Over))}
		for _, at := range r.admittedAt {
			if at < end {
				series.Tokens = report.AddTokens(series.Tokens, t.Step, at, 1)
			}
		}
		t.Series = append(t.Series, series)
	}
	return t
}
