package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/replay"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/sim"
)

// A logSummary says how a log was read.
type logSummary struct {
	Requests     int64          `json:"requests"`
	Keys         int64          `json:"keys"`
	Seconds      float64        `json:"seconds"` // at the chosen speed
	Speed        float64        `json:"speed"`
	Crowd        *trace.Crowd   `json:"crowd,omitempty"`
	Fields       trace.Fields   `json:"fields"`
	WholeSeconds bool           `json:"whole_seconds"`
	FreeLines    int64          `json:"free_lines"`
	BadLines     int64          `json:"bad_lines"`
	FirstBadLine *trace.BadLine `json:"first_bad_line,omitempty"`
	Warnings     []string       `json:"warnings"`
	format       string
}

func (f *simulationFlags) summarizeLog(t *trace.Trace) logSummary {
	return logSummary{
		Requests: t.Requests, Keys: t.Keys, Seconds: t.Duration.Seconds(), Speed: f.log.Speed, Crowd: t.Crowd, Fields: t.Fields,
		WholeSeconds: t.WholeSeconds, FreeLines: t.Free, BadLines: t.BadLines, FirstBadLine: t.FirstBad, Warnings: t.Warnings, format: t.Format,
	}
}

func (s logSummary) describe() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s for %s in %s", counted(s.Requests, "request"), counted(s.Keys, "key"), span(s.Seconds))
	if s.Speed != 1 {
		fmt.Fprintf(&text, ", at %s times the logged speed", report.Number(s.Speed))
	}
	if c := s.Crowd; c != nil {
		fmt.Fprintf(&text, ".\nThat is %s times the clients of the log, which has %s for %s. The replay stops after %v; --duration sets that",
			report.Number(c.Scale), counted(c.LoggedRequests, "request"), counted(c.LoggedKeys, "key"), c.Duration)
	}
	from := func(field, otherwise string) string {
		if field == trace.None {
			return otherwise
		}
		return "from " + strconv.Quote(field)
	}
	fmt.Fprintf(&text, ".\nRead as %s: time from %q, key %s, cost %s.\n", s.format, s.Fields.Time, from(s.Fields.Key, "the same for all"), from(s.Fields.Cost, "1"))
	if s.WholeSeconds {
		text.WriteString("Times are whole seconds, so each key's requests were spread evenly over their second.\n")
	}
	if s.FreeLines > 0 {
		fmt.Fprintf(&text, "Left out %s with a cost of 0.\n", counted(s.FreeLines, "request"))
	}
	if s.FirstBadLine != nil {
		fmt.Fprintf(&text, "Skipped %s; the first is %v\n", counted(s.BadLines, "bad line"), s.FirstBadLine)
	}
	return text.String()
}

// warnings go at the end of a report, where they are seen.
func (s logSummary) warnings() (text string) {
	for _, w := range s.Warnings {
		text += "\nWarning: " + w + "\n"
	}
	return text
}

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return report.Number(n) + " " + noun
}

func span(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	if d < time.Minute {
		return report.Duration(d)
	}
	return d.Round(time.Second).String()
}

// A replayed is the whole result of bench replay, and the shape of its JSON.
type replayed struct {
	logSummary
	IdealAdmitted int64        `json:"ideal_admitted"`
	Oversize      int64        `json:"over_burst"`
	Results       replayedRows `json:"results"`
	Busiest       *stretch     `json:"busiest,omitempty"`
	TopKeys       []replay.Key `json:"top_keys"`
	TooSparse     bool         `json:"too_sparse"`
	StandingPays  bool         `json:"standing_pays"`
	Verdict       string       `json:"verdict"`
	fleet, keysOf string
}

// A stretch is the part of a long log on which the standing lease was tried.
type stretch struct {
	Requests int64        `json:"requests"`
	Seconds  float64      `json:"seconds"`
	Results  replayedRows `json:"results"`
}

type replayedRows []replayedRow

type replayedRow struct {
	Name               string  `json:"name"`
	Admitted           int64   `json:"admitted"`
	ScriptCalls        int64   `json:"script_calls"`
	CallsPer1000       float64 `json:"calls_per_1000"`
	SteadyCallsPer1000 float64 `json:"steady_calls_per_1000"` // after sim.StartUp
	Over               float64 `json:"over"`
	ShareSaved         float64 `json:"share_saved"`
	ShareOfIdeal       float64 `json:"share_of_ideal"`
	WrongfulRefusals   int64   `json:"wrongful_refusals"`
	CrashLoss          float64 `json:"crash_loss"`
}

