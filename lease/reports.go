package lease

import (
	"context"

	"github.com/tokenlease/tokenlease/internal/reports"
)

// WithReports shows the limiter's traffic in "leasectl console". About once a second the
// process then writes its counts, and its busiest and most refused keys, to the store, where they
// expire in minutes. All the limiters on one Store share that one call. A report that fails
// affects no decision.
func WithReports() Option {
	return func(c *config) error {
		c.tally = new(reports.Tally)
		return nil
	}
}

// startReports returns the function that ends them.
func (l *Limiter) startReports() (stop func(context.Context)) {
	if l.tally == nil {
		return func(context.Context) {}
	}
	l.cache.Tallied() // called only to start the sampling of the keys that shares admit
	leave := reports.Join(l.store, reports.Source{Limiter: l.forReport, Tally: l.tally})
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, l.timeout)
		defer cancel()
		leave(ctx)
	}
}

func (l *Limiter) forReport() (reports.Limiter, reports.Counts) {
	status := reports.Limiter{Name: reports.Text(l.name), Shadow: l.shadow, Standing: l.standing}
	if l.limitFunc == nil {
		status.Limit = l.limit.Load().String()
	}
	status.Outage, _ = l.transport.Outage()
	admitted, refused := l.cache.Tallied()
	c := &l.counters
	return status, reports.Counts{
		Admitted: float64(admitted + c.allowed.Load()), Refused: float64(refused + c.refused.Load()),
		Failed: float64(c.failed.Load()), Degraded: float64(c.degraded.Load()), Syncs: float64(c.syncs.Load()),
	}
}

// tallyKey counts a decision that was made off the hot path.
func (l *Limiter) tallyKey(key string, r *result) {
	switch {
	case r.err != nil: // the key may be of any length
	case r.Allowed:
		l.tally.Add(key, 1, 0)
	default:
		l.tally.Add(key, 0, 1)
	}
}
