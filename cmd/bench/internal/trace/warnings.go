package trace

import (
	"fmt"
	"strings"
	"time"
)

const (
	// enoughToJudge is the fewest requests from which a log can be said to look wrong.
	enoughToJudge = 20
	// A number below earliestUnixTime, the year 1990, counts from some other start, and so does not show its unit.
	earliestUnixTime = 20 * year
)

// warnings says where the key or the time looks like the wrong field or unit. The log can
// still be replayed, and it may be just what it seems.
func (s *Summary) warnings(keys int64) []string {
	warnings := []string{}
	if s.Requests < enoughToJudge {
		return warnings
	}
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	another := fmt.Sprintf("name another field with --key-field; the log has %q", excerpt(strings.Join(s.names, ", ")))
	switch key := s.Fields.Key; {
	case key == None:
	case 10*s.dashes > s.Requests:
		warn("%d%% of the requests have no %q, and share the key \"-\". If that is wrong, %s.", 100*s.dashes/s.Requests, key, another)
	case keys == 1:
		warn("Every request has the same %q. If that is a proxy or a server and not the client, %s.", key, another)
	case 100*keys >= 98*s.Requests:
		warn("Nearly every request has a new %q. If that names the request and not the client, %s.", key, another)
	}

	span, relative := s.last-s.first, s.numericTimes && s.last < earliestUnixTime
	switch field := s.Fields.Time; {
	case relative && 3*min(s.backward, s.forward) > s.Requests:
		warn("%q goes down about as often as up. If it is how long a request took, name the time with --time-field.", field)
	case relative && s.unitGuessed && span > day:
		warn("Read as seconds, %q spreads the requests over %.1f days. If it has another unit, give that with --time-format ms, us or ns.",
			field, span.Hours()/24)
	case span > year:
		warn("By %q the requests span %.1f years. Look for a line with a wrong time, or check --time-field and --time-format.",
			field, float64(span)/float64(year))
	case span < time.Duration(s.Requests)*time.Microsecond:
		warn("By %q all the requests come within %v. Check --time-field and --time-format.", field, span)
	}
	return warnings
}
