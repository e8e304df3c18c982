package report

import (
	"errors"
	"fmt"
	"image/color"
	"slices"
	"time"

	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A Timeline shows one key's admissions over time against its limit, with a
// panel for each contender.
type Timeline struct {
	Title       string
	Rate, Burst float64 // the limit, in tokens a second and tokens
	Step        time.Duration
	Offered     []float64 // tokens asked for in each step; may be empty
	Series      []Series
}

// A Series is what one contender admitted.
type Series struct {
	Name   string
	Tokens []float64 // in each step
}

// AddTokens adds n tokens to the step that holds the time at, and returns the
// steps, grown if need be.
func AddTokens(steps []float64, step, at time.Duration, n int) []float64 {
	i := int(max(0, at) / step)
	if missing := i + 1 - len(steps); missing > 0 {
		steps = append(steps, make([]float64, missing)...)
	}
	steps[i] += float64(n)
	return steps
}

// Save draws the timeline in the format that path's extension names.
func (t Timeline) Save(path string) error {
	steps, busiest := len(t.Offered), 0.0
	for _, s := range t.Series {
		steps = max(steps, len(s.Tokens))
		busiest = max(busiest, slices.Max(append([]float64{0}, s.Tokens...)))
	}
	if steps == 0 || len(t.Series) == 0 || t.Step <= 0 {
		return errors.New("nothing to draw: the run has no requests")
	}
	unitName, unit := timeUnit(time.Duration(steps) * t.Step)
	ceiling := t.Rate + t.Burst/t.Step.Seconds()
	top := 1.15 * max(ceiling, busiest/t.Step.Seconds())

	// A flood may be many times the limit. It is cut off at the top of the panel,
	// because scaling the panel to it would flatten the admissions.
	offered := t.stairs(t.Offered, steps, unit)
	offered.FillColor = grey
	for i := range offered.XYs {
		offered.XYs[i].Y = min(offered.XYs[i].Y, top)
	}
	rateLine, ceilingLine := level(t.Rate, color.Black), level(ceiling, red)
	ink := draw.LineStyle{Color: blue, Width: 1.2}

	f := figure{title: t.Title, panelHeight: 1.6 * vg.Inch, legend: []legendEntry{
		{"admitted", &plotter.Line{LineStyle: ink}},
		{"rate", rateLine},
		{fmt.Sprintf("limit for a step of %v (rate + burst / step)", t.Step), ceilingLine},
	}}
	if len(t.Offered) > 0 {
		f.legend = append(f.legend, legendEntry{"offered", swatch{grey}})
	}
	for _, s := range t.Series {
		admitted := t.stairs(s.Tokens, steps, unit)
		admitted.LineStyle = ink
		p := newPanel(s.Name, "tokens / s")
		p.Add(offered, rateLine, ceilingLine, admitted)
		p.Y.Min, p.Y.Max = 0, top
		f.panels = append(f.panels, p)
	}
	f.panels[len(f.panels)-1].X.Label.Text = "time (" + unitName + ")"
	return f.save(path)
}

// stairs turns tokens per step into a line of tokens per second.
func (t Timeline) stairs(tokens []float64, steps int, unit time.Duration) *plotter.Line {
	line := &plotter.Line{XYs: make(plotter.XYs, steps+1), StepStyle: plotter.PostStep}
	for i := range line.XYs {
		line.XYs[i].X = float64(i) * float64(t.Step) / float64(unit)
		if step := min(i, steps-1); step < len(tokens) {
			line.XYs[i].Y = tokens[step] / t.Step.Seconds()
		}
	}
	return line
}

func timeUnit(span time.Duration) (string, time.Duration) {
	switch {
	case span > 5*time.Hour:
		return "h", time.Hour
	case span > 10*time.Minute:
		return "min", time.Minute
	default:
		return "s", time.Second
	}
}

// A swatch stands for a filled area in the legend.
type swatch struct{ color.Color }

func (s swatch) Thumbnail(c *draw.Canvas) {
	c.SetColor(s.Color)
	c.Fill(c.Path())
}
