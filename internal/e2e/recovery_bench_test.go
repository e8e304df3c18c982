//go:build unix

package e2e_test

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// BenchmarkFaults takes a real Redis away from a limiter under load, with the
// limiter and go-redis on default options. One iteration is one outage:
//
//	go test -run '^$' -bench Faults -benchtime 10x ./internal/e2e
//
// It reports the worst of all iterations: the longest call, the calls made once
// the outage is known, and the time from Redis's return to its first decision.
func BenchmarkFaults(b *testing.B) {
	for _, fault := range []struct {
		name       string
		start, end func(*redistest.Server, testing.TB)
	}{
		{"frozen", (*redistest.Server).Freeze, (*redistest.Server).Thaw},
		{"killed", func(s *redistest.Server, _ testing.TB) { s.Kill() }, (*redistest.Server).Restart},
	} {
		b.Run(fault.name, func(b *testing.B) {
			server := redistest.Real(b)
			direct := harness.Site{Connect: func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: server.Addr()}) }}
			f := harness.NewFleet(b, direct, lease.PerSecond(10_000))
			a := f.Join()
			f.Offer([]*harness.Node{a}, time.Millisecond, harness.Key)
			f.Offer([]*harness.Node{a}, 200*time.Millisecond, harness.ManyKeys(16)...)

			var known []time.Duration
			var recovery time.Duration
			for i := 0; b.Loop(); i++ {
				harness.AwaitLeased([]*harness.Node{a}, harness.Key)
				fault.start(server, b)
				harness.Eventually(b, "the outage is known", func() bool { return a.Stats().Outage })
				// Lengths vary, to end at every phase of the probe and of go-redis's redial.
				for _, c := range f.During(time.Second + time.Duration(i%10)*730*time.Millisecond) {
					known = append(known, c.Took())
				}

				fault.end(server, b)
				back := time.Now()
				harness.Eventually(b, "Redis decides", func() bool { return a.Call(back.String(), 1).Allowed })
				recovery = max(recovery, time.Since(back))
			}

			require.NotEmpty(b, known)
			slices.Sort(known)
			report := func(d time.Duration, name string) { b.ReportMetric(d.Seconds()*1000, name+"-ms") }
			b.ReportMetric(0, "ns/op")
			report(f.All().Longest(), "longest-call")
			report(known[len(known)*99/100], "known-p99")
			report(known[len(known)-1], "known-longest")
			report(recovery, "recovery")
		})
	}
}
