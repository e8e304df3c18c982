package localcache

import (
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file is the node's side of calendar quotas. The store fills them, and ends every lease
// before it does. The node must stop refusing at the reset, name it in its advice, and keep
// the charges and refunds of one period out of the next.

// period is the time up to the next reset, as a reply showed it. It is replaced and never
// changed, so that a new entry can start with the last one that any key has heard of.
type period struct {
	// end is the reset on Redis's clock.
	end protocol.StoreTime
	// The script ran at some time between a sync's sending and its reply. So on this
	// node's clock the reset comes no sooner than earliest, and no later than latest.
	earliest, latest Time
	// guessed says that the node has yet to hear from the store, and goes by its own wall clock.
	guessed bool
	// passed says that the entry had gone on to the next period before it heard of this one.
	passed bool
}

func micros(d protocol.StoreTime) time.Duration { return time.Duration(d) * time.Microsecond }

// firstPeriod is nil without a calendar.
func firstPeriod(config *Config) *period {
	if config.Calendar == nil {
		return nil
	}
	origin := protocol.StoreTime(config.Origin.UnixMicro())
	end := config.Calendar.Next(origin)
	return &period{end: end, earliest: micros(end - origin), latest: micros(end - origin), guessed: true}
}

// at returns the period that it is at a time, which is p itself until p may have ended.
func (p *period) at(now Time, calendar *protocol.Calendar) *period {
	if now < p.earliest {
		return p
	}
	end := calendar.Next(p.end + protocol.StoreTime((now-p.earliest)/time.Microsecond))
	later := micros(end - p.end)
	return &period{end: end, earliest: p.earliest + later, latest: p.latest + later, guessed: p.guessed}
}

// UntilReset is the time to the next reset, as the last reply on any key showed it. The
// cache must have a calendar.
func (c *Cache) UntilReset() time.Duration {
	now := c.config.Now()
	return c.period.Load().at(now, c.config.Calendar).latest - now
}

func isQuota(limit protocol.Limit) bool { return limit.Rate == 0 && limit.Burst > 0 }

// nextReset is when the limit in force will surely have been filled, or Never if no calendar fills it.
func (e *entry) nextReset() Time {
	if e.period == nil || !isQuota(e.limit()) {
		return Never
	}
	return e.period.latest
}

// resetAfter is the time to nextReset, or 0 if there is none.
func (e *entry) resetAfter(now Time) time.Duration {
	if reset := e.nextReset(); reset != Never {
		return max(time.Microsecond, reset-now)
	}
	return 0
}

// periodEnd is when the period may be over, or Never without a calendar.
func (e *entry) periodEnd() Time {
	if e.period == nil {
		return Never
	}
	return e.period.earliest
}

// passReset starts the next period if this one may have ended. What the store has yet to hear
// of the old one no longer matters, since the quota is filled whatever was used of it.
func (e *entry) passReset(now Time) {
	if now < e.periodEnd() {
		return
	}
	passed := e.period.passed
	if e.period = e.period.at(now, e.cache.config.Calendar); passed {
		return
	}
	if e.fallback != nil && e.fallback.rate == 0 {
		e.fallback = nil
	}
	if e.own.Rate == 0 {
		e.pool.dropAccount()
		if u := e.syncer.unanswered; u != nil {
			u.report.Owed, u.report.OwedUntil = 0, 0
		}
	}
}

// dateOwed tells the store in which period a new report's charge or refund was made, since it
// may arrive in a later one. A guess is not good enough for that.
func (e *entry) dateOwed(r *protocol.Report) {
	if p := e.period; p != nil && !p.guessed && r.Owed != 0 && e.own.Rate == 0 {
		r.OwedUntil = p.at(e.pool.at, e.cache.config.Calendar).end
	}
}

// learnPeriod takes in the reset that a reply names. The snapshot must be that reply's.
func (e *entry) learnPeriod(now Time, s *Sync) {
	reset, report := s.Reply.Reset, &s.Request.Report
	if e.period == nil || reset.At == 0 {
		return
	}
	p := &period{end: reset.At, earliest: s.sentAt + reset.In, latest: now + reset.In}
	e.snapshot.staleAt = min(e.snapshot.staleAt, p.earliest)
	// A reply from just before a reset can arrive after the entry has passed it. Its
	// callers are told of that reset, but the entry must not drop its account twice.
	p.passed = now >= p.earliest && p.end < e.period.end
	e.period = p
	e.cache.period.Store(p)
	// If the date on a charge or a refund had surely passed when the node wrote it, then a clock
	// has jumped, or this key's server has another time than the last. The store dropped it wrongly.
	sinceReport := now - s.sentAt + report.Age
	if report.OwedUntil != 0 && micros(reset.At-report.OwedUntil)-reset.In >= sinceReport {
		e.pool.oweAgain(report.Owed)
	}
}

// byReset corrects the time at which a refused call is told to come back, if the reset is sooner.
func (e *entry) byReset(at Time) Time {
	return min(at, max(e.nextReset(), e.snapshot.pausedUntil()))
}
