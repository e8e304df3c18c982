package protocol

import "time"

// Calendar says when quotas are filled: at the first instant of each day, or of each
// month, in a time zone. Its times are on Redis's clock.
type Calendar struct {
	Monthly bool
	Zone    *time.Location
}

// Reset is the next time at which a bucket's quotas are filled. It is zero without a calendar.
type Reset struct {
	// At is on Redis's clock, and In is how long that was after the script ran.
	At StoreTime
	In time.Duration
}

// Next returns the first reset after t.
func (c *Calendar) Next(t StoreTime) StoreTime {
	for periods := 1; ; periods++ {
		if reset := c.Start(t, periods); reset > t {
			return reset
		}
	}
}

// Start returns the start of the day or month that is some periods after the one of t.
func (c *Calendar) Start(t StoreTime, periods int) StoreTime {
	year, month, day := time.UnixMicro(int64(t)).In(c.Zone).Date()
	if c.Monthly {
		month, day = month+time.Month(periods), 1
	} else {
		day += periods
	}
	return StoreTime(c.firstInstant(time.Date(year, month, day, 0, 0, 0, 0, time.UTC)).UnixMicro())
}

// firstInstant returns when the zone's clocks first show a date, which is given as its midnight
// in UTC. Where they skip midnight or show it twice, time.Date may choose the wrong side.
func (c *Calendar) firstInstant(date time.Time) time.Time {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(c.Zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before := offsetAt(date.Add(-24 * time.Hour))
	midnight := date.Add(-before)
	after := offsetAt(midnight)
	if after == before {
		return midnight
	}
	if changed := date.Add(-after); offsetAt(changed) == after {
		return changed
	}
	skipped, _ := midnight.In(c.Zone).ZoneBounds()
	return skipped
}
