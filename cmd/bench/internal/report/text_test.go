package report_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
)

func TestTableIsAlignedMarkdown(t *testing.T) {
	table := report.Table{{"name", "p"}}
	table.Add("tokenlease", "1.5µs")
	assert.Equal(t, ""+
		"| name       | p     |\n"+
		"| ---------- | ----- |\n"+
		"| tokenlease | 1.5µs |\n", table.String())
}

func TestFigures(t *testing.T) {
	for x, want := range map[float64]string{
		0: "0", 1e-7: "0", 0.0123: "0.012", 2.345678: "2.35", 99.96: "100", 999.6: "1,000", -1234567.8: "-1,234,568",
	} {
		assert.Equal(t, want, report.Number(x))
	}
	for d, want := range map[time.Duration]string{0: "0s", 87: "87ns", 12_345: "12.3µs", 1_996_000_000: "2s"} {
		assert.Equal(t, want, report.Duration(d))
	}
	assert.Equal(t, "99.85%", report.Percent(0.9985))
}
