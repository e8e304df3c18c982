package lease

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// units are the periods that have names, shortest first. String writes the first name.
var units = []struct {
	names  []string
	length time.Duration
}{
	{[]string{"s", "sec", "secs", "second", "seconds"}, time.Second},
	{[]string{"m", "min", "mins", "minute", "minutes"}, time.Minute},
	{[]string{"h", "hr", "hrs", "hour", "hours"}, time.Hour},
	{[]string{"d", "day", "days"}, day},
	{[]string{"w", "week", "weeks"}, 7 * day},
}

var (
	// plainPeriods are written without a number, as in "10/s".
	plainPeriods = []time.Duration{time.Second, time.Minute, time.Hour, day}
	// customaryPeriods are the others in which people state limits.
	customaryPeriods = []time.Duration{
		5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute, 6 * time.Hour, 12 * time.Hour, 7 * day, 30 * day,
	}
)

// String spells the limit as ParseLimit reads it: "10/s", "5/15m", "12/m burst 3",
// "50000" for a quota, "blocked" or "unlimited". A Limit does not remember how it
// was written: "5/15m" and "20/h burst 5" are one limit, and have one spelling.
func (l Limit) String() string {
	switch {
	case l.unlimited():
		return "unlimited"
	case l == Blocked:
		return "blocked"
	case l.Rate == 0:
		return strconv.Itoa(l.Burst)
	}
	// A fast limit is better known as "100/m burst 500" than as "500/5m".
	withoutBurst := plainPeriods
	if _, ok := l.countIn(time.Minute); !ok || l.Rate < 1 {
		withoutBurst = slices.Concat(plainPeriods, customaryPeriods)
	}
	for _, period := range withoutBurst {
		if Per(l.Burst, period) == l {
			return l.spell(l.Burst, period)
		}
	}
	timeToFill := time.Duration(float64(l.Burst) / float64(l.Rate) * float64(time.Second)).Round(time.Second)
	for _, period := range slices.Concat(plainPeriods, []time.Duration{timeToFill}, customaryPeriods) {
		if count, ok := l.countIn(period); ok {
			return l.spell(count, period)
		}
	}
	return fmt.Sprintf("%v/s burst %d", float64(l.Rate), l.Burst)
}

// countIn returns the tokens that come in a period, if they are a whole number.
func (l Limit) countIn(period time.Duration) (count int, ok bool) {
	count = int(math.Round(min(float64(l.Rate)*period.Seconds(), MaxTokens)))
	return count, period%time.Second == 0 && Per(count, period).Rate == l.Rate
}

// spell writes the limit as a count in a period of whole seconds.
func (l Limit) spell(count int, period time.Duration) string {
	var text string
	for _, unit := range units {
		if period == unit.length && unit.length <= day {
			text = fmt.Sprintf("%d/%s", count, unit.names[0])
		} else if period%unit.length == 0 && unit.length <= day {
			text = fmt.Sprintf("%d/%d%s", count, period/unit.length, unit.names[0])
		}
	}
	if count != l.Burst {
		text += fmt.Sprintf(" burst %d", l.Burst)
	}
	return text
}

// ParseLimit reads a count in a period, such as "10/s", "5/15m", "1000/d" or
// "10 per minute". The burst is the count, rounded up, unless it follows as in
// "10/s burst 50". A bare count, such as "50000", is a [Quota]. It also reads
// "blocked" and "unlimited".
func ParseLimit(text string) (Limit, error) {
	l, err := parseLimit(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return Limit{}, fmt.Errorf("invalid limit %q: %w", text, err)
	}
	if err := l.Validate(); err != nil {
		return Limit{}, err
	}
	return l, nil
}

func parseLimit(text string) (Limit, error) {
	switch text {
	case "blocked":
		return Blocked, nil
	case "unlimited":
		return Unlimited, nil
	}
	text, burst, hasBurst := strings.Cut(text, "burst")
	if hasBurst {
		text = strings.TrimSuffix(strings.TrimSpace(text), ",")
	}
	count, periodText, hasPeriod := strings.Cut(strings.Replace(text, "per", "/", 1), "/")
	n, err := strconv.ParseFloat(ungrouped(count), 64)
	if err != nil || !(math.Abs(n) <= MaxTokens) {
		return Limit{}, fmt.Errorf("the count must be a number up to %g, as in 10/s, 5/15m or 100/h burst 20", float64(MaxTokens))
	}
	if !hasPeriod {
		quota, err := strconv.Atoi(ungrouped(count))
		if err != nil || hasBurst {
			return Limit{}, errors.New("a count without a period is a quota, which is a whole number and has no burst; a rate is written as 10/s")
		}
		return Quota(quota), nil
	}
	period, err := parsePeriod(strings.TrimSpace(periodText))
	if err != nil {
		return Limit{}, err
	}
	l := Limit{Rate: rateOf(n, period), Burst: int(math.Ceil(n))}
	if hasBurst {
		if l.Burst, err = strconv.Atoi(ungrouped(burst)); err != nil {
			return Limit{}, errors.New("the burst must be a whole number")
		}
	}
	return l, nil
}

var (
	thousands  = regexp.MustCompile(`^[1-9]\d{0,2}([,_]\d{3})+$`)
	separators = strings.NewReplacer(",", "", "_", "")
)

// ungrouped turns "50,000" into "50000". It leaves "1,5" alone, so that it is rejected.
func ungrouped(number string) string {
	if number = strings.TrimSpace(number); thousands.MatchString(number) {
		return separators.Replace(number)
	}
	return number
}

// parsePeriod reads "m", "15m", "15 minutes", or a Go duration such as "1h30m".
func parsePeriod(text string) (time.Duration, error) {
	if period, err := time.ParseDuration(text); err == nil && period > 0 {
		return period, nil
	}
	name := strings.TrimLeft(text, "0123456789")
	times, err := int64(1), error(nil)
	if name != text {
		times, err = strconv.ParseInt(strings.TrimSuffix(text, name), 10, 64)
	}
	name = strings.TrimSpace(name)
	for _, unit := range units {
		if slices.Contains(unit.names, name) && err == nil && times > 0 && times <= int64(math.MaxInt64/unit.length) {
			return time.Duration(times) * unit.length, nil
		}
	}
	if strings.HasPrefix(name, "mo") {
		return 0, errors.New("months differ in length; write the bare count and give it a monthly reset, or write a period such as 30d")
	}
	return 0, errors.New("the period must be s, m, h, d or w, or a length of time such as 15m")
}

// Set reads a flag's text with ParseLimit. It makes *Limit a flag.Value.
func (l *Limit) Set(text string) error {
	parsed, err := ParseLimit(text)
	if err == nil {
		*l = parsed
	}
	return err
}

// Type names the value in the help of pflag and cobra.
func (*Limit) Type() string { return "limit" }

// MarshalText writes what String does. It fails on a limit that is not valid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText reads what ParseLimit does.
func (l *Limit) UnmarshalText(text []byte) error { return l.Set(string(text)) }

// UnmarshalJSON reads a string as ParseLimit does, a number as a quota, or the
// fields of a Limit, as in {"Rate": 10, "Burst": 20}.
func (l *Limit) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) || string(data) == "null" {
		type fields Limit // it has no methods, so this one is not called again
		return json.Unmarshal(data, (*fields)(l))
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return l.Set(text)
}
