package leasehttp

import (
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// Servers put delays and Unix times under the same header names, so only its
// size tells what a number means.
const (
	// leastUnixSeconds is three years as a delay, and 1973 as a time.
	leastUnixSeconds = 1e8
	// leastUnixMilliseconds is the year 5138 in seconds, and 1973 in milliseconds.
	leastUnixMilliseconds = 1e11
)

// dateLayouts are the forms that servers use besides those of [http.ParseTime].
var dateLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.RFC1123Z, "Mon, 2 Jan 2006 15:04:05 UTC"}

// parseWait reads a header's value as the time to wait from now. The value may
// be seconds, a Unix time, a duration such as "6m0s", or a date.
func parseWait(value string, now time.Time) (time.Duration, bool) {
	if n, ok := parseNumber(value); ok {
		if n < leastUnixSeconds {
			return durationOf(n), true
		}
		if n >= leastUnixMilliseconds {
			n /= 1000
		}
		return time.Unix(0, 0).Add(durationOf(n)).Sub(now), true
	}
	if wait, err := time.ParseDuration(value); err == nil {
		return wait, true
	}
	if until, err := http.ParseTime(value); err == nil {
		return until.Sub(now), true
	}
	for _, layout := range dateLayouts {
		if until, err := time.Parse(layout, value); err == nil {
			return until.Sub(now), true
		}
	}
	return 0, false
}

// leadingNumber allows for parameters, as in "0;w=60", and for a header that was
// sent twice and joined by a proxy, as in "7, 7".
var leadingNumber = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*(?:$|[;,])`)

// parseNumber reads a decimal number that is not negative.
func parseNumber(value string) (float64, bool) {
	match := leadingNumber.FindStringSubmatch(value)
	if match == nil {
		return 0, false
	}
	n, _ := strconv.ParseFloat(match[1], 64) // it fails only on too many digits, and then returns infinity
	return n, true
}

// durationOf converts seconds, without the overflow that would make a long time negative.
func durationOf(seconds float64) time.Duration {
	if seconds >= lease.Never.Seconds() {
		return lease.Never
	}
	return time.Duration(seconds * float64(time.Second)).Round(time.Microsecond)
}
