package report

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A Tradeoff shows round trips and crash loss against the size of a fixed lease.
type Tradeoff struct {
	Title    string
	Curves   []Curve
	Adaptive Cost // the default lease, which has no size and is drawn as a level
}

// A Curve is a sweep of lease sizes, in rising order, with all else equal.
type Curve struct {
	Name   string
	Points []Point
}

// A Point is what one lease size costs.
type Point struct {
	LeaseSize int // at least 1
	Cost
}

// A Cost holds the two things that a lease trades against each other.
type Cost struct {
	Calls     float64 // per 1,000 decisions
	CrashLoss float64 // tokens
}

// Save draws the trade-off in the format that path's extension names.
func (t Tradeoff) Save(path string) error {
	if !slices.ContainsFunc(t.Curves, func(c Curve) bool { return len(c.Points) > 0 }) {
		return errors.New("nothing to draw: no lease size was tried")
	}
	calls := t.panel("Round trips", "script calls / 1,000 decisions", func(c Cost) float64 { return c.Calls })
	loss := t.panel("Most that one crash loses of one key", "tokens", func(c Cost) float64 { return c.CrashLoss })
	loss.X.Label.Text = "lease size (tokens)"

	f := figure{title: t.Title, panelHeight: 2.6 * vg.Inch, panels: []*plot.Plot{calls, loss}}
	for i, curve := range t.Curves {
		f.legend = append(f.legend, legendEntry{curve.Name, &plotter.Line{LineStyle: curveStyle(i)}})
	}
	f.legend = append(f.legend, legendEntry{"default (adaptive)", level(0, red)})
	return f.save(path)
}

// curveStyle thins each line, so that curves which coincide all stay visible.
func curveStyle(i int) draw.LineStyle {
	return draw.LineStyle{Color: palette[i%len(palette)], Width: max(1, 4-1.5*vg.Length(i))}
}

func (t Tradeoff) panel(title, unit string, measure func(Cost) float64) *plot.Plot {
	values := []float64{measure(t.Adaptive)}
	var sizes plot.ConstantTicks
	for _, curve := range t.Curves {
		for _, point := range curve.Points {
			values = append(values, measure(point.Cost))
			if size := logTick(float64(point.LeaseSize)); !slices.Contains(sizes, size) {
				sizes = append(sizes, size)
			}
		}
	}
	p := newPanel(title, unit)
	p.X.Tick.Marker = sizes
	height := fitAxis(&p.Y, slices.Min(values), slices.Max(values))

	for i, curve := range t.Curves {
		var xys plotter.XYs
		for _, point := range curve.Points {
			xys = append(xys, plotter.XY{X: math.Log10(float64(point.LeaseSize)), Y: height(measure(point.Cost))})
		}
		style := curveStyle(i)
		p.Add(&plotter.Line{XYs: xys, LineStyle: style}, &plotter.Scatter{
			XYs: xys, GlyphStyle: draw.GlyphStyle{Color: style.Color, Radius: 1 + style.Width, Shape: draw.CircleGlyph{}},
		})
	}
	p.Add(level(height(measure(t.Adaptive)), red))
	return p
}

// fitAxis makes the axis span the values, in decades if they lie far apart, and
// returns where on it a value stands. It takes the logarithms itself because
// plot.LogScale leaves a gap above a panel that has an axis label.
func fitAxis(axis *plot.Axis, lowest, highest float64) func(float64) float64 {
	if lowest <= 0 || highest < 30*lowest {
		axis.Min, axis.Max = 0, 1.1*max(highest, 1)
		return func(value float64) float64 { return value }
	}
	axis.Min, axis.Max = math.Log10(lowest/1.5), math.Log10(highest*1.5)
	var decades plot.ConstantTicks
	for power := math.Ceil(axis.Min); power <= axis.Max; power++ {
		decades = append(decades, logTick(math.Pow(10, power)))
	}
	axis.Tick.Marker = decades
	return math.Log10
}

func logTick(value float64) plot.Tick {
	return plot.Tick{Value: math.Log10(value), Label: numeral(value)}
}
