package trace

import (
	"context"
	"fmt"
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

	c := newTrace(o)
	c.Summary, c.Crowd = t.Summary, &Crowd{Scale: o.Scale, Duration: o.Duration, LoggedRequests: t.Requests, LoggedKeys: t.Keys}
	c.Requests, c.Tokens = 0, 0
	crowd := traffic.Crowd{
		Recording: slices.Collect(t.ByTime()), Span: span, Copies: o.Scale, Duration: o.Duration, Nodes: o.Nodes, Sticky: o.Sticky, Seed: o.Seed,
	}
	err := t.Err()
	for a := range crowd.Arrivals() {
		if err != nil {
			break
		}
		c.Requests, c.Tokens = c.Requests+1, c.Tokens+int64(a.N)
		if err = c.byKey.add(a); err == nil {
			err = ctx.Err()
		}
	}
	if err == nil && c.Requests == 0 {
		err = fmt.Errorf("no request comes in %v at this scale: raise --scale or --duration", o.Duration)
	}
	if err == nil {
		err = c.sort(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// A Crowd says how a trace was made from copies of a log's clients.
type Crowd struct {
	Scale          int           `json:"scale"`
	Duration       time.Duration `json:"duration_ns"`
	LoggedRequests int64         `json:"logged_requests"`
	LoggedKeys     int64         `json:"logged_keys"`
}
