package protocol_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

func TestAResetIsTheFirstInstantOfItsDay(t *testing.T) {
	for _, c := range []struct {
		what, zone, from, want string
		monthly                bool
	}{
		{"a reset is not its own next", "UTC", "2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z", false},
		{"the year's end", "UTC", "2027-12-31T23:59:59Z", "2028-01-01T00:00:00Z", true},
		{"from the 31st", "UTC", "2027-01-31T12:00:00Z", "2027-02-01T00:00:00Z", true},
		{"a leap February", "UTC", "2028-02-28T12:00:00Z", "2028-03-01T00:00:00Z", true},
		{"midnight is skipped", "America/Santiago", "2024-09-07T12:00:00Z", "2024-09-08T04:00:00Z", false},
		{"a month's first midnight is skipped", "America/Asuncion", "2023-09-15T12:00:00Z", "2023-10-01T04:00:00Z", true},
		{"midnight is skipped, in the east", "Asia/Beirut", "2024-03-30T12:00:00Z", "2024-03-30T22:00:00Z", false},
		{"the first of two midnights", "America/Havana", "2024-11-02T12:00:00Z", "2024-11-03T04:00:00Z", false},
		{"not the second", "America/Havana", "2024-11-03T04:30:00Z", "2024-11-04T05:00:00Z", false},
		{"the last hour comes twice", "America/Santiago", "2024-04-06T12:00:00Z", "2024-04-07T04:00:00Z", false},
		{"a whole day is skipped", "Pacific/Apia", "2011-12-29T20:00:00Z", "2011-12-30T10:00:00Z", false},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		from, err := time.Parse(time.RFC3339, c.from)
		require.NoError(t, err)
		calendar := protocol.Calendar{Monthly: c.monthly, Zone: zone}
		next := calendar.Next(protocol.StoreTime(from.UnixMicro()))
		assert.Equal(t, c.want, time.UnixMicro(int64(next)).UTC().Format(time.RFC3339), c.what)
	}
}

func TestEachDailyResetChangesTheDateOnce(t *testing.T) {
	for _, name := range []string{"America/Sao_Paulo", "America/Havana", "Africa/Cairo", "Australia/Lord_Howe", "Pacific/Kiritimati", "Atlantic/Azores"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		calendar := protocol.Calendar{Zone: zone}
		date := func(at protocol.StoreTime) string { return time.UnixMicro(int64(at)).In(zone).Format(time.DateOnly) }
		at := calendar.Next(protocol.StoreTime(time.Date(2015, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()))
		for range 30 * 365 {
			next := calendar.Next(at)
			if date(next-1) != date(at) || date(next) <= date(at) {
				t.Fatalf("%s: the day from %d to %d is not one date", name, at, next)
			}
			at = next
		}
	}
}
