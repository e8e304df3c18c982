package lease

import (
	"errors"
	"time"

	"github.com/tokenlease/tokenlease/internal/transport"
	"github.com/tokenlease/tokenlease/localcache"
)

// badBucketLogInterval keeps a busy key with a bad bucket from flooding the log.
const badBucketLogInterval = time.Minute

func (l *Limiter) newTransport() *transport.Transport {
	return transport.New(transport.Config{
		Store: l.store, Timeout: l.timeout, ErrStopped: ErrClosed,
		OnRoundTrip: l.reportRoundTrip, OnOutage: l.reportOutage,
	})
}

// send starts one of the limiter's own syncs.
func (l *Limiter) send(s *localcache.Sync) { l.transport.Send(ownedSync{s, l}) }

// ownedSync is a sync and the limiter that made it. AllowAll sends the syncs of
// several limiters through one transport, which cannot tell whose each is.
type ownedSync struct {
	*localcache.Sync
	owner *Limiter
}

// Finish logs a bad bucket, which a lenient outage policy would otherwise hide for good.
func (s ownedSync) Finish() {
	if l := s.owner; errors.Is(s.Err, ErrBadBucket) {
		l.badBucketLog.Do(func() {
			l.logger.Warn("rate limit bucket is unreadable", "limiter", l.name, keyHash(s.Request.Key), "cause", s.Err.Error())
		})
	}
	s.Sync.Finish()
}

func (l *Limiter) reportRoundTrip(r transport.Report) {
	l.counters.roundTrip(r.Syncs, r.Failed, r.Took)
	if l.observer.RoundTrip != nil {
		l.observer.RoundTrip(r.Syncs, r.Took, r.Err)
	}
}

func (l *Limiter) reportOutage(cause error) {
	if cause != nil {
		l.logger.Warn("rate limit store outage started", "limiter", l.name, "cause", cause.Error())
	} else {
		l.logger.Info("rate limit store outage ended", "limiter", l.name)
	}
	if l.observer.Outage != nil {
		l.observer.Outage(cause)
	}
}
