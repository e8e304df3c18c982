package leasehttp_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// An allowance is what one RateLimit field grants: so many tokens until a time.
// The time is zero if the field has no t.
type allowance struct {
	tokens int
	until  time.Time
}

// ask sends a request that must be admitted.
func ask(t *testing.T, h http.Handler) allowance {
	t.Helper()
	w := serve(h, from("a"))
	require.Equal(t, 200, w.Code, "refused at %v", time.Now())
	var r, seconds int
	fields, _ := fmt.Sscanf(quota(w)[1], `"api";r=%d;t=%d`, &r, &seconds)
	require.Positive(t, fields)
	if fields == 1 {
		return allowance{tokens: r}
	}
	return allowance{r, time.Now().Add(time.Duration(seconds) * time.Second)}
}

// obedientClients are the ways in which the draft lets a client use an
// allowance. Each returns when it is time to ask for the next one, and reports
// how many requests it has sent meanwhile.
var obedientClients = map[string]func(t *testing.T, h http.Handler, a allowance) int{
	"reads every response": func(_ *testing.T, _ http.Handler, a allowance) int {
		if a.tokens == 0 {
			time.Sleep(time.Until(a.until))
		}
		return 0
	},
	"spends it all, then waits": func(t *testing.T, h http.Handler, a allowance) int {
		for range a.tokens {
			ask(t, h)
		}
		time.Sleep(time.Until(a.until))
		return a.tokens
	},
	"spreads it evenly": func(_ *testing.T, _ http.Handler, a allowance) int {
		// At this pace exactly a.tokens requests fall inside the window.
		time.Sleep(time.Until(a.until) / time.Duration(a.tokens+1))
		return 0
	},
}

func TestAClientThatObeysRateLimitGetsTheWholeRate(t *testing.T) {
	const day = 24 * time.Hour
	noLeases := []lease.Option{lease.WithLeaseSize(1)}
	for name, tc := range map[string]struct {
		limit  string
		opts   []lease.Option
		period time.Duration
		share  float64 // of the rate, at the least
	}{
		"1/s":         {"1/s", nil, time.Minute, 0.99},
		"30/m":        {"30/m", nil, 10 * time.Minute, 0.99},
		"100/m":       {"100/m", nil, 10 * time.Minute, 0.99},
		"7/m":         {"7/m burst 2", nil, time.Hour, 0.99},
		"50/d":        {"50/d", nil, 5 * day, 0.99},
		"1/d":         {"1/d", nil, 20 * day, 0.99},
		"100/s, deep": {"100/s burst 300", nil, 20 * time.Second, 0.99},
		"10/s exact":  {"10/s", noLeases, time.Minute, 0.99},
		"100/s exact": {"100/s", noLeases, 20 * time.Second, 0.99},
		"10/s leased": {"10/s", nil, time.Minute, 0.99},
		// A pool that is not full makes r lower than a central bucket's. A client that spreads r
		// over t then sends less than the rate, since the bucket fills within the shortest t.
		"100/s leased": {"100/s", nil, 20 * time.Second, 0.75},
	} {
		limit, err := lease.ParseLimit(tc.limit)
		require.NoError(t, err)
		for client, use := range obedientClients {
			t.Run(name+", "+client, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					h, sent := byClient(limiter(t, limit, tc.opts...)), 0
					for end := time.Now().Add(tc.period); time.Now().Before(end); {
						sent += 1 + use(t, h, ask(t, h))
					}
					refill := float64(limit.Rate) * tc.period.Seconds()
					assert.GreaterOrEqual(t, float64(sent), tc.share*refill)
					assert.LessOrEqual(t, float64(sent), refill+float64(limit.Burst))
				})
			})
		}
	}
}

func TestAClientThatObeysRateLimitGetsTheWholeQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := byClient(limiter(t, lease.Limit{Burst: 100}))
		for left := 99; left >= 0; left-- {
			require.Equal(t, allowance{tokens: left}, ask(t, h))
			time.Sleep(time.Second)
		}
		assert.Equal(t, 429, serve(h, from("a")).Code)
	})
}

func TestTheWindowEndsWhenTheNextTokenComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := byClient(limiter(t, lease.PerMinute(30)))
		for left := 29; left >= 0; left-- {
			require.Equal(t, fmt.Sprintf(`"api";r=%d;t=2`, left), quota(serve(h, from("a")))[1])
		}
		time.Sleep(3500 * time.Millisecond)
		assert.Equal(t, `"api";r=0;t=1`, quota(serve(h, from("a")))[1], "three quarters of the next token are there")
	})
}

func TestTheWindowLastsUntilARequestOfTheSameCostFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checks := leasehttp.ByHeader(limiter(t, lease.PerMinute(12)), "X-Client-ID")
		h := leasehttp.Middleware(leasehttp.Cost(checks, func(*http.Request) int { return 5 }))(ok)
		assert.Equal(t, `"api";r=7;t=5`, quota(serve(h, from("a")))[1])
		assert.Equal(t, `"api";r=2;t=15`, quota(serve(h, from("a")))[1])
		time.Sleep(15 * time.Second)
		assert.Equal(t, `"api";r=0;t=25`, quota(serve(h, from("a")))[1])
	})
}
