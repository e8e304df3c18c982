// Package leasehttp puts limiters on both ends of net/http: [Middleware]
// refuses incoming requests that are over a limit, and [Transport] paces
// outgoing ones.
package leasehttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/tokenlease/tokenlease/lease"
)

// A Rejection says why a request does not reach the handler.
type Rejection struct {
	// Status is 429 over a limit, 400 for a request that cannot be checked,
	// 503 when the limiter cannot decide, and 500 for a fault of the server.
	Status int
	// Decision is the refusing limiter's, if one was asked.
	Decision lease.Decision
	// Err is the cause, or nil for a plain refusal. It may name internal
	// addresses, so it is meant for logs and not for the client.
	Err error
}

// A Responder writes the response to a rejected request. Retry-After and the
// quota headers are already set.
type Responder func(http.ResponseWriter, *http.Request, Rejection)

// An Option configures [Middleware].
type Option func(*middleware)

// WithResponder replaces [Respond].
func WithResponder(respond Responder) Option {
	return func(m *middleware) { m.respond = respond }
}

// WithoutQuotaHeaders leaves out RateLimit and RateLimit-Policy, for a limit
// that clients should not see. Retry-After stays.
func WithoutQuotaHeaders() Option {
	return func(m *middleware) { m.hideQuota = true }
}

type middleware struct {
	checks    Checks
	respond   Responder
	hideQuota bool
}

// Middleware passes a request on if all of its checks admit it, and otherwise
// answers as [Rejection] describes. A refusal charges none of the checks.
//
// Responses report each limit in the RateLimit and RateLimit-Policy fields of
// draft-ietf-httpapi-ratelimit-headers-11, beginning with the one that refused
// or has the least remaining.
func Middleware(checks Checks, opts ...Option) func(http.Handler) http.Handler {
	m := &middleware{checks: checks, respond: Respond}
	for _, opt := range opts {
		opt(m)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if m.admit(w, r) {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// admit reports whether r may go on. If not, it has answered r.
func (m *middleware) admit(w http.ResponseWriter, r *http.Request) bool {
	checks, err := m.checks(r)
	if err != nil {
		m.respond(w, r, Rejection{Status: statusOf(err, http.StatusBadRequest), Err: err})
		return false
	}
	if len(checks) == 0 {
		return true
	}
	var few [8]lease.Decision // so that the usual request keeps them on the stack
	results := slices.Grow(few[:0], len(checks))[:len(checks)]
	d, err := lease.AllowAllInto(r.Context(), results, checks...)
	if err != nil {
		m.respond(w, r, Rejection{Status: StatusOf(err), Decision: d, Err: err})
		return false
	}
	if !m.hideQuota {
		addQuotas(w.Header(), d.Name, checks, results)
	}
	if !d.Allowed {
		setRetryAfter(w.Header(), d.RetryAfter)
		m.respond(w, r, Rejection{Status: http.StatusTooManyRequests, Decision: d})
	}
	return d.Allowed
}

// StatusOf returns the status with which [Middleware] answers an error of [lease.AllowAll].
func StatusOf(err error) int { return statusOf(err, http.StatusInternalServerError) }

func statusOf(err error, otherwise int) int {
	switch {
	case errors.Is(err, lease.ErrUnavailable), errors.Is(err, lease.ErrClosed),
		errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	case errors.Is(err, lease.ErrInvalidKey):
		return http.StatusBadRequest
	case errors.Is(err, lease.ErrExceedsBurst):
		return http.StatusTooManyRequests
	case errors.Is(err, errSetup):
		return http.StatusInternalServerError
	}
	return otherwise
}

// Respond is the default [Responder]. It writes one line of plain text, and
// logs the cause of a 500 to [slog.Default].
func Respond(w http.ResponseWriter, r *http.Request, rej Rejection) {
	text := http.StatusText(rej.Status)
	var mistake clientError
	switch {
	case errors.As(rej.Err, &mistake):
		text += ": " + string(mistake)
	case errors.Is(rej.Err, lease.ErrInvalidKey):
		text += ": the rate limit key is too long"
	case errors.Is(rej.Err, lease.ErrExceedsBurst):
		text += ": the request costs more than the limit ever allows"
	case rej.Status == http.StatusInternalServerError:
		slog.ErrorContext(r.Context(), "rate limit check failed", "error", rej.Err)
	}
	http.Error(w, text, rej.Status)
}
