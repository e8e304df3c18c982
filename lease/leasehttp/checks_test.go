package leasehttp_test

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
	"github.com/tokenlease/tokenlease/redisstore"
)

func peer(remoteAddr string, forwardedFor ...string) *http.Request {
	r := request("/")
	r.RemoteAddr = remoteAddr
	r.Header["X-Forwarded-For"] = forwardedFor
	return r
}

var proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10")}

func TestByIPGroupsAddresses(t *testing.T) {
	h := leasehttp.Middleware(leasehttp.ByIP(limiter(t, lease.PerHour(1))))(ok)
	got := statuses(h, peer("[::ffff:192.0.2.1]:1"), peer("[::ffff:192.0.2.2]:2"), peer("192.0.2.1:3"),
		peer("[2001:db8::1]:4"), peer("[2001:db8::2]:5"), peer("[2001:db8:0:1::1]:6"))
	assert.Equal(t, []int{200, 200, 429, 200, 429, 200}, got)
}

func TestByIPBelievesOnlyTrustedProxies(t *testing.T) {
	requests := []*http.Request{
		peer("10.0.0.1:1", "192.0.2.1"), peer("10.0.0.1:1", "192.0.2.2"), peer("10.0.0.1:1", "192.0.2.3, 192.0.2.1"),
	}
	direct := leasehttp.Middleware(leasehttp.ByIP(limiter(t, lease.PerHour(1))))(ok)
	assert.Equal(t, []int{200, 429, 429}, statuses(direct, requests...))
	proxied := leasehttp.Middleware(leasehttp.ByIP(limiter(t, lease.PerHour(1)), proxies...))(ok)
	assert.Equal(t, []int{200, 200, 429}, statuses(proxied, requests...))
}

func TestClientIP(t *testing.T) {
	otherHeaders := request("/", "X-Real-IP", "192.0.2.9", "Forwarded", "for=192.0.2.9")
	otherHeaders.RemoteAddr = "10.0.0.1:1"
	for name, tc := range map[string]struct {
		r    *http.Request
		want string
	}{
		"untrusted peer":     {peer("192.0.2.1:1", "192.0.2.9"), "192.0.2.1"},
		"no port":            {peer("2001:db8::1"), "2001:db8::/64"},
		"no header":          {peer("10.0.0.1:1"), "10.0.0.1"},
		"other headers":      {otherHeaders, "10.0.0.1"},
		"chain of proxies":   {peer("10.0.0.1:1", "192.0.2.9, 192.0.2.1,10.0.0.3 ,\t10.0.0.2"), "192.0.2.1"},
		"several lines":      {peer("10.0.0.1:1", "192.0.2.9", "192.0.2.1", "10.0.0.2"), "192.0.2.1"},
		"only proxies":       {peer("10.0.0.1:1", "10.0.0.3, 10.0.0.2"), "10.0.0.3"},
		"mapped proxy":       {peer("[::ffff:10.0.0.1]:1", "::ffff:192.0.2.1"), "192.0.2.1"},
		"proxy with a zone":  {peer("[fe80::1%eth0]:1", "192.0.2.1"), "192.0.2.1"},
		"entry with a port":  {peer("10.0.0.1:1", "192.0.2.1:4711"), "192.0.2.1"},
		"entry in brackets":  {peer("10.0.0.1:1", "[2001:db8:1:2:3::4]:4711"), "2001:db8:1:2::/64"},
		"unreadable entry":   {peer("10.0.0.1:1", "192.0.2.9, unknown, 10.0.0.2"), "10.0.0.2"},
		"junk from a client": {peer("10.0.0.1:1", `",,[, 192.0.2.1`), "192.0.2.1"},
		"Unix socket":        {peer("@", "192.0.2.1"), ""},
	} {
		assert.Equal(t, tc.want, leasehttp.ClientIP(tc.r, proxies...), name)
	}
}

