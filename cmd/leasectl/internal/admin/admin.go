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

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

// Admin works on one store. It is safe for concurrent use.
type Admin struct {
	Store *redisstore.Store
	Rules *leaserules.Repository
	Log   *Log
	// Author is who makes the changes.
	Author Author
	// Timeout bounds the wait for the store in Inspect and Change.
	Timeout time.Duration
	// Audit gets a line for each change to a key, and for each fault that does not stop a change.
	Audit *slog.Logger
	// Skipped, unless it is nil, hears of each key that a survey could not read as a bucket.
	Skipped func(id ID, cause error)
}

// New returns an Admin of the fleet whose Redis keys start with prefix. The caller sets Timeout and Audit.
func New(client redis.UniversalClient, prefix string, author Author) *Admin {
	return &Admin{
		Store: redisstore.New(client, redisstore.WithPrefix(prefix)), Rules: leaserules.NewRepository(client, prefix),
		Log: &Log{client: client, key: prefix + ":changes"}, Author: author,
	}
}

// ID is a key of one limiter.
type ID struct{ Limiter, Key string }

// Compare orders by limiter, and then by key.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Limiter, other.Limiter), cmp.Compare(id.Key, other.Key))
}

// Entry is a bucket and whose it is.
type Entry struct {
	ID
	lease.Bucket
}

// Inspect reads one bucket.
func (a *Admin) Inspect(ctx context.Context, id ID) (Entry, error) {
	return a.Change(ctx, id, func(*lease.Limiter, context.Context, string) error { return nil }, "")
}

// Change does a change, and returns the bucket afterwards. It goes through a Limiter so that
// the change is validated and audited as a service's own would be. The note is for the log of changes.
func (a *Admin) Change(ctx context.Context, id ID, change Change, note string) (Entry, error) {
	store := &watchedStore{Store: a.Store}
	// This limiter decides nothing, so its own limit never reaches Redis.
	lim, err := lease.New(store, id.Limiter, lease.Blocked, lease.WithStoreTimeout(a.Timeout), lease.WithLogger(a.Audit))
	if err != nil {
		return Entry{}, err
	}
	defer lim.Close()
	if err := change(lim, ctx, id.Key); err != nil {
		return Entry{}, err
	}
	if store.applied != nil {
		a.Record(ctx, recordOf(id, *store.applied, note))
	}
	b, err := lim.Inspect(ctx, id.Key)
	return Entry{id, b}, err
}

// watchedStore notes the change that a limiter makes.
type watchedStore struct {
	*redisstore.Store
	applied *lease.Change
}

func (s *watchedStore) Apply(ctx context.Context, name, key string, change lease.Change) error {
	s.applied = &change
	return s.Store.Apply(ctx, name, key, change)
}

// Peek returns what a call for a stored bucket would be told now, with the tokens in all its leases counted in.
func (a *Admin) Peek(ctx context.Context, e Entry) (lease.Decision, error) {
	lim, err := lease.New(a.Store, e.Limiter, e.Limit, lease.WithStoreTimeout(a.Timeout), lease.WithLogger(a.Audit))
	if err != nil {
		return lease.Decision{}, err
	}
	defer lim.Close()
	return lim.Peek(ctx, e.Key)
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
