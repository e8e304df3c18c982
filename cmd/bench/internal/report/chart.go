package report

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"golang.org/x/text/number"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	width        = 9 * vg.Inch
	margin       = 10 * vg.Length(1)
	titleLine    = 16 * vg.Length(1)
	legendHeight = 22 * vg.Length(1)
)

var (
	// Okabe and Ito's colours, which colour-blind readers can tell apart.
	blue    = color.RGBA{R: 0x00, G: 0x72, B: 0xb2, A: 0xff}
	red     = color.RGBA{R: 0xd5, G: 0x5e, B: 0x00, A: 0xff}
	green   = color.RGBA{R: 0x00, G: 0x9e, B: 0x73, A: 0xff}
	orange  = color.RGBA{R: 0xe6, G: 0x9f, B: 0x00, A: 0xff}
	purple  = color.RGBA{R: 0xcc, G: 0x79, B: 0xa7, A: 0xff}
	palette = []color.Color{blue, orange, green, purple}
	grey    = color.Gray{Y: 0xdd}

	dashes = []vg.Length{5, 3}
)

// CheckPlotPath reports whether a picture can be saved at path, so that a command
// can fail before its run rather than after it.
func CheckPlotPath(path string) error {
	if f := format(path); f != "svg" && f != "png" {
		return fmt.Errorf("cannot draw %q: the name must end in .svg or .png", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("cannot draw %q: %w", path, err)
	}
	return nil
}

func format(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

// A figure is a column of panels under one title and one legend.
type figure struct {
	title       string
	legend      []legendEntry
	panels      []*plot.Plot
	panelHeight vg.Length
}

type legendEntry struct {
	name   string
	sample plot.Thumbnailer
}

func (f figure) save(path string) error {
	if err := CheckPlotPath(path); err != nil {
		return err
	}
	height := 4*margin + f.titleHeight() + legendHeight + vg.Length(len(f.panels))*f.panelHeight
	canvas, err := draw.NewFormattedCanvas(width, height, format(path))
	if err != nil {
		return err
	}
	page := draw.New(canvas)
	// An SVG is transparent, and its black text would vanish on a dark page.
	page.SetColor(color.White)
	page.Fill(page.Path())

	page = draw.Crop(page, margin, -margin, margin, -margin)
	f.drawHeading(page)
	grid := make([][]*plot.Plot, len(f.panels))
	for i, p := range f.panels {
		grid[i] = []*plot.Plot{p}
	}
	tiles := draw.Tiles{Rows: len(grid), Cols: 1, PadTop: f.titleHeight() + legendHeight, PadY: margin}
	for i, row := range plot.Align(grid, tiles, page) {
		f.panels[i].Draw(row[0])
	}

	var file bytes.Buffer
	if _, err := canvas.WriteTo(&file); err != nil {
		return err
	}
	picture := file.Bytes()
	if format(path) == "svg" {
		// Text is set by the viewer, which may lack our font. Arial has the same widths.
		picture = bytes.ReplaceAll(picture, []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif"))
	}
	return os.WriteFile(path, picture, 0o644)
}

func (f figure) titleHeight() vg.Length {
	return titleLine*vg.Length(1+strings.Count(f.title, "\n")) + margin/2
}

// drawHeading lays the legend out in a row above the panels, where it hides no data.
func (f figure) drawHeading(page draw.Canvas) {
	style := draw.TextStyle{Color: color.Black, Font: sans(13), YAlign: draw.YTop, Handler: plot.DefaultTextHandler}
	at := vg.Point{X: page.Min.X, Y: page.Max.Y}
	page.FillText(style, at, f.title)

	const sampleWidth, sampleHeight = 22, 10
	style.Font = sans(10)
	at.Y -= f.titleHeight()
	for _, entry := range f.legend {
		box := vg.Rectangle{Min: at.Add(vg.Point{Y: -sampleHeight}), Max: at.Add(vg.Point{X: sampleWidth})}
		entry.sample.Thumbnail(&draw.Canvas{Canvas: page.Canvas, Rectangle: box})
		at.X += sampleWidth + margin/2
		page.FillText(style, at, entry.name)
		at.X += style.Width(entry.name) + 1.5*margin
	}
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func newPanel(title, yLabel string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font = title, sans(11)
	p.Y.Label.Text = yLabel
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(10), sans(9)
		axis.Tick.Marker = plot.TickerFunc(roundTicks)
	}
	return p
}

// roundTicks marks three to six multiples of 1, 2 or 5 times a power of ten.
func roundTicks(lowest, highest float64) []plot.Tick {
	span := highest - lowest
	step := math.Pow(10, math.Floor(math.Log10(span)))
	switch {
	case span < 1.2*step:
		step /= 5
	case span < 3*step:
		step /= 2
	case span > 6*step:
		step *= 2
	}
	var ticks []plot.Tick
	for i := math.Ceil(lowest / step); i*step <= highest; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: numeral(i * step)})
	}
	return ticks
}

// numeral writes 20,000 where the plotting library would write 2e+04.
func numeral(value float64) string {
	return message.NewPrinter(language.English).Sprint(number.Decimal(value, number.Precision(6)))
}

// level returns a dashed line across a panel at the height y.
func level(y float64, c color.Color) *plotter.Function {
	line := plotter.NewFunction(func(float64) float64 { return y })
	line.Samples = 2
	line.LineStyle = draw.LineStyle{Color: c, Width: 1, Dashes: dashes}
	return line
}
