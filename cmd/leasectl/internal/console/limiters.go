package console

import (
	"context"
	"slices"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// A limiter is all that the rules, the reports and the last scan say of one name.
type limiter struct {
	rule *leaserules.Rule // nil if no rule has the name
	// nodes has what each live node says of it.
	nodes  []reports.Limiter
	points points
	// reported says that some node has reported it in the last few minutes.
	reported bool
	keys     int
}

// limits returns the limits that the nodes have, of which there are several during a change.
func (l *limiter) limits() []string {
	limits := []string{}
	for _, n := range l.nodes {
		if n.Limit == "" {
			n.Limit = "set for each key"
		}
		if !slices.Contains(limits, n.Limit) {
			limits = append(limits, n.Limit)
		}
	}
	if len(limits) == 0 && l.rule != nil {
		limits = append(limits, l.rule.Limit.String())
	}
	slices.Sort(limits)
	for i, text := range limits {
		limits[i] = display.LimitInWords(text)
	}
	return limits
}

// shadow says that no node enforces the limit.
func (l *limiter) shadow() bool {
	if len(l.nodes) == 0 && l.rule != nil {
		return slices.Contains(l.rule.Fields(), leaserules.Field{Name: "shadow", Value: "true"})
	}
	return len(l.nodes) > 0 && !slices.ContainsFunc(l.nodes, func(n reports.Limiter) bool { return !n.Shadow })
}

// unreported says that the limiter has buckets, and that no report tells of their traffic.
func (l *limiter) unreported() bool { return !l.reported && l.rule == nil }

// view is the fleet as one request sees it.
type view struct {
	traffic    *snapshot
	scan       *scan
	scanStatus scanStatus
	limiters   map[string]*limiter
	// partial says that some reports or rules could not be read.
	partial bool
}

func (v *view) limiter(name string) *limiter {
	if v.limiters[name] == nil {
		v.limiters[name] = new(limiter)
	}
	return v.limiters[name]
}

func (f *fleet) view(ctx context.Context) (*view, error) {
	traffic, err := f.traffic.read(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := halfOf(ctx)
	defer cancel()
	sets, err := f.allRules(ctx, traffic)
	v := &view{traffic: traffic, partial: traffic.partial || err != nil, limiters: map[string]*limiter{}}
	v.scan, v.scanStatus = f.scanner.latest(false)
	for _, rules := range sets {
		for _, rule := range rules.List() {
			v.limiter(rule.Name).rule = rule
		}
	}
	for _, n := range traffic.live {
		for _, reported := range n.Limiters {
			l := v.limiter(string(reported.Name))
			l.nodes, l.reported = append(l.nodes, reported), true
		}
	}
	for name, points := range traffic.points {
		l := v.limiter(name)
		l.points, l.reported = *points, true
	}
	for name, keys := range v.scan.keys {
		v.limiter(name).keys = keys
	}
	return v, nil
}
