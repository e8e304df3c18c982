package replay

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/localcache"
)

// A visit is a run of one key's requests. It ends with a pause in which the bucket fills and the
// nodes forget the key, so that the next visit does not depend on it.
//
// A visit is quiet if its bucket never runs short, and no node sees the key three times within
// a TTL. No node then asks for a lease, so each request is one script call and is admitted.
// Most requests in most logs are like that, and need no simulator.
type visit struct {
	quiet    bool
	requests []traffic.Arrival // so far, while it is quiet
	last     traffic.Arrival
	level    float64
}

// withoutQuietVisits yields the arrivals that must be simulated, and adds the result of the
// others to counted. The keys that the report shows are always simulated.
func (r *Report) withoutQuietVisits(byKey iter.Seq[traffic.Arrival], fleet sim.Config, counted *sim.Result) iter.Seq[traffic.Arrival] {
	rate, burst, ttl := float64(fleet.Limit.Rate), float64(fleet.Limit.Burst), cmp.Or(fleet.LeaseTTL, localcache.DefaultTTL)
	// A request reaches Redis within two round trips, even behind another for its key.
	delay := 2 * fleet.RoundTrip
	pause := (3*ttl + delay).Seconds() + burst/rate
	return func(yield func(traffic.Arrival) bool) {
		var v visit
		for a := range byKey {
			if a.Key != v.last.Key || (a.At-v.last.At).Seconds() > pause {
				v.count(counted)
				shown := slices.ContainsFunc(r.Keys, func(k Key) bool { return k.Key == a.Key })
				v = visit{quiet: !shown, requests: v.requests[:0], last: a, level: burst}
			}
			v.level, v.last = min(burst, v.level+rate*(a.At-v.last.At).Seconds())-float64(a.N), a
			v.quiet = v.quiet && v.level >= rate*delay.Seconds() && v.callsSince(a.At-ttl-delay, a.Node) < 2
			if v.requests = append(v.requests, a); v.quiet {
				continue
			}
			for _, a := range v.requests {
				if !yield(a) {
					return
				}
			}
			v.requests = v.requests[:0]
		}
		v.count(counted)
	}
}

func (v *visit) callsSince(t time.Duration, node int) (calls int) {
	for i := len(v.requests) - 1; i >= 0 && v.requests[i].At >= t; i-- {
		if v.requests[i].Node == node {
			calls++
		}
	}
	return calls
}

// count adds the result of a visit that has ended, if it stayed quiet.
func (v *visit) count(total *sim.Result) {
	for _, a := range v.requests {
		n := int64(a.N)
		one := sim.Result{Score: oracle.Score{Requests: 1, Admitted: 1, IdealAdmitted: 1, Tokens: n, IdealTokens: n}, Calls: 1}
		if a.At < sim.StartUp {
			one.StartUpCalls, one.StartUpRequests = 1, 1
		}
		*total = total.Merge(one)
	}
}
