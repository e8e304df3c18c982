package leasehttp_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// An upstream answers every request alike, with no network.
type upstream struct {
	status     int
	header     http.Header
	sent       int
	idleClosed bool
}

func (u *upstream) RoundTrip(*http.Request) (*http.Response, error) {
	u.sent++
	return &http.Response{StatusCode: u.status, Header: u.header, Body: http.NoBody}, nil
}

func (u *upstream) CloseIdleConnections() { u.idleClosed = true }

func refusing(status int, retryAfter string) *upstream {
	return &upstream{status: status, header: http.Header{"Retry-After": {retryAfter}}}
}

// send returns a response's status and how long it took.
func send(t *testing.T, rt http.RoundTripper, url string) (int, time.Duration) {
	t.Helper()
	began := time.Now()
	resp, err := rt.RoundTrip(request(url))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode, time.Since(began)
}

func TestTransportPacesTheFleetPerHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, limit, up := leasetest.NewStore(), lease.PerSecond(2).WithBurst(1), &upstream{status: 200}
		a := &leasehttp.Transport{Limiter: node(t, store, "out", limit), Base: up}
		b := &leasehttp.Transport{Limiter: node(t, store, "out", limit), Base: up}

		began := time.Now()
		for range 5 {
			send(t, a, "https://api.example/a")
			send(t, b, "https://API.example/b")
		}
		assert.InDelta(t, 4.55, time.Since(began).Seconds(), 0.051)
		assert.Equal(t, 10, up.sent)
		_, took := send(t, a, "https://other.example/")
		assert.Zero(t, took)
	})
}

func TestTransportGivesAHostOneBucketHoweverItIsSpelt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := &leasehttp.Transport{Limiter: limiter(t, lease.PerMinute(1)), Base: &upstream{status: 200}}
		send(t, rt, "https://a.test/")
		for _, url := range []string{"https://A.test:443/", "https://a.test./", "http://a.test:80/"} {
			_, took := send(t, rt, url)
			assert.InDelta(t, 60, took.Seconds(), 1, url)
		}
		_, took := send(t, rt, "https://a.test:8443/")
		assert.Zero(t, took, "another port may be another service")
	})
}

func TestTransportKeyAndCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := &leasehttp.Transport{
			Limiter: limiter(t, lease.PerSecond(1).WithBurst(3)),
			Base:    &upstream{status: 200},
			Key:     func(*http.Request) string { return "account" },
			Cost:    func(r *http.Request) int { return len(r.URL.RawQuery) },
		}
		send(t, rt, "https://a.example/?xxx")
		_, free := send(t, rt, "https://a.example/")
		assert.Zero(t, free)
		_, took := send(t, rt, "https://b.example/?xx")
		assert.InDelta(t, 2.05, took.Seconds(), 0.051)
	})
}

func TestTransportSharesRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, limit, up := leasetest.NewStore(), lease.PerSecond(100), refusing(429, "30")
		a := &leasehttp.Transport{Limiter: node(t, store, "out", limit), Base: up}
		b := &leasehttp.Transport{Limiter: node(t, store, "out", limit), Base: &upstream{status: 200}}

		status, _ := send(t, a, "https://api.example/")
		assert.Equal(t, 429, status)
		assert.Equal(t, 1, up.sent)
		_, took := send(t, b, "https://api.example/")
		assert.InDelta(t, 30.5, took.Seconds(), 0.5)
	})
}

func TestTransportStopsALeasedNodeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{status: 200}
		rt := &leasehttp.Transport{Limiter: limiter(t, lease.PerSecond(1000)), Base: up}
		for range 200 {
			send(t, rt, "https://api.example/")
			time.Sleep(5 * time.Millisecond)
		}
		require.Equal(t, 1, rt.Limiter.Stats().Leases)

		*up = *refusing(429, "30")
		send(t, rt, "https://api.example/")
		_, took := send(t, rt, "https://api.example/")
		assert.InDelta(t, 30.5, took.Seconds(), 0.5)
	})
}

