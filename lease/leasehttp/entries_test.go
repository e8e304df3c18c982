package leasehttp_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func checking(checks ...lease.Check) http.Handler {
	return leasehttp.Middleware(func(*http.Request) ([]lease.Check, error) { return checks, nil })(ok)
}

func TestEachLimitHasAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := leasetest.NewStore()
		h := checking(
			lease.Check{Limiter: node(t, store, "tokens", lease.PerMinute(200_000)), N: 199_000},
			lease.Check{Limiter: node(t, store, "shadow", lease.PerMinute(9), lease.WithShadow())},
			lease.Check{Limiter: node(t, store, "unlimited", lease.Unlimited)},
			lease.Check{Limiter: node(t, store, "requests", lease.PerMinute(60))},
		)
		assert.Equal(t, [3]string{"", `"requests";r=59;t=1, "tokens";r=1000;t=60`, `"requests";q=60;w=60, "tokens";q=200000;w=60`},
			quota(serve(h, request("/"))))
		assert.Equal(t, [3]string{"60", `"tokens";r=0;t=60, "requests";r=59;t=1`, `"tokens";q=200000;w=60, "requests";q=60;w=60`},
			quota(serve(h, request("/"))))
	})
}

func TestALimiterWithSeveralKeysHasOneEntry(t *testing.T) {
	lim := limiter(t, lease.Quota(10))
	h := checking(lease.Check{Limiter: lim, Key: "a"}, lease.Check{Limiter: lim, Key: "b", N: 6}, lease.Check{Limiter: lim, Key: "c", N: 2})
	assert.Equal(t, [3]string{"", `"api";r=4`, `"api";q=10`}, quota(serve(h, request("/"))))
	assert.Equal(t, [3]string{"", `"api";r=0`, `"api";q=10`}, quota(serve(h, request("/"))))
}

func TestTheEntriesAreBoundedAndBeginWithTheTightest(t *testing.T) {
	store, checks := leasetest.NewStore(), make([]lease.Check, 40)
	for i := range checks {
		checks[i].Limiter = node(t, store, strconv.Itoa(i), lease.Quota(100-i))
	}
	entries := strings.Split(serve(checking(checks...), request("/")).Header().Get("RateLimit"), ", ")
	assert.Len(t, entries, 16)
	assert.Equal(t, []string{`"39";r=60`, `"0";r=99`}, entries[:2])
}

func TestSetHeadersNamesTheResetOfAQuota(t *testing.T) {
	for want, d := range map[[3]string]lease.Decision{
		{"", `"plan";r=7;t=3601`, `"plan";q=10`}:     {Allowed: true, Reason: lease.WithinLimit, Remaining: 7, ResetAfter: time.Hour + 1},
		{"3600", `"plan";r=0;t=3600`, `"plan";q=10`}: {Reason: lease.OverLimit, RetryAfter: time.Hour, ResetAfter: time.Hour},
		{"", `"plan";r=7`, `"plan";q=10`}:            {Allowed: true, Reason: lease.WithinLimit, Remaining: 7, ResetAfter: lease.Never},
		{"", `"plan";r=10`, `"plan";q=10`}:           {Allowed: true, Reason: lease.WithinLimit, Remaining: 10},
	} {
		d.Name, d.Limit = "plan", lease.Quota(10)
		h := http.Header{}
		leasehttp.SetHeaders(h, d, make([]lease.Check, 1), []lease.Decision{d})
		assert.Equal(t, want, [3]string{h.Get("Retry-After"), h.Get("RateLimit"), h.Get("RateLimit-Policy")})
	}
}
