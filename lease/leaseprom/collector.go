// Package leaseprom exports a limiter's [lease.Stats] to Prometheus.
package leaseprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tokenlease/tokenlease/lease"
)

// NewCollector returns a collector of lim's metrics. It reads them when scraped,
// so it adds nothing to a decision.
//
// Each series has the limiter's name as its "limiter" label, which lets one
// registry hold a collector for each limiter. No series is labelled by key.
func NewCollector(lim *lease.Limiter) prometheus.Collector {
	labels := prometheus.Labels{"limiter": strings.ToValidUTF8(lim.Name(), "\uFFFD")}
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		scrape{ch, labels}.report(lim.Stats())
	})
}

// A scrape is one collection in progress.
type scrape struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (c scrape) report(s lease.Stats) {
	c.counters("decisions_total", "Decisions by result.", "result", map[string]float64{
		"allowed":  float64(s.Allowed),
		"refused":  float64(s.Refused),
		"shadowed": float64(s.Shadowed),
		"failed":   float64(s.Failed),
	})
	c.counters("decision_paths_total", "Decisions made without (local) and after (remote) waiting for Redis.", "path", map[string]float64{
		"local":  float64(s.Local),
		"remote": float64(s.Remote),
	})
	c.counter("degraded_decisions_total", "Decisions that the outage policy made.", float64(s.Degraded))

	c.counter("syncs_total", "Syncs with Redis, one for each key in a round trip.", float64(s.Syncs))
	c.counter("sync_errors_total", "Syncs that failed.", float64(s.SyncErrors))
	c.counter("round_trips_total", "Round trips to Redis.", float64(s.RoundTrips))
	c.histogram("round_trip_duration_seconds", "Time that syncs spent on their round trip to Redis.", s.Latency)

	c.counter("tokens_leased_total", "Tokens that this node has leased.", s.TokensLeased)
	c.counter("tokens_returned_total", "Leased tokens given back unspent.", s.TokensReturned)
	c.counter("tokens_lapsed_total", "Tokens that were in a lease when it expired.", s.TokensLapsed)

	c.gauge("keys", "Keys that this node tracks.", float64(s.Keys))
	c.counter("evictions_total", "Keys dropped to stay within the maximum.", float64(s.Evictions))
	c.gauge("leases", "Keys for which this node holds a lease.", float64(s.Leases))
	c.gauge("largest_lease_tokens", "The largest cap among those leases.", s.LargestLease)
	c.gauge("crash_loss_tokens", "The most tokens that would be lost if the process died now.", s.CrashLoss)

	c.gauge("standing_share", "This node's fraction of the standing lease.", s.Standing.Share)
	c.gauge("standing_keys", "Keys whose shares are refilling.", float64(s.Standing.Keys))
	c.gauge("standing_recalled_keys", "Keys whose shares this node may not use.", float64(s.Standing.RecalledKeys))
	c.counter("standing_admitted_total", "Calls that shares have served.", float64(s.Standing.Admitted))
	c.counter("standing_recalls_total", "Recalls that this node's syncs have brought.", float64(s.Standing.Recalls))
	c.counter("standing_heartbeats_total", "Calls to the roster, which are among the syncs.", float64(s.Standing.Heartbeats))

	var outage float64
	if s.Outage {
		outage = 1
	}
	c.gauge("outage", "1 while Redis, or a shard of it, is away.", outage)
	c.counter("outages_total", "Outages that have begun.", float64(s.Outages))
}

func (c scrape) desc(name, help string, variableLabels ...string) *prometheus.Desc {
	return prometheus.NewDesc("tokenlease_"+name, help, variableLabels, c.labels)
}

func (c scrape) gauge(name, help string, value float64) {
	c.out <- prometheus.MustNewConstMetric(c.desc(name, help), prometheus.GaugeValue, value)
}

func (c scrape) counter(name, help string, value float64) {
	c.out <- prometheus.MustNewConstMetric(c.desc(name, help), prometheus.CounterValue, value)
}

func (c scrape) counters(name, help, label string, values map[string]float64) {
	desc := c.desc(name, help, label)
	for labelValue, value := range values {
		c.out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labelValue)
	}
}

func (c scrape) histogram(name, help string, h lease.Histogram) {
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, b := range h.Buckets {
		buckets[b.UpTo.Seconds()] = b.Count
	}
	c.out <- prometheus.MustNewConstHistogram(c.desc(name, help), h.Count, h.Sum.Seconds(), buckets)
}
