package trace

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

const (
	// By default a crowd lasts for about crowdRequests, which a simulation gets through in well under a
	// minute. It lasts for at least shortestCrowd, so that there is more to it than the fleet's start.
	crowdRequests = 350_000
	shortestCrowd = 10 * time.Second
	// Nor does it by default outlast the log, unless that is shorter than steadyCrowd: the
	// time in which the shares of a standing lease refill, and recalls begin to end.
	steadyCrowd = 70 * time.Second

	// The log is held in memory while it is copied, and the crowd goes to temporary files.
	maxCrowdLog, maxCrowdRequests = 20_000_000, 50_000_000
)

// crowd returns the trace of Options.Scale times as many clients.
func (t *Trace) crowd(ctx context.Context) (*Trace, error) {
	o := t.options
	// The recording ends one mean gap after its last request.
	span := max(t.Duration+t.Duration/time.Duration(max(1, t.Requests-1)), time.Duration(float64(time.Second)/o.Speed), 1)
	perSecond := float64(o.Scale) * float64(t.Requests) / span.Seconds()
	if o.Duration == 0 {
		seconds := min(crowdRequests/perSecond, max(span, steadyCrowd).Seconds())
		o.Duration = max(shortestCrowd, time.Duration(seconds)*time.Second)
	}
	switch requests := perSecond * o.Duration.Seconds(); {
	case t.Requests > maxCrowdLog:
		return nil, fmt.Errorf("--scale takes a log of at most %d million requests: give it a part of this one", maxCrowdLog/1_000_000)
	case requests > maxCrowdRequests:
		return nil, fmt.Errorf("%v at this scale is %.0f million requests, and the most is %d million: lower --scale or --duration",
			o.Duration, requests/1e6, maxCrowdRequests/1_000_000)
	}

	crowd := traffic.Crowd{
		Recording: slices.Collect(t.ByTime()), Span: span, Copies: o.Scale, Duration: o.Duration, Nodes: o.Nodes, Sticky: o.Sticky, Seed: o.Seed,
	}
	c, err := t.Derive(ctx, crowd.Arrivals())
	if err != nil {
		return nil, err
	}
	if c.Requests == 0 {
		return nil, fmt.Errorf("no request comes in %v at this scale: raise --scale or --duration", o.Duration)
	}
	c.Crowd = &Crowd{Scale: o.Scale, Duration: o.Duration, LoggedRequests: t.Requests, LoggedKeys: t.Keys}
	return c, nil
}

// Derive returns a trace of arrivals that were made from t's, in any order. The caller must close it.
func (t *Trace) Derive(ctx context.Context, arrivals iter.Seq[traffic.Arrival]) (*Trace, error) {
	d := newTrace(t.options)
	d.Summary, d.derived = t.Summary, true
	d.Requests, d.Tokens = 0, 0
	var err error
	for a := range arrivals {
		d.Requests, d.Tokens = d.Requests+1, d.Tokens+int64(a.N)
		if err = cmp.Or(d.byKey.add(a), ctx.Err()); err != nil {
			break
		}
	}
	if err = cmp.Or(err, t.Err()); err == nil {
		err = d.sort(ctx)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Busiest returns a trace of the n requests in a row that come in the least time, moved to
// time 0. It must have more than n, and the caller must close the result.
func (t *Trace) Busiest(ctx context.Context, n int) (*Trace, error) {
	times := make([]time.Duration, n) // of the last n requests, as a ring
	first, least, i := 0, maxDuration, 0
	for a := range t.ByTime() {
		times[i%n] = a.At
		if i++; i >= n && a.At-times[i%n] < least {
			first, least = i-n, a.At-times[i%n]
		}
	}
	return t.Derive(ctx, func(yield func(traffic.Arrival) bool) {
		var start time.Duration
		i := 0
		for a := range t.ByTime() {
			if i == first {
				start = a.At
			}
			if a.At -= start; i == first+n || i >= first && !yield(a) {
				return
			}
			i++
		}
	})
}

// A Crowd says how a trace was made from copies of a log's clients.
type Crowd struct {
	Scale          int           `json:"scale"`
	Duration       time.Duration `json:"duration_ns"`
	LoggedRequests int64         `json:"logged_requests"`
	LoggedKeys     int64         `json:"logged_keys"`
}
