package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/tokenlease/tokenlease/redisstore"
)

// Keys visits each bucket's ID once, although SCAN may return a key twice.
func (a *Admin) Keys(ctx context.Context, visit func(ID)) error {
	seen := map[ID]bool{}
	return a.Store.Scan(ctx, func(name, key string) error {
		if id := (ID{name, key}); !seen[id] {
			seen[id] = true
			visit(id)
		}
		return ctx.Err()
	})
}

// Limiters counts the keys of each limiter that has any.
func (a *Admin) Limiters(ctx context.Context) (map[string]int, error) {
	keys := map[string]int{}
	return keys, a.Keys(ctx, func(id ID) { keys[id.Limiter]++ })
}

// Top returns the n buckets that most need an operator's eye, in the order of a Ranking. An
// empty name stands for all limiters.
func (a *Admin) Top(ctx context.Context, limiter string, n int) ([]Entry, error) {
	top := Ranking{Size: n}
	err := a.Survey(ctx, limiter, top.Add)
	return top.Entries(), err
}

// Changed says that the bucket has an override, a pause or granted tokens.
func (e *Entry) Changed() bool { return e.Overridden || e.PausedFor > 0 || e.Granted > 0 }

// Overrides returns the buckets with an override, a pause or granted tokens, by limiter and
// key. An empty name stands for all limiters.
func (a *Admin) Overrides(ctx context.Context, limiter string) ([]Entry, error) {
	changed := map[ID]Entry{}
	err := a.Survey(ctx, limiter, func(e Entry) {
		if e.Changed() {
			changed[e.ID] = e
		}
	})
	return slices.SortedFunc(maps.Values(changed), func(x, y Entry) int { return x.Compare(y.ID) }), err
}

// Survey visits each bucket at least once, and one at a time.
func (a *Admin) Survey(ctx context.Context, limiter string, visit func(Entry)) error {
	return a.Store.InspectAll(ctx, limiter, func(found redisstore.Found) error {
		id := ID{found.Name, found.Key}
		if found.Err == nil {
			visit(Entry{id, found.Bucket})
		} else if a.Skipped != nil {
			a.Skipped(id, found.Err)
		}
		return nil
	})
}
