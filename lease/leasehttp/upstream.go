package leasehttp

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// throttlingStatuses are those with which servers tell a client to slow down.
// With others, such as 202, 301 or 409, Retry-After is about one resource and
// must not stop the requests for all the rest.
var throttlingStatuses = []int{
	http.StatusTooManyRequests,
	http.StatusServiceUnavailable,
	http.StatusForbidden, // GitHub
	http.StatusTeapot,    // a temporary ban
	420,                  // "Enhance Your Calm"
	529,                  // "Overloaded"
}

// requestedPause returns how long the server asks us to stay away, or at most 0 if it does not.
func requestedPause(resp *http.Response) time.Duration {
	// The server's clock may differ from ours, so prefer its own idea of now.
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if slices.Contains(throttlingStatuses, resp.StatusCode) {
		if wait, ok := retryAfter(resp.Header, now); ok {
			return wait
		}
	}
	if age, _ := parseNumber(resp.Header.Get("Age")); age > 0 {
		return 0 // a cached response shows the quota of another time, and perhaps of another client
	}
	return max(untilQuotasReset(resp, now), untilWindowsEnd(resp.Header, now))
}

// retryAfter prefers the headers in milliseconds, because a server that sends
// both kinds has rounded the one in seconds.
func retryAfter(h http.Header, now time.Time) (time.Duration, bool) {
	if ms, ok := parseNumber(cmp.Or(h.Get("Retry-After-Ms"), h.Get("X-Ms-Retry-After-Ms"))); ok {
		return durationOf(ms / 1000), true
	}
	return parseWait(cmp.Or(h.Get("Retry-After"), h.Get("X-Retry-After")), now)
}

// untilQuotasReset reads pairs of headers such as X-RateLimit-Remaining and
// X-RateLimit-Reset, and returns the longest wait for a quota that is spent.
//
// Each service has its own names, such as X-Rate-Limit-Reset or
// X-RateLimit-Reset-Tokens, so a pair is found by the one word in which it differs.
func untilQuotasReset(resp *http.Response, now time.Time) (longest time.Duration) {
	h := resp.Header
	for name := range h {
		if !strings.Contains(name, "-Reset") || !strings.Contains(name, "Ratelimit") && !strings.Contains(name, "Rate-Limit") {
			continue
		}
		// Reset-After gives the same moment as Reset, without depending on a clock.
		reset := strings.TrimSuffix(name, "-After")
		wait, _ := parseWait(cmp.Or(h.Get(reset+"-After"), h.Get(reset)), now)

		remaining := h.Get(strings.Replace(reset, "-Reset", "-Remaining", 1))
		if isSpent(remaining) || remaining == "" && resp.StatusCode == http.StatusTooManyRequests {
			longest = max(longest, wait)
		}
	}
	return longest
}

var quotedString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// untilWindowsEnd reads the IETF's RateLimit field, and returns the longest wait
// for a quota that is spent. The field is a list such as `"a";r=0;t=5, "b";r=9`,
// or in an earlier draft that servers still follow, `limit=9, remaining=0, reset=5`.
func untilWindowsEnd(h http.Header, now time.Time) (longest time.Duration) {
	consider := func(remaining, reset string) {
		if wait, ok := parseWait(reset, now); ok && isSpent(remaining) {
			longest = max(longest, wait)
		}
	}
	for _, line := range h[rateLimitField] {
		line = quotedString.ReplaceAllString(line, "") // a policy's name may hold commas and semicolons
		consider(member(line, ",", "remaining"), member(line, ",", "reset"))
		for item := range strings.SplitSeq(line, ",") {
			consider(member(item, ";", "r"), member(item, ";", "t"))
		}
	}
	return longest
}

// member returns the value of name in a list of name=value pairs, or "".
func member(list, separator, name string) string {
	for pair := range strings.SplitSeq(list, separator) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(pair), name+"="); ok {
			return value
		}
	}
	return ""
}

// isSpent accepts no negative count, which some servers send for "no limit".
func isSpent(remaining string) bool {
	n, ok := parseNumber(remaining)
	return ok && n < 1
}
