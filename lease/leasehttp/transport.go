package leasehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/tokenlease/tokenlease/internal/headerkey"
	"github.com/tokenlease/tokenlease/lease"
)

// DefaultMaxPause outlasts the usual per-minute quota, yet one wrong
// Retry-After cannot stop a fleet for the day.
const DefaultMaxPause = 5 * time.Minute

// Transport is an [http.RoundTripper] that holds a whole fleet to another
// service's limit. Each request waits for its tokens, or fails at once if they
// cannot come before its deadline.
//
// A response that says when to come back pauses the key on every node: a refusal
// with Retry-After, or any response with headers such as X-RateLimit-Remaining
// and X-RateLimit-Reset that show a spent quota. The caller still gets that
// response: Transport never sends a request twice.
type Transport struct {
	// Limiter paces the requests. It is required.
	Limiter *lease.Limiter
	// Base sends them. Nil means [http.DefaultTransport].
	Base http.RoundTripper
	// Key names a request's bucket. Nil means the URL's host in lower case, without
	// a final dot or port 80 or 443.
	Key func(*http.Request) string
	// Cost is the number of tokens that a request takes. Nil means 1, and a
	// request that costs 0 does not wait.
	Cost func(*http.Request) int
	// MaxPause bounds the pause that a server can ask for. Zero means
	// [DefaultMaxPause], and a negative value turns pauses off.
	MaxPause time.Duration
	// Logger hears of pauses that could not be stored. Nil means [slog.Default].
	Logger *slog.Logger
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	key := t.key(r)
	if err := t.wait(r, key); err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // a RoundTripper must, even when it sends nothing
		}
		return nil, err
	}
	resp, err := t.base().RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if pause := min(requestedPause(resp), cmp.Or(t.MaxPause, DefaultMaxPause)); pause > 0 {
		// The fleet should hear of it even if this caller has given up.
		ctx := context.WithoutCancel(r.Context())
		if err := t.Limiter.Pause(ctx, key, pause); err != nil {
			cmp.Or(t.Logger, slog.Default()).WarnContext(ctx, "could not share a server's Retry-After",
				"limiter", t.Limiter.Name(), "error", err)
		}
	}
	return resp, nil
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func (t *Transport) key(r *http.Request) string {
	if t.Key == nil {
		return headerkey.Host(r.URL.Host)
	}
	return t.Key(r)
}

func (t *Transport) wait(r *http.Request, key string) error {
	if t.Limiter == nil {
		return errors.New("leasehttp: Transport has no Limiter")
	}
	n := 1
	if t.Cost != nil {
		n = t.Cost(r)
	}
	if n == 0 {
		return nil
	}
	if err := t.Limiter.WaitN(r.Context(), key, n); err != nil {
		return fmt.Errorf("waiting for the rate limit: %w", err)
	}
	return nil
}