func TestTransportReadsRetryAfter(t *testing.T) {
	skewed := refusing(429, "Sun, 06 Nov 1994 08:50:07 GMT")
	skewed.header.Set("Date", "Sun, 06 Nov 1994 08:49:37 GMT")
	for name, tc := range map[string]struct {
		up             *upstream
		maxPause, want time.Duration
	}{
		"seconds":           {refusing(429, "7"), 0, 7 * time.Second},
		"on a 503":          {refusing(503, "7"), 0, 7 * time.Second},
		"not on a redirect": {refusing(301, "7"), 0, 0},
		"date":              {refusing(429, "Sat, 01 Jan 2000 00:01:00 GMT"), 0, time.Minute}, // virtual time starts at midnight
		"the server's date": {skewed, 0, 30 * time.Second},
		"past date":         {refusing(429, "Sun, 06 Nov 1994 08:49:37 GMT"), 0, 0},
		"far date":          {refusing(429, "Fri, 31 Dec 9999 23:59:59 GMT"), 0, leasehttp.DefaultMaxPause},
		"a day":             {refusing(429, "86400"), 0, leasehttp.DefaultMaxPause},
		"overflowing":       {refusing(429, strings.Repeat("9", 30)), 0, leasehttp.DefaultMaxPause},
		"own maximum":       {refusing(429, "86400"), time.Hour, time.Hour},
		"ignored":           {refusing(429, "7"), -1, 0},
		"zero":              {refusing(429, "0"), 0, 0},
		"negative":          {refusing(429, "-7"), 0, 0},
		"junk":              {refusing(429, "soon"), 0, 0},
		"absent":            {&upstream{status: 429}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lim := limiter(t, lease.PerSecond(100))
				send(t, &leasehttp.Transport{Limiter: lim, Base: tc.up, MaxPause: tc.maxPause}, "https://api.example/")
				b, err := lim.Inspect(t.Context(), "api.example")
				require.NoError(t, err)
				assert.Equal(t, tc.want, b.PausedFor)
			})
		})
	}
}

func TestTransportPausesOnWhatRealServersSend(t *testing.T) {
	// Virtual time starts at 2000-01-01T00:00:00Z, which is 946684800 in Unix time.
	const spent = "x-ratelimit-remaining: 0\n"
	for name, tc := range map[string]struct {
		status  int
		headers string
		seconds float64
	}{
		"403 with Retry-After":       {403, "retry-after: 60\nx-ratelimit-remaining: 4000\nx-ratelimit-reset: 946684900", 60},
		"529 with Retry-After":       {529, "retry-after: 3", 3},
		"fractional seconds":         {429, "retry-after: 1.5", 1.5},
		"Retry-After sent twice":     {429, "retry-after: 7, 7", 7},
		"Retry-After as a Unix time": {429, "retry-after: 946684830", 30},
		"X-Retry-After":              {429, "x-retry-after: 9s", 9},
		"milliseconds come first":    {429, "retry-after-ms: 250\nretry-after: 1", 0.25},
		"Azure's milliseconds":       {429, "x-ms-retry-after-ms: 100", 0.1},
		"a date with an offset":      {429, "retry-after: Sat, 01 Jan 2000 01:00:20 +0100", 20},
		"a date in UTC":              {429, "retry-after: Sat, 1 Jan 2000 00:00:20 UTC", 20},
		"Retry-After beats a reset":  {429, spent + "retry-after: 2\nx-ratelimit-reset: 60", 2},
		"a reset beats junk":         {429, spent + "retry-after: soon\nx-ratelimit-reset: 60", 60},

		"403 with a spent quota":     {403, spent + "x-ratelimit-reset: 946684890", 90},
		"the quota's last request":   {200, spent + "x-ratelimit-reset: 946684890", 90},
		"by the server's clock":      {403, spent + "x-ratelimit-reset: 1700000045\ndate: Tue, 14 Nov 2023 22:13:20 GMT", 45},
		"Unix milliseconds":          {429, spent + "x-ratelimit-reset: 946684802500", 2.5},
		"Reset-After beats Reset":    {429, spent + "x-ratelimit-reset: 946684890\nx-ratelimit-reset-after: 0.85", 0.85},
		"a time without seconds":     {429, spent + "x-ratelimit-reset: 2000-01-01T00:02Z", 120},
		"a fractional count":         {200, "x-ratelimit-remaining: 0.0\nx-ratelimit-reset: 12", 12},
		"X-Rate-Limit":               {429, "x-rate-limit-remaining: 0\nx-rate-limit-reset: 946684815", 15},
		"429 with only a reset":      {429, "x-ratelimit-reset: 8", 8},
		"one of two quotas is spent": {429, "x-ratelimit-remaining-requests: 5\nx-ratelimit-reset-requests: 4m\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 1m2.5s", 62.5},
		"a vendor's prefix":          {429, "anthropic-ratelimit-requests-remaining: 0\nanthropic-ratelimit-requests-reset: 2000-01-01T00:00:40Z", 40},
		"the IETF's separate fields": {200, "ratelimit-remaining: 0;w=60\nratelimit-reset: 11", 11},
		"the IETF's dictionary":      {200, "ratelimit: limit=100, remaining=0, reset=5", 5},
		"the IETF's list":            {200, `ratelimit: "a";r=0;t=2, "b";r=0;t=6, "c";r=1;t=99`, 6},
		"a far reset":                {403, spent + "x-ratelimit-reset: 946771200", leasehttp.DefaultMaxPause.Seconds()},

		"plain 403":              {403, "x-ratelimit-remaining: 4000\nx-ratelimit-reset: 946684890", 0},
		"429 for another reason": {429, "x-ratelimit-remaining: 40\nx-ratelimit-reset-after: 90", 0},
		"200 with only a reset":  {200, "x-ratelimit-reset: 8", 0},
		"no limit":               {200, "x-ratelimit-remaining: -1\nx-ratelimit-reset: 8", 0},
		"a past reset":           {403, spent + "x-ratelimit-reset: 946684700", 0},
		"a cached response":      {200, spent + "x-ratelimit-reset: 60\nage: 5", 0},
		"a job to poll":          {202, "retry-after: 10", 0},
		"a busy resource":        {409, "retry-after: 10", 0},
		"not a number":           {429, "retry-after: NaN\nretry-after-ms: Inf", 0},
		"some other reset":       {429, "x-password-reset: 60", 0},
		"a misleading name":      {200, `ratelimit: "a\";r=0;t=9,";r=1;t=2`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				up := &upstream{status: tc.status, header: http.Header{}}
				for line := range strings.SplitSeq(tc.headers, "\n") {
					name, value, _ := strings.Cut(line, ": ")
					up.header.Add(name, value)
				}
				lim := limiter(t, lease.PerSecond(100))
				send(t, &leasehttp.Transport{Limiter: lim, Base: up}, "https://api.example/")
				b, err := lim.Inspect(t.Context(), "api.example")
				require.NoError(t, err)
				assert.InDelta(t, tc.seconds, b.PausedFor.Seconds(), 1e-5)
			})
		})
	}
}

