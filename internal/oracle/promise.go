package oracle

import "time"

// The terms of the promise that a limiter with default options never refuses a
// call early. They are repeated here so that the oracle stays independent of it.
const (
	leaseTTL = time.Second
	// smallBurst is the largest burst that a fresh key must admit in full.
	smallBurst = 256
	// freshAfter is how long a key with full buckets must be idle to count as
	// fresh again. Its leases have long ended by then, so the fleet cannot tell
	// it from a new key, and the judge need not remember it.
	freshAfter = 5 * leaseTTL
)

// A limit is a token bucket's rate, in tokens a second, and its burst.
type limit struct{ rate, burst float64 }

// refill returns the tokens that the bucket gains in a span of time.
func (l limit) refill(d time.Duration) float64 {
	return l.rate * float64(d) / float64(time.Second)
}

// holds reports whether so many tokens fit in the bucket. Without the margin,
// rounding would refuse a request that comes just as its token does.
func (l limit) holds(tokens float64) bool { return tokens <= l.burst+1e-9 }

// Slack returns the part of the burst that may be out on lease when a call is
// refused: a tenth of the burst, and the refill of one lease's lifetime.
func Slack(rate, burst float64) float64 { return burst/10 + rate*leaseTTL.Seconds() }

// stricter returns the buckets that the limit promises to honour. A key whose
// calls all fit in any one of them must not be refused.
func (l limit) stricter() []limit {
	limits := []limit{{rate: 0.9 * l.rate, burst: l.burst - Slack(l.rate, l.burst)}}
	if l.burst <= smallBurst {
		limits = append(limits, limit{burst: l.burst}, limit{rate: l.rate / 2, burst: l.burst / 2})
	}
	return limits
}

// stricterStanding is stricter for a fleet with a standing lease. Its slack is a fifth
// of the burst and the refill of one lease's lifetime, and half of a small limit is not promised.
func (l limit) stricterStanding() []limit {
	limits := []limit{{rate: 0.9 * l.rate, burst: l.burst - l.burst/5 - l.refill(leaseTTL)}}
	if l.burst <= smallBurst {
		limits = append(limits, limit{burst: l.burst})
	}
	return limits
}

// freshAfterStanding is freshAfter for a fleet with a standing lease. The part of a bucket
// that stays in Redis refills at a quarter of the rate, so it is full later than the ideal.
func (l limit) freshAfterStanding() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return freshAfter + time.Duration(min(4*l.burst/l.rate, century.Seconds())*float64(time.Second))
}

// A promise follows one key's calls, admitted or not, through one of the
// stricter buckets. The zero value is that of a fresh key.
type promise struct {
	bucket
	// void is set by a call that does not fit. The promise applies again once the
	// ideal bucket has been full and this one has had time to refill wholly, and no
	// sooner than a TTL, for which a node may still act on what it saw.
	void          bool
	idealRefilled bool
	// since is the time of the last call that did not fit while void is set, and
	// otherwise the time from which the promise has applied.
	since time.Duration
}

// offer records a call for n tokens. idealFull says whether it found the ideal bucket full.
func (p *promise) offer(l limit, now time.Duration, n int, idealFull bool) {
	p.idealRefilled = p.idealRefilled || idealFull
	if p.void && p.idealRefilled && l.refill(now-p.since) >= l.burst && now-p.since >= leaseTTL {
		p.void, p.since = false, now
	}
	spent := p.spentAt(l, now) + float64(n)
	if !l.holds(spent) {
		spent = max(0, l.burst)
		p.void, p.idealRefilled, p.since = true, false, now
	}
	p.bucket = bucket{spent: spent, at: now}
}

// covers reports whether the promise has applied from the start of a call until now.
func (p *promise) covers(start time.Duration) bool { return !p.void && p.since <= start }