func TestClientIPReadsAPortWithoutBrackets(t *testing.T) {
	for entry, want := range map[string]string{
		"2001:db8:1:2:3:4:5:6:443": "2001:db8:1:2::/64",
		"2001:db8:1::3:4:5:6:4711": "2001:db8:1::/64",
		"2001:db8:1:2::6:54321":    "2001:db8:1:2::/64",
		"2001:db8:1:2::6:443":      "2001:db8:1:2::/64",
		"2001:db8:1:2:::54321":     "2001:db8:1:2::/64",
		"::ffff:192.0.2.1:4711":    "192.0.2.1",
		"192.0.2.1, fe80::2:54321": "192.0.2.1",
		"2001:db8:1:2::6:65536":    "10.0.0.1",
		"2001:db8:1:2::6:port":     "10.0.0.1",
	} {
		assert.Equal(t, want, leasehttp.ClientIP(peer("10.0.0.1:1", entry), proxies...), entry)
	}
}

func TestClientIPFindsTheIPv4ClientInAnIPv6Address(t *testing.T) {
	for addr, want := range map[string]string{
		"::ffff:192.0.2.45":                    "192.0.2.45",
		"::ffff:0:192.0.2.45":                  "192.0.2.45",
		"::192.0.2.45":                         "192.0.2.45",
		"64:ff9b::192.0.2.45":                  "192.0.2.45",
		"64:ff9b:1::192.0.2.45":                "192.0.2.45",
		"2002:c000:22d:7::1":                   "192.0.2.45",
		"2001:0:4136:e378:8000:63bf:3fff:fdd2": "192.0.2.45",
		"64:ff9b:1:c000:2:2d00::":              "64:ff9b:1:c000:2:2d00::",
		"2001:db8::5efe:192.0.2.45":            "2001:db8::/64",
		"::1":                                  "::/64",
	} {
		assert.Equal(t, want, leasehttp.ClientIP(peer("["+addr+"]:1")), addr)
		assert.Equal(t, want, leasehttp.ClientIP(peer("10.0.0.1:1", addr), proxies...), addr)
	}
}

func TestAnEmbeddedAddressMakesNoProxy(t *testing.T) {
	assert.Equal(t, "10.0.0.1", leasehttp.ClientIP(peer("[2002:a00:1::1]:1", "192.0.2.9"), proxies...))
}

func TestProxiesMayBeListedInMappedForm(t *testing.T) {
	r := peer("10.0.0.1:1", "192.0.2.9")
	assert.Equal(t, "192.0.2.9", leasehttp.ClientIP(r, netip.MustParsePrefix("::ffff:10.0.0.0/104")))
	assert.Equal(t, "10.0.0.1", leasehttp.ClientIP(r, netip.MustParsePrefix("::/0")))
}

func TestCredentialsNeverReachRedis(t *testing.T) {
	rdb := redistest.Mini(t).Client(t)
	lim := node(t, redisstore.New(rdb), "api", lease.Limit{Burst: 1})
	h := leasehttp.Middleware(leasehttp.ByHeader(lim, "authorization"))(ok)
	with := func(credential string) *http.Request { return request("/", "Authorization", credential) }
	long := "Bearer " + strings.Repeat("x", 4*lease.MaxKeyLength)

	got := statuses(h, with("Bearer a"), with("Bearer a"), with(long+"1"), with(long+"2"), with(long+"1"), with(""))
	assert.Equal(t, []int{200, 429, 200, 200, 429, 400}, got)
	assert.ElementsMatch(t, []string{
		"tl:api:" + lease.HashCredential("Bearer a"), "tl:api:" + lease.HashCredential(long+"1"), "tl:api:" + lease.HashCredential(long+"2"),
	}, rdb.Keys(t.Context(), "*").Val())
}

func TestByHeaderFindsWhatNetHTTPMoves(t *testing.T) {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\nHost: Shop.test.:443\r\n" +
		"Transfer-Encoding: chunked\r\nTrailer: x-b, x-a\r\nCookie: lang=en\r\nCookie: id=7\r\n\r\n")))
	require.NoError(t, err)
	for name, want := range map[string]string{
		"host": "shop.test", ":authority": "shop.test", "Transfer-Encoding": "chunked", "trailer": "X-A, X-B",
		"Cookie": lease.HashCredential("lang=en; id=7"),
	} {
		checks, err := leasehttp.ByHeader(nil, name)(r)
		require.NoError(t, err, name)
		assert.Equal(t, []lease.Check{{Key: want}}, checks, name)
	}
}

