package leasehttp_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// A sink is the cheapest ResponseWriter, so that only the middleware is measured.
type sink struct{ header http.Header }

func (s sink) Header() http.Header       { return s.header }
func (sink) Write(b []byte) (int, error) { return len(b), nil }
func (sink) WriteHeader(int)             {}

func TestHotRequestAllocatesLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, w, r := byClient(limiter(t, lease.PerSecond(1_000_000))), sink{http.Header{}}, from("a")
		hit := func() {
			clear(w.header)
			h.ServeHTTP(w, r)
		}
		for range 2000 {
			hit()
			time.Sleep(100 * time.Microsecond)
		}
		assert.LessOrEqual(t, testing.AllocsPerRun(100, hit), 3.0, "the checks, the headers' text, and their slice")
	})
}

// BenchmarkMiddleware times a hot request. What the middleware adds is each row
// less "bare". Every request has a new header map, as in a server.
func BenchmarkMiddleware(b *testing.B) {
	run := func(name string, handler func(*lease.Limiter) http.Handler) {
		b.Run(name, func(b *testing.B) {
			h, r := handler(limiter(b, lease.PerSecond(1_000_000_000))), peer("10.0.0.1:4711", "192.0.2.1")
			r.Header.Set("X-Client-ID", "a")
			r.Header.Set("X-API-Key", strings.Repeat("k", 48))
			r.Header.Set("Authorization", strings.Repeat("k", 800))
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(sink{http.Header{}}, r)
			}
		})
	}
	run("bare", func(*lease.Limiter) http.Handler { return ok })
	run("ByHeader", func(lim *lease.Limiter) http.Handler { return byClient(lim) })
	run("APIKey", func(lim *lease.Limiter) http.Handler {
		return leasehttp.Middleware(leasehttp.ByHeader(lim, "X-API-Key"))(ok)
	})
	run("LongToken", func(lim *lease.Limiter) http.Handler {
		return leasehttp.Middleware(leasehttp.ByHeader(lim, "Authorization"))(ok)
	})
	run("ByIP", func(lim *lease.Limiter) http.Handler {
		return leasehttp.Middleware(leasehttp.ByIP(lim, proxies...))(ok)
	})
	run("WithoutQuotaHeaders", func(lim *lease.Limiter) http.Handler {
		return byClient(lim, leasehttp.WithoutQuotaHeaders())
	})
}
