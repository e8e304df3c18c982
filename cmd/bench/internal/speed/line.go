package speed

import (
	"fmt"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
)

// A Line is one figure of a path, beside a peer's if there is one.
type Line struct {
	Path   string   `json:"path"`
	Value  float64  `json:"value"`
	Unit   string   `json:"unit"`
	Allocs *float64 `json:"allocs,omitempty"` // per call
	Peer   *Peer    `json:"peer,omitempty"`
	Target string   `json:"target,omitempty"`
	Met    *bool    `json:"met,omitempty"`
	// Doubt says why the figure may not be of the path that it names.
	Doubt string `json:"doubt,omitempty"`
}

// A Peer is another limiter's figure, in the same unit.
type Peer struct {
	Name   string   `json:"name"`
	Value  float64  `json:"value"`
	Allocs *float64 `json:"allocs,omitempty"`
	Ratio  float64  `json:"ratio"` // above 1 favours tokenlease
}

// A target is what a line should reach. The zero value is none.
type target struct {
	text string
	met  func(Line) bool
}

func times(ratio float64) target {
	return target{fmt.Sprintf("%gx", ratio), func(l Line) bool { return l.Peer.Ratio >= ratio }}
}

func atLeast(value float64) target {
	return target{"at least " + report.Number(value), func(l Line) bool { return l.Value >= value }}
}

func atMost(value float64) target {
	return target{"at most " + report.Number(value), func(l Line) bool { return l.Value <= value }}
}

func (l Line) against(t target) Line {
	if t.met != nil {
		l.Target, l.Met = t.text, new(t.met(l) && l.Doubt == "")
	}
	return l
}

// Format lays the lines out as a table, with any doubts below it.
func Format(lines []Line) string {
	figure := func(value float64, unit string, allocs *float64) string {
		if allocs == nil {
			return report.Number(value) + " " + unit
		}
		return fmt.Sprintf("%s %s, %.1f allocs", report.Number(value), unit, *allocs)
	}
	table, doubts := report.Table{{"path", "tokenlease", "peer", "peer's figure", "ratio", "target", "met"}}, ""
	for _, l := range lines {
		var peer, peerFigure, ratio, met string
		if l.Peer != nil {
			peer, peerFigure, ratio = l.Peer.Name, figure(l.Peer.Value, l.Unit, l.Peer.Allocs), report.Number(l.Peer.Ratio)+"x"
		}
		if l.Met != nil {
			met = map[bool]string{true: "yes", false: "NO"}[*l.Met]
		}
		if l.Doubt != "" {
			doubts += fmt.Sprintf("\n- %s: %s", l.Path, l.Doubt)
		}
		table.Add(l.Path, figure(l.Value, l.Unit, l.Allocs), peer, peerFigure, ratio, l.Target, met)
	}
	if doubts != "" {
		doubts += "\n"
	}
	return table.String() + doubts
}