func TestByHeaderGivesEachHostOfAServerABucket(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(leasehttp.Middleware(leasehttp.ByHeader(limiter(t, lease.Limit{Burst: 1}), "Host"))(ok))
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)

		var got []int
		for _, host := range []string{"a.test", "b.test", "A.test:443"} {
			r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
			require.NoError(t, err)
			r.Host = host
			resp, err := server.Client().Do(r)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			require.Equal(t, http2, resp.ProtoMajor == 2)
			got = append(got, resp.StatusCode)
		}
		assert.Equal(t, []int{200, 200, 429}, got)
	}
}

func TestByRoute(t *testing.T) {
	routes := func(h http.Handler) *http.ServeMux {
		mux := http.NewServeMux()
		mux.Handle("GET /users/{id}", h)
		mux.Handle("GET /orders", h)
		return mux
	}
	requests := func() []*http.Request {
		return []*http.Request{request("/users/1"), request("/users/2"), request("/orders"), request("/x"), request("/y")}
	}

	mux := routes(ok)
	around := leasehttp.Middleware(leasehttp.ByRoute(limiter(t, lease.PerHour(1)), mux))(mux)
	assert.Equal(t, []int{200, 429, 200, 404, 429}, statuses(around, requests()...))

	behind := routes(leasehttp.Middleware(leasehttp.ByRoute(limiter(t, lease.PerHour(1)), nil))(ok))
	assert.Equal(t, []int{200, 429, 200, 404, 404}, statuses(behind, requests()...))
}

func TestMisplacedChecksAreTheServersFault(t *testing.T) {
	lim := limiter(t, lease.PerHour(1))
	assert.Equal(t, 500, serve(leasehttp.Middleware(leasehttp.ByRoute(lim, nil))(ok), request("/")).Code)
	assert.Equal(t, 500, serve(leasehttp.Middleware(leasehttp.ByIP(lim))(ok), peer("@")).Code)
}

func TestByKey(t *testing.T) {
	user := func(r *http.Request) string { return r.URL.Query().Get("user") }
	h := leasehttp.Middleware(leasehttp.ByKey(limiter(t, lease.PerHour(1)), user))(ok)
	got := statuses(h, request("/?user=a"), request("/?user=b"), request("/?user=a"), request("/"))
	assert.Equal(t, []int{200, 200, 429, 400}, got)
}

func TestAllChargesNoneOnARefusal(t *testing.T) {
	store := leasetest.NewStore()
	h := leasehttp.Middleware(leasehttp.All(
		leasehttp.ByIP(node(t, store, "ip", lease.Limit{Burst: 2})),
		leasehttp.ByHeader(node(t, store, "client", lease.Limit{Burst: 1}), "X-Client-ID"),
	))(ok)

	assert.Equal(t, `"client";r=0, "ip";r=1`, quota(serve(h, from("a")))[1], "the least remaining")
	assert.Equal(t, []int{429, 429, 400, 200}, statuses(h, from("a"), from("a"), request("/"), from("b")))
	w := serve(h, from("c"))
	assert.Equal(t, 429, w.Code)
	assert.Equal(t, `"ip";r=0, "client";r=1`, quota(w)[1], "the limit that refused")
}

func TestCost(t *testing.T) {
	shared := []lease.Check{{Limiter: limiter(t, lease.PerHour(10)), Key: "k"}}
	h := leasehttp.Middleware(leasehttp.Cost(
		func(*http.Request) ([]lease.Check, error) { return shared, nil },
		func(r *http.Request) int { n, _ := strconv.Atoi(r.URL.Path[1:]); return n },
	))(ok)

	got := statuses(h, request("/-1"), request("/11"), request("/7"), request("/4"), request("/3"), request("/1"), request("/0"))
	assert.Equal(t, []int{400, 429, 200, 429, 200, 429, 200}, got)
	assert.Empty(t, quota(serve(h, request("/11")))[0], "no wait helps a cost above the burst")
	assert.Zero(t, shared[0].N)
}