func (f *replayFlags) summarize(t *trace.Trace, outcome replay.Report) replayed {
	return replayed{
		logSummary: f.summarizeLog(t), IdealAdmitted: outcome.Results[0].IdealAdmitted, Oversize: outcome.Oversize,
		Results: newRows(outcome), TopKeys: outcome.Keys, fleet: f.describeFleet(), keysOf: outcome.KeysOf.Name(),
	}
}

func newRows(outcome replay.Report) (rows replayedRows) {
	for _, c := range outcome.Results {
		rows = append(rows, replayedRow{
			Name: c.Name, Admitted: c.Admitted, ScriptCalls: c.Calls, Over: c.Over, ShareSaved: shareSaved(c.Calls, c.Requests),
			CallsPer1000: c.CallsPer1000(), SteadyCallsPer1000: c.SteadyCallsPer1000(),
			ShareOfIdeal: c.ShareOfIdeal(), WrongfulRefusals: c.WrongfulRefusals(), CrashLoss: math.Ceil(c.CrashLoss),
		})
	}
	return rows
}

func shareSaved(calls, requests int64) float64 { return float64(requests-calls) / float64(requests) }

const replayLegend = `
A round trip is one script call for one key, or a heartbeat. They are also given per 1,000 requests: for the whole
run, and after the fleet's start. The ideal is one central bucket with no latency; wrongful refusals are those
beyond its own. Over is the most tokens by which any key's window exceeded burst + rate x its length.
Crash loss is the most tokens of one key that one node could have lost.
`

func (r replayed) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s%s.\nThe ideal admits %s and refuses %s", r.describe(), r.fleet,
		report.Number(r.IdealAdmitted), report.Number(r.Requests-r.IdealAdmitted))
	if r.Oversize > 0 {
		fmt.Fprintf(&text, ", %s of them for a cost above the burst", report.Number(r.Oversize))
	}

	fmt.Fprintf(&text, ".\n\n%s", r.Results.table())
	if b := r.Busiest; b != nil {
		fmt.Fprintf(&text, "\nThe standing lease on the busiest %s of the log, which has %s. --contenders %s tries it on all.\n\n%s",
			span(b.Seconds), counted(b.Requests, "request"), replay.Standing.Name(), b.Results.table())
	}
	keys := report.Table{{"key", "requests", "ideal refuses", r.keysOf + " refuses", "round trips", "saved"}}
	for _, k := range r.TopKeys {
		keys.Add(quotedKey(k.Key), report.Number(k.Requests), report.Number(k.Requests-k.IdealAdmitted),
			report.Number(k.Requests-k.Admitted), report.Number(k.Calls), report.Percent(shareSaved(k.Calls, k.Requests)))
	}
	fmt.Fprintf(&text, "\nThe busiest keys, and those that the limit refuses most\n\n%s%s\n%s\n%s",
		keys, replayLegend, strings.ReplaceAll(r.Verdict, ". ", ".\n"), r.warnings())
	return text.String()
}

func (rows replayedRows) table() report.Table {
	contenders := report.Table{{"contender", "round trips", "saved", "per 1,000", "after " + sim.StartUp.String(), "admitted", "of ideal", "wrongful refusals", "over", "crash loss"}}
	for _, c := range rows {
		contenders.Add(c.Name, report.Number(c.ScriptCalls), report.Percent(c.ShareSaved),
			report.Number(c.CallsPer1000), report.Number(c.SteadyCallsPer1000), report.Number(c.Admitted),
			report.Percent(c.ShareOfIdeal), report.Number(c.WrongfulRefusals), report.Number(c.Over), report.Number(c.CrashLoss))
	}
	return contenders
}

// quotedKey makes a key safe for a terminal, and short enough for a table.
func quotedKey(key string) string {
	const most = 48
	if runes := []rune(key); len(runes) > most {
		return strconv.Quote(string(runes[:most])) + "..."
	}
	return strconv.Quote(key)
}

func (f *replayFlags) timeline(outcome replay.Report) report.Timeline {
	t := report.Timeline{
		Title: "Key " + quotedKey(outcome.Followed) + "\n" + f.describeFleet(),
		Rate:  float64(f.fleet.Limit.Rate), Burst: float64(f.fleet.Limit.Burst), Step: outcome.Step, Offered: outcome.Offered,
	}
	for _, c := range outcome.Results {
		name := fmt.Sprintf("%s: %s and %s tokens over the limit, across all keys", c.Name, counted(c.Calls, "round trip"), report.Number(c.Over))
		t.Series = append(t.Series, report.Series{Name: name, Tokens: c.Followed})
	}
	return t
}
