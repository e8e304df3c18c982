package lease_test

import (
	"encoding/json"
	"flag"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/lease"
)

func TestALimitReadsBackAsItIsSpelled(t *testing.T) {
	for text, limit := range map[string]lease.Limit{
		"10/s":            lease.PerSecond(10),
		"12/m":            lease.PerMinute(12),
		"120/m":           lease.PerMinute(120),
		"100/h":           lease.PerHour(100),
		"10/s burst 100":  lease.PerSecond(10).WithBurst(100),
		"7/m burst 1":     lease.PerMinute(7).WithBurst(1),
		"100/m burst 200": lease.PerMinute(100).WithBurst(200),
		"100/m burst 500": lease.PerMinute(100).WithBurst(500),
		"100/h burst 20":  lease.PerHour(100).WithBurst(20),
		"50000/s":         lease.PerSecond(50_000),
		"1000/d":          lease.PerDay(1000),
		"5/15m":           lease.Per(5, 15*time.Minute),
		"10/5m":           lease.Per(10, 5*time.Minute),
		"1000/15m":        lease.Per(1000, 15*time.Minute),
		"3/7s":            lease.Per(3, 7*time.Second),
		"70/7d":           lease.Per(70, 7*24*time.Hour),
		"2/7d burst 0":    lease.Per(2, 7*24*time.Hour).WithBurst(0),
		"50000":           lease.Quota(50_000),
		"3e-07/s burst 2": {Rate: 3e-7, Burst: 2},
		"blocked":         lease.PerSecond(0),
		"unlimited":       lease.Unlimited,
	} {
		assert.Equal(t, text, limit.String())
		parsed, err := lease.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, limit, parsed)
	}
}

func TestParseLimitTakesOtherSpellings(t *testing.T) {
	for text, limit := range map[string]lease.Limit{
		" 10 / Second ":         lease.PerSecond(10),
		"5/MIN":                 lease.PerMinute(5),
		"0.5/s":                 {Rate: 0.5, Burst: 1},
		"86400/day":             {Rate: 1, Burst: 86400},
		"0/s burst 5":           lease.Quota(5),
		"1e-07/s burst 2":       {Rate: 1e-7, Burst: 2},
		"20/h burst 5":          lease.Per(5, 15*time.Minute),
		"10 per minute":         lease.PerMinute(10),
		"5 Per 15 Minutes":      lease.Per(5, 15*time.Minute),
		"5/1h30m":               lease.Per(5, 90*time.Minute),
		"3/300ms":               lease.PerSecond(10).WithBurst(3),
		"2 per week":            lease.Per(2, 7*24*time.Hour),
		"10,000/s, burst 1,000": lease.PerSecond(10_000).WithBurst(1000),
		"50_000":                lease.Quota(50_000),
		"0":                     lease.Blocked,
	} {
		parsed, err := lease.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, limit, parsed)
	}
}

func TestABadLimitNamesItsFault(t *testing.T) {
	for cause, texts := range map[string][]string{
		"the count":    {"", "ten/s", "NaN/s", "Inf/s", "1e30/s", "1,5/s", "0,500/s"},
		"the period":   {"10/", "10/ms", "10/15", "10/0s", "10/0m", "10/-1m", "10/999999d", "10 per fortnight", "10/s/s"},
		"the burst":    {"1/s burst -1", "1/s burst x", "1/s burst"},
		"0 or more":    {"-1/s", "-1"},
		"whole number": {"2.5", "50.000"},
		"no burst":     {"10 burst 5"},
		"monthly":      {"1000/month", "1000 per Month", "1000/mo"},
	} {
		for _, text := range texts {
			_, err := lease.ParseLimit(text)
			assert.ErrorContains(t, err, "invalid limit", text)
			assert.ErrorContains(t, err, cause, text)
		}
	}
	assert.ErrorContains(t, lease.Per(5, 0).Validate(), "period")
	assert.ErrorContains(t, lease.Limit{Rate: rate.Limit(math.NaN())}.Validate(), "NaN")
	assert.ErrorContains(t, lease.PerSecond(math.MaxInt).Validate(), "Unlimited")
	assert.NoError(t, lease.Limit{Rate: rate.Limit(math.Inf(1))}.Validate())
}

func TestEveryLimitSurvivesItsSpelling(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	count := func() int { return int(math.Pow(10, 9*random.Float64())) }
	for range 2000 {
		unit := []time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour}[random.IntN(4)]
		per := lease.Per(count(), time.Duration(1+random.IntN(200))*unit)
		for _, limit := range []lease.Limit{per, per.WithBurst(count()), per.WithBurst(0), {Rate: rate.Limit(random.ExpFloat64()), Burst: count()}} {
			parsed, err := lease.ParseLimit(limit.String())
			require.NoError(t, err)
			require.Equal(t, limit, parsed)
		}
	}
}

func TestALimitIsAFlag(t *testing.T) {
	limit := lease.PerSecond(10)
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Var(&limit, "limit", "")
	require.ErrorContains(t, flags.Parse([]string{"-limit", "often"}), "invalid limit")
	assert.Equal(t, lease.PerSecond(10), limit)
	require.NoError(t, flags.Parse([]string{"-limit", "5/15m"}))
	assert.Equal(t, lease.Per(5, 15*time.Minute), limit)
	assert.Implements(t, (*pflag.Value)(nil), &limit)
}

func TestALimitInJSON(t *testing.T) {
	text, err := json.Marshal([]lease.Limit{lease.Per(5, 15*time.Minute), lease.Quota(7)})
	require.NoError(t, err)
	assert.JSONEq(t, `["5/15m", "7"]`, string(text))

	for text, want := range map[string]lease.Limit{
		`"5/15m"`:                 lease.Per(5, 15*time.Minute),
		`50000`:                   lease.Quota(50_000),
		`null`:                    lease.PerSecond(1),
		`{"Rate":0.2,"Burst":12}`: lease.PerMinute(12),
		`{"Rate":1.7976931348623157e+308,"Burst":0}`: lease.Unlimited,
		`{"burst":9}`: lease.PerSecond(1).WithBurst(9),
	} {
		limit := lease.PerSecond(1)
		require.NoError(t, json.Unmarshal([]byte(text), &limit), text)
		assert.Equal(t, want, limit, text)
	}
	for _, text := range []string{`"often"`, `true`, `[1]`, `1.5`} {
		assert.ErrorContains(t, json.Unmarshal([]byte(text), new(lease.Limit)), "invalid limit", text)
	}
	_, err = json.Marshal(lease.PerSecond(-1))
	assert.ErrorContains(t, err, "invalid limit", "it could not be read back")
}
