package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

// TimeFormats lists the values of Options.TimeFormat that are not layouts.
const TimeFormats = "s, ms, us, ns, days, dmy, mdy"

const (
	day  = 24 * time.Hour
	year = 365 * day
	// farthest keeps the difference of any two times within a Duration.
	farthest = 140 * year
)

var units = map[string]time.Duration{
	"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond, "days": day,
}

// The two orders of a date such as 03/05/2024.
var slashLayouts = map[string]string{"dmy": "2/1/2006", "mdy": "1/2/2006"}

var (
	stamp = regexp.MustCompile(`(?i)^(.{6,}?)[T :,]+(\d\d?:\d\d:\d\d(?:[.,]\d+)?)\s*([AP]M)?\s*(?:Z|UTC|GMT)?([-+]\d\d(?::?\d\d)?)?( ?[A-Z]+)?$`)

	dateLayouts = []string{
		"2006-1-2", "2/Jan/2006", "2006/1/2", "2.1.2006", "2 Jan 2006", "2-Jan-2006", "2 January 2006",
		"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "Mon, 2 Jan 2006",
	}

	errNotTime = errors.New("is not a number, or a date with a time to the second; give its layout with --time-format")
)

// A clock reads one log's times, as durations since any fixed moment.
type clock struct {
	layout            string        // the user's own, if any
	unit              time.Duration // of numbers; 0 goes by their size
	slashLayout       string        // once it is known
	commaMayBeDecimal bool

	sawNumber bool
	// What the numbers so far have shown, when no unit was given.
	sawFraction, sawWhole bool
	maybeGrouped          string

	// Neighbouring lines share their date, and often their whole time.
	lastText, lastDate string
	lastTime           time.Duration
	lastMidnight       time.Time
}

func newClock(timeFormat string, f format) (*clock, error) {
	c := &clock{unit: units[timeFormat], slashLayout: slashLayouts[timeFormat], commaMayBeDecimal: f.commaMayBeDecimal}
	switch {
	case timeFormat == "":
		if m := unitSuffix.FindStringSubmatch(f.fields.Time); m != nil {
			c.unit = units[strings.ToLower(m[1]+m[2])]
		}
	case strings.Contains(timeFormat, "05"):
		c.layout = timeFormat
	case c.unit == 0 && c.slashLayout == "":
		return nil, fmt.Errorf("time format %q is none of %s, nor a Go layout such as 2006-01-02T15:04:05", timeFormat, TimeFormats)
	}
	return c, nil
}

// parse's errors complete a sentence that begins with the text.
func (c *clock) parse(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, errors.New("is empty")
	}
	if text == c.lastText {
		return c.lastTime, nil
	}
	read := c.number
	if c.layout != "" || strings.Contains(text, ":") {
		read = c.calendar
	}
	at, err := read(text)
	if err != nil {
		return 0, err
	}
	if at.Abs() > farthest {
		return 0, errors.New("is too far from 1970; give its unit with --time-format")
	}
	c.lastText, c.lastTime = text, at
	return at, nil
}

func (c *clock) number(text string) (time.Duration, error) {
	value, err := parseNumber(text, c.commaMayBeDecimal)
	if err != nil {
		return 0, errNotTime
	}
	c.sawNumber = true
	unit := c.unit
	if unit == 0 {
		c.observe(text, value)
		// A present-day Unix time that is read in too large a unit falls beyond the
		// year 5000, which shows that its unit is smaller.
		for unit = time.Second; unit > 1 && value*unit.Seconds() > 1e11; {
			unit /= 1000
		}
	}
	// A float holds a Unix time to the microsecond, and a spreadsheet keeps milliseconds.
	grain := time.Microsecond
	if unit == day {
		grain = time.Millisecond
	}
	grains := math.Round(value * float64(unit) / float64(grain))
	beyond := float64(farthest/grain + 1)
	return time.Duration(max(-beyond, min(grains, beyond))) * grain, nil
}

func (c *clock) observe(text string, value float64) {
	switch {
	case c.commaMayBeDecimal && eitherWay.MatchString(text):
		c.maybeGrouped = cmp.Or(c.maybeGrouped, text)
	case value != math.Trunc(value) || c.commaMayBeDecimal && strings.ContainsAny(text, ".,"):
		c.sawFraction = true
	default:
		c.sawWhole = true
	}
}

// check reports the ambiguities that only the whole log shows.
func (c *clock) check(first, last time.Duration) error {
	// A spreadsheet counts days from 1900, which makes the years 2000 to 2064 these.
	if c.sawFraction && first > 36_526*time.Second && last < 60_000*time.Second && last-first < 400*time.Second {
		return fmt.Errorf("times such as %g may be seconds or a spreadsheet's days: say which with --time-format s or days", first.Seconds())
	}
	if c.maybeGrouped != "" && c.sawWhole && !c.sawFraction {
		return fmt.Errorf("the time %s may have a decimal mark or a thousands separator: save times without separators, or say --time-format s if it is decimal", c.maybeGrouped)
	}
	return nil
}

// calendar reads a date and a time of day. Without an offset they are taken as UTC.
func (c *clock) calendar(text string) (time.Duration, error) {
	epoch := time.Unix(0, 0)
	if c.layout != "" {
		t, err := time.Parse(c.layout, text)
		if err != nil {
			return 0, fmt.Errorf("does not fit the layout %q", c.layout)
		}
		if t.Year() == 0 { // the layout has none; a leap year has every date
			t = t.AddDate(1972, 0, 0)
		}
		return t.Sub(epoch), nil
	}
	m := stamp.FindStringSubmatch(text)
	if m == nil {
		return 0, errNotTime
	}
	date, timeOfDay, half, offset, zone := m[1], m[2], strings.ToUpper(m[3]), strings.ReplaceAll(m[4], ":", ""), m[5]
	if zone != "" && offset == "" {
		return 0, errors.New("names a zone but no offset; give its layout with --time-format")
	}
	midnight, err := c.midnight(date)
	if err != nil {
		return 0, err
	}
	layout := "15:04:05"
	if half != "" {
		layout = "3:04:05PM"
	}
	t, err := time.Parse(layout+"-0700"[:len(offset)], timeOfDay+half+offset)
	if err != nil {
		return 0, errNotTime
	}
	sinceMidnight := t.Sub(time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC))
	return midnight.Add(sinceMidnight).Sub(epoch), nil
}

func (c *clock) midnight(date string) (t time.Time, err error) {
	if date != c.lastDate {
		if t, err = c.parseDate(date); err != nil {
			return t, err
		}
		c.lastDate, c.lastMidnight = date, t
	}
	return c.lastMidnight, nil
}

func (c *clock) parseDate(date string) (time.Time, error) {
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, date); err == nil {
			return t, nil
		}
	}
	fits := map[string]time.Time{}
	for _, layout := range slashLayouts {
		if t, err := time.Parse(layout, date); err == nil {
			fits[layout] = t
		}
	}
	if c.slashLayout == "" {
		if len(fits) > 1 {
			return time.Time{}, ambiguity{errors.New("may have the day or the month first: say which with --time-format dmy or mdy")}
		}
		for layout := range fits {
			c.slashLayout = layout
		}
	}
	t, ok := fits[c.slashLayout]
	if !ok {
		return t, errNotTime
	}
	return t, nil
}
