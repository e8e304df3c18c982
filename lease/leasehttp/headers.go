package leasehttp

import (
	"math"
	"net/http"
	"slices"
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

// maxEntries is the most limits that the quota headers describe. Proxies turn a
// response whose headers pass a few kilobytes into an error.
const maxEntries = 16

// SetHeaders writes the headers that [Middleware] does, for a server that calls
// [lease.AllowAllInto] itself and got d and results with no error: RateLimit and
// RateLimit-Policy with an entry for each limit, and Retry-After on a refusal.
// With no checks it writes only Retry-After.
func SetHeaders(h http.Header, d lease.Decision, checks []lease.Check, results []lease.Decision) {
	addQuotas(h, d.Name, checks, results)
	if !d.Allowed {
		setRetryAfter(h, d.RetryAfter)
	}
}

// addQuotas writes the RateLimit and RateLimit-Policy fields. It runs on every
// request, so the two share one string and one slice.
func addQuotas(h http.Header, decider string, checks []lease.Check, results []lease.Decision) {
	entries := chooseEntries(make([]int, 0, maxEntries), decider, results[:len(checks)])
	if len(entries) == 0 {
		return
	}
	b := make([]byte, 0, 512)
	for _, i := range entries {
		b = append(appendQuota(b, &results[i], checks[i].N), separator...)
	}
	split := len(b)
	for _, i := range entries {
		b = append(appendPolicy(b, &results[i]), separator...)
	}
	text := string(b)
	values := []string{text[:split-len(separator)], text[split : len(text)-len(separator)]}
	add(h, rateLimitField, values[0:1:1])
	add(h, policyField, values[1:2:2])
}

const separator = ", "

// chooseEntries appends the indexes of the results to describe. The limit that decided
// comes first, for clients that read only one. A client tells entries apart by name, so
// a limiter that was asked about several keys gets one entry, for the tightest.
func chooseEntries(entries []int, decider string, results []lease.Decision) []int {
	for _, deciders := range []bool{true, false} {
		for i := range results {
			d := &results[i]
			if (d.Name == decider) != deciders || !reflectsFleet(d) {
				continue
			}
			at := slices.IndexFunc(entries, func(j int) bool { return results[j].Name == d.Name })
			if at < 0 && len(entries) < maxEntries {
				entries = append(entries, i)
			} else if at >= 0 && leavesLess(d, &results[entries[at]]) {
				entries[at] = i
			}
		}
	}
	return entries
}

func leavesLess(a, b *lease.Decision) bool {
	return a.RetryAfter > b.RetryAfter || a.RetryAfter == b.RetryAfter && a.Remaining < b.Remaining
}

// appendQuota writes an entry of the RateLimit field.
//
// In the draft, "r=5;t=2" tells a client to use no more than 5 in the next 2
// seconds. So t is the time until the bucket has more to offer, and not the time
// until it is full, for which a client would sit idle beside unused tokens.
func appendQuota(b []byte, d *lease.Decision, cost int) []byte {
	// A refusal agrees with Retry-After, whatever other nodes may still hold.
	remaining, holdsFor := int64(0), retrySeconds(d.RetryAfter)
	if d.Allowed {
		remaining, holdsFor = int64(d.Remaining), untilMore(d, cost)
	}
	b = appendParam(appendName(b, d.Name), ";r=", min(remaining, maxInteger))
	return appendParam(b, ";t=", holdsFor)
}

// appendPolicy writes an entry of the RateLimit-Policy field.
func appendPolicy(b []byte, d *lease.Decision) []byte {
	b = appendParam(appendName(b, d.Name), ";q=", min(int64(d.Limit.Burst), maxInteger))
	return appendParam(b, ";w=", wholeSeconds(refillTime(d.Limit, d.Limit.Burst)))
}

// untilMore returns the seconds until the bucket holds more than d.Remaining,
// and enough for another request of the same cost.
func untilMore(d *lease.Decision, cost int) int64 {
	switch {
	case d.Limit.Rate == 0 && d.ResetAfter == 0: // a quota that is full
		return endless
	case d.Limit.Rate == 0: // more comes only with a calendar reset, if there is one
		return retrySeconds(d.ResetAfter)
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
func reflectsFleet(d *lease.Decision) bool {
	enforced := d.Reason == lease.WithinLimit || d.Reason == lease.OverLimit || d.Reason == lease.Paused
	return enforced && !d.Shadow && d.Limit.Rate < rate.Inf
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
