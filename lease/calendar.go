package lease

import (
	"errors"
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Period is how often WithReset fills a quota.
type Period uint8

const (
	// Daily is at the start of each day. That is midnight or, on a day whose midnight is
	// skipped for daylight saving, the instant at which the clocks go forward.
	Daily Period = iota + 1
	// Monthly is at the start of the first day of each month.
	Monthly
)

// WithReset fills every key's quota at the start of each day or month in a time zone, by
// Redis's clock. Neither unspent tokens nor debt carry over, and a key's override and pause stay.
//
// The limiter's own limit must be a quota. Quotas from WithLimitFunc and Override are
// filled too, and any limit with a rate that those give is left to refill as usual.
func WithReset(every Period, zone *time.Location) Option {
	return func(c *config) error {
		switch {
		case every != Daily && every != Monthly:
			return fmt.Errorf("the period of WithReset is %d, and must be Daily or Monthly", every)
		case zone == nil:
			return errors.New("the time zone of WithReset is nil")
		}
		c.calendar = &protocol.Calendar{Monthly: every == Monthly, Zone: zone}
		return nil
	}
}

// checkReset refuses a limit of the limiter's own on which WithReset would do nothing.
func (c *config) checkReset(limit Limit) error {
	if c.calendar == nil || c.limitFunc != nil || limit.Rate == 0 || limit.unlimited() {
		return nil
	}
	return fmt.Errorf("invalid limit: %v refills by itself, and WithReset needs a quota, such as Quota(%d)", limit, limit.Burst)
}

// nameReset gives a decision on a calendar quota its ResetAfter.
func (l *Limiter) nameReset(d *Decision) {
	if d.Limit.Rate != 0 || d.Limit.Burst == 0 {
		return
	}
	d.ResetAfter = l.cache.UntilReset()
	if d.Reason == OverLimit && d.RetryAfter != Never {
		// The two may come from different replies, and must not contradict each other.
		d.ResetAfter = max(d.ResetAfter, d.RetryAfter)
	}
}
