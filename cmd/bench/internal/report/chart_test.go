package report_test

import (
	"encoding/xml"
	"image/png"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
)

type picture interface{ Save(path string) error }

var (
	timeline = report.Timeline{
		Title: `Key "<b>$007$&"`, Rate: 10_000, Burst: 1000, Step: 100 * time.Millisecond,
		Offered: []float64{100, 100, 9000, 9000, 100},
		Series: []report.Series{
			{Name: "prefetching", Tokens: []float64{100, 100, 2700, 1000, 100}},
			{Name: "tokenlease", Tokens: []float64{100, 100, 1950, 1000}},
		},
	}
	tradeoff = report.Tradeoff{
		Title: "8 nodes", Adaptive: report.Cost{Calls: 1.5, CrashLoss: 1300},
		Curves: []report.Curve{
			{Name: "TTL 1s", Points: []report.Point{point(1, 1000, 0), point(30, 40, 30), point(1000, 9, 125)}},
			{Name: "TTL 4s", Points: []report.Point{point(1, 1000, 0), point(30, 40, 30), point(1000, 7, 125)}},
		},
	}
)

// texts returns what a reader of the SVG can select and search.
func texts(t *testing.T, p picture) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "picture.svg")
	require.NoError(t, p.Save(path))
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	var svg struct {
		Level   []string `xml:"g>text"`
		Rotated []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(file, &svg))
	return append(svg.Level, svg.Rotated...)
}

func TestTimelineKeepsNamesAndUnitsAsText(t *testing.T) {
	assert.Subset(t, texts(t, timeline), []string{
		timeline.Title, "prefetching", "tokenlease", "offered", "tokens / s", "time (s)", "0.3", "30,000",
	})
	long := timeline
	long.Step = 2 * time.Hour
	assert.Contains(t, texts(t, long), "time (h)")
}

func TestTradeoffKeepsNamesAndUnitsAsText(t *testing.T) {
	assert.Subset(t, texts(t, tradeoff), []string{
		"TTL 1s", "default (adaptive)", "lease size (tokens)", "script calls / 1,000 decisions", "tokens", "30", "1,000",
	})
}

func TestPNG(t *testing.T) {
	for _, p := range []picture{
		timeline,
		tradeoff,
		report.Timeline{Step: time.Second, Offered: []float64{1}, Series: []report.Series{{Name: "blocked"}}},
		report.Tradeoff{Curves: []report.Curve{{Points: []report.Point{{LeaseSize: 1}}}}},
	} {
		path := filepath.Join(t.TempDir(), "picture.PNG")
		require.NoError(t, p.Save(path))
		file, err := os.Open(path)
		require.NoError(t, err)
		_, err = png.Decode(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
}

func TestWhatCannotBeDrawn(t *testing.T) {
	dir := t.TempDir()
	require.ErrorContains(t, timeline.Save(filepath.Join(dir, "a.gif")), ".svg or .png")
	require.ErrorIs(t, report.CheckPlotPath(filepath.Join(dir, "missing", "a.svg")), os.ErrNotExist)
	require.ErrorContains(t, report.Timeline{}.Save(filepath.Join(dir, "a.svg")), "nothing to draw")
	require.ErrorContains(t, report.Tradeoff{}.Save(filepath.Join(dir, "a.svg")), "nothing to draw")
}

func TestAddTokens(t *testing.T) {
	steps := report.AddTokens(nil, time.Second, 2*time.Second, 5)
	steps = report.AddTokens(steps, time.Second, 2999*time.Millisecond, 1)
	steps = report.AddTokens(steps, time.Second, 0, 2)
	assert.Equal(t, []float64{2, 0, 6}, steps)
}

func point(size int, calls, loss float64) report.Point {
	return report.Point{LeaseSize: size, Cost: report.Cost{Calls: calls, CrashLoss: loss}}
}
