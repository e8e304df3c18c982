// Package dashboards_test checks grafana.json against the series that leaseprom exports.
package dashboards_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaseprom"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

var (
	selector = regexp.MustCompile(`(\w+)\{([^}]*)\}`)
	matcher  = regexp.MustCompile(`(\w+)=~?"([^"]*)"`)
	grouping = regexp.MustCompile(`by \(([^)]*)\)|\{\{(\w+)\}\}`)
	listing  = regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`)
)

// scrape returns, for each name, the labels of all its series as Prometheus is sent them.
func scrape(t *testing.T) map[string]string {
	lim, err := lease.New(leasetest.NewStore(), "$limiter", lease.PerSecond(1)) // named as the queries ask for it
	require.NoError(t, err)
	defer lim.Close()
	registry, page := prometheus.NewRegistry(), httptest.NewRecorder()
	registry.MustRegister(leaseprom.NewCollector(lim))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	labels := map[string]string{}
	for _, series := range selector.FindAllStringSubmatch(page.Body.String(), -1) {
		labels[series[1]] += "," + series[2]
	}
	return labels
}

func TestEveryQueryNamesSeriesThatExist(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text, err := os.ReadFile("grafana.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &dashboard))
	labelsOf := scrape(t)

	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			selectors := selector.FindAllStringSubmatch(target.Expr, -1)
			require.NotEmpty(t, selectors, target.Expr)
			assert.Len(t, selectors, strings.Count(target.Expr, "tokenlease_"), "each series needs a limiter: %s", target.Expr)
			for _, s := range selectors {
				for _, label := range labelsIn(s[2], target.Expr+target.LegendFormat) {
					assert.Contains(t, labelsOf[s[1]], ","+label, "%s: %s", panel.Title, s[1])
				}
			}
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			asked := listing.FindStringSubmatch(variable.Query)
			require.NotNil(t, asked, variable.Query)
			assert.Contains(t, labelsOf[asked[1]], ","+asked[2]+"=")
		}
	}
}

// labelsIn returns what a series must have: name="value" for each value that the
// matchers ask for, and name= for each label that the query groups by or shows.
func labelsIn(matchers, query string) (labels []string) {
	for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
		for value := range strings.SplitSeq(m[2], "|") {
			labels = append(labels, m[1]+`="`+value+`"`)
		}
	}
	for _, g := range grouping.FindAllStringSubmatch(query, -1) {
		for name := range strings.SplitSeq(g[1]+g[2], ", ") {
			labels = append(labels, name+"=")
		}
	}
	return labels
}
