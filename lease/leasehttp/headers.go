package leasehttp

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/lease"
)

// The names are in net/http's canonical form, so they can index a Header directly.
const (
	rateLimitField = "Ratelimit"
	policyField    = "Ratelimit-Policy"
)

// maxInteger is the largest that a structured field can carry.
const maxInteger = 999_999_999_999_999

// addQuota describes the decision on checks in the RateLimit and RateLimit-Policy
// fields. It runs on every request, so the two share one string and one slice.
//
// In the draft, "r=5;t=2" tells a client to use no more than 5 in the next 2
// seconds. So t is the time until the bucket has more to offer, and not the time
// until it is full, for which a client would sit idle beside unused tokens.
func addQuota(h http.Header, d lease.Decision, checks []lease.Check) {
	if !reflectsFleet(d) {
		return
	}
	// A refusal agrees with Retry-After, whatever other nodes may still hold.
	remaining, holdsFor := int64(0), retrySeconds(d.RetryAfter)
	if d.Allowed {
		remaining, holdsFor = int64(d.Remaining), untilMore(d, costTo(d.Name, checks))
	}

	b := appendName(make([]byte, 0, 128), d.Name)
	name := b
	b = appendParam(b, ";r=", min(remaining, maxInteger))
	b = appendParam(b, ";t=", holdsFor)
	split := len(b)
	b = append(b, name...)
	b = appendParam(b, ";q=", min(int64(d.Limit.Burst), maxInteger))
	b = appendParam(b, ";w=", wholeSeconds(refillTime(d.Limit, d.Limit.Burst)))

	text := string(b)
	values := []string{text[:split], text[split:]}
	add(h, rateLimitField, values[0:1:1])
	add(h, policyField, values[1:2:2])
}

// costTo returns the tokens that checks take from the named limiter.
func costTo(limiter string, checks []lease.Check) int {
	cost := 1
	for _, check := range checks {
		if check.Limiter.Name() == limiter {
			cost = max(cost, check.N)
		}
	}
	return cost
}

// untilMore returns the seconds until the bucket holds more than d.Remaining,
// and enough for another request of the same cost.
func untilMore(d lease.Decision, cost int) int64 {
	if d.Limit.Rate == 0 {
		return endless
	}
	wanted := max(d.Remaining+1, cost)
	// Remaining is rounded down, so a part of the next token may be there already.
	// ResetAfter is not rounded, and so tells how much sooner that token comes.
	wait := refillTime(d.Limit, wanted-d.Remaining)
	if d.ResetAfter != lease.Never {
		wait = min(wait, d.ResetAfter.Seconds()-refillTime(d.Limit, d.Limit.Burst-wanted))
	}
	return wholeSeconds(wait)
}

// reflectsFleet reports whether d's numbers are those of a shared limit that is
// being enforced. In an outage they would be guesses.
func reflectsFleet(d lease.Decision) bool {
	enforced := d.Reason == lease.WithinLimit || d.Reason == lease.OverLimit || d.Reason == lease.Paused
	return enforced && d.Limit.Rate < rate.Inf
}

// add keeps what an outer middleware has written: both fields are lists.
func add(h http.Header, field string, value []string) {
	if earlier := h[field]; len(earlier) > 0 {
		value = append(earlier, value...)
	}
	h[field] = value
}

func setRetryAfter(h http.Header, wait time.Duration) {
	if s := retrySeconds(wait); s != endless {
		h.Set("Retry-After", strconv.FormatInt(s, 10))
	}
}

// endless stands for a time that never comes, which a header tells by leaving it out.
const endless = -1

// retrySeconds is never 0, which would invite the client to retry in a tight loop.
func retrySeconds(wait time.Duration) int64 {
	if wait == lease.Never {
		return endless
	}
	return int64(max(wait-1, 0)/time.Second) + 1
}

// refillTime returns the seconds in which a bucket gains so many tokens.
func refillTime(l lease.Limit, tokens int) float64 {
	if l.Rate == 0 {
		return math.Inf(1)
	}
	return float64(tokens) / float64(l.Rate)
}

// wholeSeconds rounds a refill time up, to at least 1, so that a client that
// waits for it stays within the rate.
func wholeSeconds(seconds float64) int64 {
	const slack = 1 - 1e-12 // or rounding in a rate such as 11/m would make its window 61 s
	whole := math.Ceil(seconds * slack)
	if whole > maxInteger {
		return endless
	}
	return int64(max(whole, 1))
}

func appendParam(b []byte, prefix string, value int64) []byte {
	if value == endless {
		return b
	}
	return strconv.AppendInt(append(b, prefix...), value, 10)
}

// appendName writes a structured-field string. That holds only printable ASCII,
// so other bytes are percent-encoded.
func appendName(b []byte, name string) []byte {
	const hex = "0123456789ABCDEF"
	b = append(b, '"')
	for i := range len(name) {
		switch c := name[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c > '~':
			b = append(b, '%', hex[c>>4], hex[c&0xf])
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
