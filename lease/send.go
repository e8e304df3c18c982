package lease

import (
	"errors"
	"runtime"

	"github.com/tokenlease/tokenlease/internal/transport"
	"github.com/tokenlease/tokenlease/localcache"
)

// obstacleFinder is the optional method of a Store.
type obstacleFinder interface {
	Obstacle(name, key string) error
}

func (l *Limiter) newTransport() *transport.Transport {
	obstacle := func(_, _ string) error { return nil }
	if finder, ok := l.store.(obstacleFinder); ok {
		obstacle = finder.Obstacle
	}
	return transport.New(transport.Config{
		Store: l.store, Timeout: l.timeout, ErrStopped: ErrClosed, Obstacle: obstacle, Yield: runtime.Gosched,
		OnRoundTrip: l.reportRoundTrip, OnOutage: l.reportOutage,
	})
}

// send starts one of the limiter's own syncs.
func (l *Limiter) send(s *localcache.Sync) {
	if s.Request.Survey {
		l.transport.SendLong(ownedSync{s, l})
	} else {
		l.transport.Send(ownedSync{s, l})
	}
}

// ownedSync is a sync and the limiter that made it. AllowAll sends the syncs of
// several limiters through one transport, which cannot tell whose each is.
type ownedSync struct {
	*localcache.Sync
	owner *Limiter
}

// Finish logs the faults that no caller would hear of, or that a lenient outage policy would hide for good.
func (s ownedSync) Finish() {
	switch l := s.owner; {
	case s.Request.Survey && s.Err != nil && l.standingLog.Allow():
		l.logger.Warn("rate limit standing lease is not in use, because the buckets cannot be scanned", "limiter", l.name, "cause", s.Err.Error())
	case s.Reply.Standing.Disagrees && l.standingLog.Allow():
		l.logger.Warn("rate limit nodes disagree on WithStandingLease, and may admit more than the limit", "limiter", l.name, keyHash(s.Request.Key))
	case errors.Is(s.Err, ErrBadBucket) && l.badBucketLog.Allow():
		l.logger.Warn("rate limit bucket is unreadable", "limiter", l.name, keyHash(s.Request.Key), "cause", s.Err.Error())
	}
	s.Sync.Finish()
}

func (l *Limiter) reportRoundTrip(r transport.Report) {
	l.counters.roundTrip(r.Syncs, r.Failed, r.Took)
	if l.observer.RoundTrip != nil {
		l.observer.RoundTrip(r.Syncs, r.Took, r.Err)
	}
	l.hooks.awaitOutageReport()
}

// reportOutage runs under the transport's locks, so it only queues its reports.
func (l *Limiter) reportOutage(cause error) {
	if cause != nil {
		l.hooks.loggerNoWait.Warn("rate limit store outage started", "limiter", l.name, "cause", cause.Error())
	} else {
		l.hooks.loggerNoWait.Info("rate limit store outage ended", "limiter", l.name)
	}
	if l.observer.Outage != nil {
		l.observer.Outage(cause)
	}
}
