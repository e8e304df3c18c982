package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// A gate answers for one set of rules, over every protocol.
type gate struct {
	rules          *leaserules.Enforcer
	trustedProxies []netip.Prefix
	logger         *slog.Logger
	redact         func(message string) string
}

func (g *gate) handler() http.Handler {
	// nginx's auth_request takes any status but 2xx, 401 and 403 for a failure.
	check, checkForNginx := g.forwardAuth(http.StatusTooManyRequests), g.forwardAuth(http.StatusForbidden)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/decide", g.decide)
	mux.Handle("GET /metrics", g.metrics())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", g.ready)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The two busy paths skip the mux, which costs a good part of what a decision does.
		switch r.URL.Path {
		case "/check":
			check.ServeHTTP(w, r)
		case "/check/nginx":
			checkForNginx.ServeHTTP(w, r)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

// forwardAuth is the ordinary middleware, around a handler that has nothing to do. Its
// decisions have no body, because nginx and Caddy close a connection that brings one.
func (g *gate) forwardAuth(refusal int) http.Handler {
	checks := func(r *http.Request) ([]lease.Check, error) {
		request, err := leaserules.ForwardedRequest(r, g.trustedProxies...)
		if err != nil {
			return nil, err
		}
		return g.rules.Checks(&request)
	}
	respond := func(w http.ResponseWriter, _ *http.Request, rejection leasehttp.Rejection) {
		switch rejection.Status {
		case http.StatusTooManyRequests:
			w.WriteHeader(refusal)
		case http.StatusServiceUnavailable:
			w.WriteHeader(rejection.Status)
		case http.StatusBadRequest:
			http.Error(w, rejection.Err.Error(), rejection.Status)
		default:
			http.Error(w, g.explain(rejection.Err), rejection.Status)
		}
	}
	return leasehttp.Middleware(checks, leasehttp.WithResponder(respond))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

// explain words an error of a decision for the caller. The error itself may name
// internal addresses, so it goes to the log unless the limiters have logged it already.
func (g *gate) explain(err error) string {
	switch {
	case errors.Is(err, leaserules.ErrNotReady):
		return leaserules.ErrNotReady.Error()
	case errors.Is(err, lease.ErrExceedsBurst):
		return "the request costs more than the limit ever allows"
	case leasehttp.StatusOf(err) == http.StatusServiceUnavailable:
		return "the rate limiter is unavailable"
	}
	g.logger.Error("rate limit check failed", "error", err)
	return "the rate limit check failed"
}

// ready stays 200 in an outage of Redis. All gates would otherwise leave the load
// balancer together, and no rule's outage policy could apply.
func (g *gate) ready(w http.ResponseWriter, _ *http.Request) {
	if err := g.rules.Ready(); err != nil {
		http.Error(w, g.redact(err.Error()), http.StatusServiceUnavailable)
		return
	}
	status := g.rules.Status()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ready")
	if status.Version > 0 {
		fmt.Fprintln(w, "rules version:", status.Version)
	}
	if status.Problem != nil {
		fmt.Fprintln(w, "keeping the last good rules:", g.redact(status.Problem.Error()))
	}
}
