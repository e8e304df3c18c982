// Package admin surveys, ranks and changes the buckets that a fleet keeps in Redis. It reads
// no arguments and prints nothing, so that any front end can use it.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// Admin works on one store. It is safe for concurrent use.
type Admin struct {
	Store *redisstore.Store
	// Timeout bounds the wait for the store in Inspect and Change.
	Timeout time.Duration
	// Audit gets a line for each change.
	Audit *slog.Logger
	// Skipped, unless it is nil, hears of each key that a survey could not read as a bucket.
	Skipped func(id ID, cause error)
}

// ID is a key of one limiter.
type ID struct{ Limiter, Key string }

func (id ID) compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Limiter, other.Limiter), cmp.Compare(id.Key, other.Key))
}

// Entry is a bucket and whose it is.
type Entry struct {
	ID
	lease.Bucket
}

// A Change is done to one key. It has the shape of a Limiter's method, such as (*lease.Limiter).Reset.
type Change func(lim *lease.Limiter, ctx context.Context, key string) error

// Inspect reads one bucket.
func (a *Admin) Inspect(ctx context.Context, id ID) (Entry, error) {
	return a.Change(ctx, id, func(*lease.Limiter, context.Context, string) error { return nil })
}

// Change does a change, and returns the bucket afterwards. It goes through a Limiter so that
// the change is validated and audited as a service's own would be.
func (a *Admin) Change(ctx context.Context, id ID, change Change) (Entry, error) {
	// This limiter decides nothing, so its own limit never reaches Redis.
	lim, err := lease.New(a.Store, id.Limiter, lease.Blocked, lease.WithStoreTimeout(a.Timeout), lease.WithLogger(a.Audit))
	if err != nil {
		return Entry{}, err
	}
	defer lim.Close()
	if err := change(lim, ctx, id.Key); err != nil {
		return Entry{}, err
	}
	b, err := lim.Inspect(ctx, id.Key)
	return Entry{id, b}, err
}

// ErrScan wraps the error of a scan for a limiter.
var ErrScan = errors.New("looking for the limiter")

// KnowsLimiter says that Redis holds some bucket of id's limiter. Redis has no register of
// limiters, so a misspelt name looks the same as that of an idle limiter.
func (a *Admin) KnowsLimiter(ctx context.Context, id ID) (bool, error) {
	// The bucket itself is often there, which saves the scan.
	if b, err := a.Store.Inspect(ctx, id.Limiter, id.Key); err != nil || b.Stored {
		return b.Stored, err
	}
	found := errors.New("found")
	err := a.Store.Scan(ctx, func(name, _ string) error {
		if name == id.Limiter {
			return found
		}
		return nil
	})
	if err != nil && !errors.Is(err, found) {
		return false, fmt.Errorf("%w: %w", ErrScan, err)
	}
	return err != nil, nil
}
