package recipes

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// LoginGuard passes a request to welcome if its password is right. Five wrong ones lock the account for 15 minutes.
func LoginGuard(store lease.Store, verify func(user, password string) bool, welcome http.Handler, serve func(http.Handler) error) error {
	const lockout = 15 * time.Minute
	guesses, err := lease.New(store, "guesses", lease.Per(5, lockout))
	if err != nil {
		return err
	}
	defer guesses.Close()

	return serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		user = strings.ToLower(user)              // an account must have one key, and a key one account
		key := lease.HashCredential(user)         // people type passwords here too
		ctx := context.WithoutCancel(r.Context()) // hanging up must not avoid the lockout
		d, err := guesses.Allow(ctx, key)         // pay first, so that parallel guesses count
		switch {
		case err != nil:
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		case !d.Allowed:
			leasehttp.SetHeaders(w.Header(), d, nil, nil) // only Retry-After
			http.Error(w, "too many wrong passwords", http.StatusTooManyRequests)
		case verify(user, password):
			err = guesses.Reset(ctx, key)
			welcome.ServeHTTP(w, r)
		default:
			if d.Remaining == 0 {
				err = guesses.Pause(ctx, key, lockout)
			}
			http.Error(w, "wrong user or password", http.StatusUnauthorized)
		}
		if err != nil {
			slog.Error("the login guard failed", "error", err)
		}
	}))
}
