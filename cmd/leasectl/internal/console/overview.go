package console

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/reports"
)

// maxRows is the most rows of a table that the page gets. A filter finds the others.
const maxRows = 100

type overview struct {
	chart
	Limiters []limiterRow `json:"limiters"`
	// Matching counts the limiters that pass the filter, and Total all of them.
	Matching int `json:"matching"`
	Total    int `json:"total"`
	// Outages counts the limiters that some node cannot reach Redis for.
	Outages   int        `json:"outages"`
	LiveNodes int        `json:"liveNodes"`
	Nodes     []nodeRow  `json:"nodes"`
	Scan      scanStatus `json:"scan"`
	// Partial says that some of Redis's shards did not answer.
	Partial bool `json:"partial"`
}

// chart is the decisions a second at each point, of which the last is now.
type chart struct {
	// End is a Unix time, and Step the seconds between points.
	End      int64     `json:"end"`
	Step     int       `json:"step"`
	Admitted []float32 `json:"admitted"`
	// Refused includes the calls that failed, which were not let through either.
	Refused []float32 `json:"refused"`
	// Saved is the share of the decisions that needed no call to Redis. It is nil if there were none.
	Saved *float64 `json:"saved"`
}

func newChart(p *points, end int64) chart {
	c := chart{End: end, Step: pointSeconds}
	for _, point := range p {
		c.Admitted, c.Refused = append(c.Admitted, float32(point.Admitted)), append(c.Refused, float32(point.Refused+point.Failed))
	}
	total := p.total()
	if decisions := total.Decisions() - total.Degraded; decisions >= 0.5 { // an outage saves nothing
		c.Saved = new(math.Max(0, 1-total.Syncs/decisions))
	}
	return c
}

type limiterRow struct {
	Name string `json:"name"`
	chart
	Limits     []string `json:"limits"`
	Nodes      int      `json:"nodes"`
	Keys       int      `json:"keys"`
	Rule       bool     `json:"rule"`
	Shadow     bool     `json:"shadow"`
	Standing   bool     `json:"standing"`
	Unreported bool     `json:"unreported"`
	// Outage counts the nodes that have one now. Degraded is how many decisions the outage policy has made lately.
	Outage   int     `json:"outage"`
	Degraded float64 `json:"degraded"`

	// urgency puts outages first, then the limiters that refuse most, then the busiest.
	urgency [4]int
}

func (v *view) row(name string) limiterRow {
	l := v.limiter(name)
	total := l.points.total()
	row := limiterRow{
		Name: display.Quote(name), chart: newChart(&l.points, v.traffic.end()), Limits: l.limits(), Nodes: len(l.nodes), Keys: l.keys,
		Rule: l.rule != nil, Shadow: l.shadow(), Unreported: l.unreported(), Degraded: math.Round(total.Degraded),
	}
	for _, n := range l.nodes {
		if row.Standing = row.Standing || n.Standing; n.Outage {
			row.Outage++
		}
	}
	refused := total.Refused + total.Failed
	if row.Shadow {
		refused = 0
	}
	row.urgency = [...]int{min(1, row.Outage), digits(refused), digits(total.Decisions()), min(1, l.keys)}
	return row
}

type nodeRow struct {
	ID       string `json:"id"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Limiters int    `json:"limiters"`
	Outage   bool   `json:"outage"`
	Live     bool   `json:"live"`
	// Closed says that the node's last report was its farewell.
	Closed bool            `json:"closed"`
	Heard  time.Time       `json:"heard"`
	Rules  []reports.Rules `json:"rules"`
}

func newNodeRow(n node, live bool) nodeRow {
	closed := len(n.Limiters) == 0 && len(n.Rules) == 0
	return nodeRow{
		ID: n.id, Host: n.Host, PID: n.PID, Limiters: len(n.Limiters), Live: live && !closed, Closed: closed, Heard: n.last.End, Rules: n.Rules,
		Outage: slices.ContainsFunc(n.Limiters, func(l reports.Limiter) bool { return l.Outage }),
	}
}

func (f *fleet) overview(ctx context.Context, in struct{ Filter string }) (overview, error) {
	v, err := f.view(ctx)
	if err != nil {
		return overview{}, err
	}
	out := overview{Total: len(v.limiters), Scan: v.scanStatus, Partial: v.partial, Limiters: []limiterRow{}, Nodes: []nodeRow{}}
	var all points
	for name, l := range v.limiters {
		row := v.row(name)
		for i, point := range l.points {
			if row.Shadow { // nobody was really refused
				point.Admitted, point.Refused, point.Failed = point.Decisions(), 0, 0
			}
			all[i].Add(point, 1)
		}
		if out.Outages += min(1, row.Outage); strings.Contains(strings.ToLower(row.Name), strings.ToLower(in.Filter)) {
			out.Limiters = append(out.Limiters, row)
		}
	}
	slices.SortFunc(out.Limiters, func(a, b limiterRow) int {
		return cmp.Or(slices.Compare(b.urgency[:], a.urgency[:]), cmp.Compare(a.Name, b.Name))
	})
	out.chart, out.Matching, out.Limiters = newChart(&all, v.traffic.end()), len(out.Limiters), first(maxRows, out.Limiters)

	for _, n := range v.traffic.live {
		row := newNodeRow(n, true)
		if out.Nodes = append(out.Nodes, row); row.Live {
			out.LiveNodes++
		}
	}
	for _, n := range v.traffic.silent {
		out.Nodes = append(out.Nodes, newNodeRow(n, false))
	}
	slices.SortFunc(out.Nodes, func(a, b nodeRow) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID))
	})
	out.Nodes = first(maxRows, out.Nodes)
	return out, nil
}

// digits is the length of a count, so that rows sorted by it do not change places with every wobble of a rate.
func digits(count float64) int { return int(math.Max(0, math.Log10(math.Round(count))+1)) }

func (r *nodeRow) urgency() int {
	switch {
	case r.Closed:
		return 0
	case r.Outage || !r.Live || slices.ContainsFunc(r.Rules, func(rules reports.Rules) bool { return rules.Problem != "" }):
		return 2
	}
	return 1
}

func first[T any](n int, list []T) []T { return list[:min(n, len(list))] }