func TestTransportSharesRetryAfterThoughTheCallerHasGone(t *testing.T) {
	lim := limiter(t, lease.PerSecond(100))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	rt := &leasehttp.Transport{Limiter: lim, Base: refusing(429, "300"), Cost: func(*http.Request) int { return 0 }}
	resp, err := rt.RoundTrip(request("https://api.example/").WithContext(gone))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())

	b, err := lim.Inspect(t.Context(), "api.example")
	require.NoError(t, err)
	assert.Positive(t, b.PausedFor)
}

func TestTransportKeepsTheResponseIfThePauseFails(t *testing.T) {
	var log bytes.Buffer
	status, _ := send(t, &leasehttp.Transport{
		Limiter: node(t, unreachable(t), "out", lease.PerSecond(1), lease.WithOutagePolicy(lease.FailOpen)),
		Base:    refusing(429, "7"),
		Logger:  slog.New(slog.NewTextHandler(&log, nil)),
	}, "https://api.example/")
	assert.Equal(t, 429, status)
	assert.Contains(t, log.String(), "Retry-After")
}

type body struct {
	io.Reader
	closed bool
}

func (b *body) Close() error { b.closed = true; return nil }

func TestTransportFailsAtOnceIfTheDeadlineIsTooNear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{status: 200}
		rt := &leasehttp.Transport{Limiter: limiter(t, lease.PerMinute(1)), Base: up}
		send(t, rt, "https://api.example/")

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		unsent := &body{}
		_, err := rt.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, "https://api.example/", unsent)) //nolint:bodyclose // there is no response
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, ctx.Err())
		assert.True(t, unsent.closed)
		assert.Equal(t, 1, up.sent)
	})
}

func TestTransportClosesIdleConnections(t *testing.T) {
	up := &upstream{}
	(&http.Client{Transport: &leasehttp.Transport{Base: up}}).CloseIdleConnections()
	assert.True(t, up.idleClosed)
}

func TestTransportObeysTheMiddleware(t *testing.T) {
	for name, tc := range map[string]struct {
		opts []leasehttp.Option
		want []int
	}{
		"RateLimit stops it before a refusal": {nil, []int{200}},
		"Retry-After stops it after one":      {[]leasehttp.Option{leasehttp.WithoutQuotaHeaders()}, []int{200, 429}},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(leasehttp.Middleware(leasehttp.ByIP(limiter(t, lease.PerHour(1))), tc.opts...)(ok))
			defer server.Close()
			client := &http.Client{Transport: &leasehttp.Transport{Limiter: limiter(t, lease.PerSecond(100))}, Timeout: time.Minute}
			get := func() (int, error) {
				resp, err := client.Get(server.URL)
				if err != nil {
					return 0, err
				}
				return resp.StatusCode, resp.Body.Close()
			}

			for _, want := range tc.want {
				status, err := get()
				require.NoError(t, err)
				require.Equal(t, want, status)
			}
			_, err := get()
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
}
