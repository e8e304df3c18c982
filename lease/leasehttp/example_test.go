package leasehttp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// newLimiter keeps its buckets in the process. A service passes redisstore.New(rdb).
func newLimiter(name string, limit lease.Limit) *lease.Limiter {
	lim, err := lease.New(leasetest.NewStore(), name, limit)
	if err != nil {
		log.Fatal(err)
	}
	return lim
}

func ExampleMiddleware() {
	lim := newLimiter("api", lease.PerMinute(30).WithBurst(1))
	defer lim.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})

	limited := leasehttp.Middleware(leasehttp.ByHeader(lim, "X-Client-ID"))
	handler := limited(mux)

	for range 2 {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("X-Client-ID", "alice")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "api";q=1;w=2
	// 429 "api";q=1;w=2
}

// A credential's bucket is named by its hash.
func ExampleByHeader() {
	lim := newLimiter("api", lease.PerSecond(10))
	defer lim.Close()
	ctx, partnerToken := context.Background(), "example-token"

	partner := lease.HashCredential("Bearer " + partnerToken)
	err := lim.Override(ctx, partner, lease.PerSecond(1000), 0)
	if err != nil {
		log.Fatal(err)
	}

	r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+partnerToken)
	leasehttp.Middleware(leasehttp.ByHeader(lim, "Authorization"))(http.NewServeMux()).ServeHTTP(w, r)
	fmt.Println(w.Header().Get("RateLimit-Policy"))
	// Output: "api";q=1000;w=1
}

func ExampleAll() {
	perIP, perRoute := newLimiter("ip", lease.PerSecond(10)), newLimiter("route", lease.PerSecond(5000))
	defer perIP.Close()
	defer perRoute.Close()
	mux := http.NewServeMux()

	proxies := netip.MustParsePrefix("10.0.0.0/8")
	checks := leasehttp.All(leasehttp.ByIP(perIP, proxies), leasehttp.ByRoute(perRoute, mux))
	checks = leasehttp.Cost(checks, func(r *http.Request) int {
		if r.Method == http.MethodPost {
			return 5
		}
		return 1
	})

	w := httptest.NewRecorder()
	leasehttp.Middleware(checks)(mux).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	fmt.Println(w.Header().Get("RateLimit"))
	// Output: "ip";r=5;t=1, "route";r=4995;t=1
}

func ExampleWithResponder() {
	lim := newLimiter("api", lease.PerSecond(10))
	defer lim.Close()
	checks := leasehttp.ByHeader(lim, "X-Client-ID")

	asJSON := func(w http.ResponseWriter, _ *http.Request, rej leasehttp.Rejection) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(rej.Status)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": http.StatusText(rej.Status)})
	}
	limited := leasehttp.Middleware(checks, leasehttp.WithResponder(asJSON))

	w := httptest.NewRecorder()
	limited(http.NewServeMux()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Print(w.Body)
	// Output: {"error":"Bad Request"}
}

func ExampleTransport() {
	lim := newLimiter("partner", lease.PerSecond(50))
	defer lim.Close()
	partner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer partner.Close()

	client := &http.Client{Transport: &leasehttp.Transport{Limiter: lim}, Timeout: 30 * time.Second}

	resp, err := client.Get(partner.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}
