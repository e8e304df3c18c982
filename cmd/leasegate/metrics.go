package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tokenlease/tokenlease/lease/leaseprom"
)

func (g *gate) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), ruleCollector{g})
	// A scrape of thousands of rules is large, so only a few may run at once.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

var (
	rulesMetric   = prometheus.NewDesc("tokenlease_rules", "Rules in force.", nil, nil)
	versionMetric = prometheus.NewDesc("tokenlease_rules_version", "The version of the rules in force, or 0 if they are not from Redis.", nil, nil)
	problemMetric = prometheus.NewDesc("tokenlease_rules_problem", "1 while Redis or the file gives no good rules.", nil, nil)
)

// A ruleCollector reports the rules, and the limiters that they have at the time.
type ruleCollector struct{ *gate }

// Describe names no series, which tells the registry that they come and go.
func (ruleCollector) Describe(chan<- *prometheus.Desc) {}

func (c ruleCollector) Collect(out chan<- prometheus.Metric) {
	status := c.rules.Status()
	var rules, problem int
	if status.Rules != nil {
		rules = len(status.Rules.List())
	}
	if status.Problem != nil {
		problem = 1
	}
	for metric, value := range map[*prometheus.Desc]int{rulesMetric: rules, versionMetric: status.Version, problemMetric: problem} {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(value))
	}
	for _, limiter := range c.rules.Limiters() {
		leaseprom.NewCollector(limiter).Collect(out)
	}
}
