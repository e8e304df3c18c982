package speed

import (
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// The handler behind the middleware does nothing, so a figure is what the middleware adds.
func middlewareRaces() []race {
	byHeader := func(lim *lease.Limiter) leasehttp.Checks { return leasehttp.ByHeader(lim, clientHeader) }
	byIP := func(lim *lease.Limiter) leasehttp.Checks { return leasehttp.ByIP(lim) }
	bare := []peer{{name: "x/time/rate, no headers", side: xTimeMiddleware}}
	return []race{
		{name: "leasehttp by header, hot", workload: hot, ours: middleware(byHeader), peers: bare, target: atMost(1000)},
		{name: "leasehttp by header, hot, no quota headers", workload: hot, ours: middleware(byHeader, leasehttp.WithoutQuotaHeaders()), peers: bare, target: atMost(1000)},
		{name: "leasehttp by IP, hot", workload: hot, ours: middleware(byIP), target: atMost(1000)},
	}
}

const clientHeader = "X-Client-Id"

func middleware(checks func(*lease.Limiter) leasehttp.Checks, opts ...leasehttp.Option) setup {
	return func(r *rig) Side {
		return serve(r, leasehttp.Middleware(checks(r.limiter()), opts...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}
}

func xTimeMiddleware(r *rig) Side {
	buckets := &testbed.LocalBuckets{Limit: r.limit}
	return serve(r, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !buckets.Get(req.Header.Get(clientHeader)).Allow() {
			http.Error(w, "too many requests", http.StatusTooManyRequests)
		}
	}))
}

// serve reuses one request and response for each caller, because making them is
// the cost of the server and not of the middleware.
func serve(r *rig, handler http.Handler) Side {
	type exchange struct {
		request  *http.Request
		client   []string
		response response
	}
	exchanges := make([]exchange, r.callers)
	for i := range exchanges {
		e := &exchanges[i]
		e.request, e.client, e.response.header = httptest.NewRequestWithContext(r.ctx, http.MethodGet, "/", nil), []string{""}, http.Header{}
		e.request.Header[clientHeader] = e.client
	}
	return func(caller int, keys []string, tally *Tally) {
		e := &exchanges[caller]
		for _, key := range keys {
			e.client[0], e.response.status = key, http.StatusOK
			clear(e.response.header)
			handler.ServeHTTP(&e.response, e.request)
			tally.Count(e.response.result())
		}
	}
}

type response struct {
	header http.Header
	status int
}

func (w *response) Header() http.Header         { return w.header }
func (w *response) WriteHeader(status int)      { w.status = status }
func (w *response) Write(p []byte) (int, error) { return len(p), nil }

func (w *response) result() (admitted bool, err error) {
	if w.status != http.StatusOK && w.status != http.StatusTooManyRequests {
		err = errors.New(http.StatusText(w.status))
	}
	return w.status == http.StatusOK, err
}
