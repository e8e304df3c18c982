package admin

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// A Change is done to one key. It has the shape of a Limiter's method, such as (*lease.Limiter).Reset.
type Change func(lim *lease.Limiter, ctx context.Context, key string) error

// Override gives a key its own limit. With a ttl of 0 it lasts until it is cleared.
func Override(limit lease.Limit, ttl time.Duration) Change {
	return func(lim *lease.Limiter, ctx context.Context, key string) error {
		return lim.Override(ctx, key, limit, ttl)
	}
}

// ParseDuration reads how long a change lasts.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a positive duration such as 30s or 1h", text)
	}
	return d, nil
}

// ParsePause reads a duration, and returns the change that pauses a key for so long.
func ParsePause(text string) (Change, error) {
	d, err := ParseDuration(text)
	if err != nil {
		return nil, err
	}
	return func(lim *lease.Limiter, ctx context.Context, key string) error { return lim.Pause(ctx, key, d) }, nil
}

// ParseGrant reads a number of tokens, and returns the change that grants them.
func ParseGrant(text string) (Change, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return nil, fmt.Errorf("%q is not a positive whole number of tokens, such as 5000", text)
	}
	return func(lim *lease.Limiter, ctx context.Context, key string) error { return lim.Grant(ctx, key, n) }, nil
}
