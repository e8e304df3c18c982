// Package report prints the benchmark's tables, JSON and progress, and draws its
// pictures as SVG or PNG.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// A Table is rows of cells, with the headings in the first.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// String lays the table out as Markdown whose columns line up in a terminal too.
func (t Table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), len("---"))
		}
	}
	var text strings.Builder
	for n, row := range t {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				fmt.Fprintf(&text, "| %s ", strings.Repeat("-", width))
			}
			text.WriteString("|\n")
		}
	}
	return text.String()
}

// JSON writes v as one indented document.
func JSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// Progress announces a step on a line of its own. A bar would redraw itself in
// the middle of a timing.
func Progress(w io.Writer, done, total int, step string) {
	fmt.Fprintf(w, "[%d/%d] %s\n", done+1, total, step)
}

// Number writes three significant digits, or the whole part with commas if that is longer.
func Number[T int | int64 | uint64 | float64](value T) string {
	x := float64(value)
	if x < 0 {
		return "-" + Number(-x)
	}
	if x < 99.95 {
		return strconv.FormatFloat(math.Round(x*1000)/1000, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Percent shows a share with two decimals, which tells 99.9% from 99.85%.
func Percent(share float64) string {
	return strings.Replace(fmt.Sprintf("%.2f%%", 100*share), "-0.00", "0.00", 1)
}

// Duration writes three significant digits.
func Duration(d time.Duration) string {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
