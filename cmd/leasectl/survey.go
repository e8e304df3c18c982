package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// parallelCalls is how many buckets a scan works on at once: enough to hide the
// network's delay, and too few to hold up the fleet's own calls.
const parallelCalls = 16

// scan visits each bucket once, although SCAN may return a key twice.
func scan(ctx context.Context, store *redisstore.Store, visit func(bucketID)) error {
	seen := map[bucketID]bool{}
	return store.Scan(ctx, func(name, key string) error {
		if id := (bucketID{name, key}); !seen[id] {
			seen[id] = true
			visit(id)
		}
		return ctx.Err()
	})
}

func (a *app) listCommand() *cobra.Command {
	type limiter struct {
		Name string `json:"limiter"`
		Keys int    `json:"keys"`
	}
	return &cobra.Command{
		Use:   "list",
		Short: "List the limiters that have keys in Redis",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys := map[string]int{}
			err := a.withStore(cmd.Context(), func(store *redisstore.Store) error {
				return scan(cmd.Context(), store, func(id bucketID) { keys[id.limiter]++ })
			})
			if err != nil {
				return err
			}
			limiters := []limiter{}
			for _, name := range slices.Sorted(maps.Keys(keys)) {
				limiters = append(limiters, limiter{name, keys[name]})
			}
			return a.print(limiters, func(w io.Writer) {
				row(w, "LIMITER", "KEYS")
				for _, l := range limiters {
					row(w, quote(l.Name), strconv.Itoa(l.Keys))
				}
			})
		},
	}
}

func (a *app) topCommand() *cobra.Command {
	top := ranking{reports: []report{}}
	cmd := &cobra.Command{
		Use:   "top [LIMITER]",
		Short: "List the hottest keys",
		Long: `List the hottest keys: first by the demand that nodes report with their leases,
then by how much of the burst is spent.`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if top.size < 1 {
				return errors.New("--count must be at least 1")
			}
			wanted := func(bucketID) bool { return true }
			if len(args) == 1 {
				name, err := unquote(args[0])
				if err != nil {
					return err
				}
				wanted = func(id bucketID) bool { return id.limiter == name }
			}
			err := a.withStore(cmd.Context(), func(store *redisstore.Store) error {
				return a.readAll(cmd.Context(), store, wanted, top.add)
			})
			if err != nil {
				return err
			}
			return a.print(top.reports, top.table)
		},
	}
	cmd.Flags().IntVarP(&top.size, "count", "n", 20, "how many keys to list")
	return cmd
}

// readAll passes each wanted bucket to visit, one at a time. A key that holds
// something else is reported and skipped; any other error ends the scan.
func (a *app) readAll(ctx context.Context, store *redisstore.Store, wanted func(bucketID) bool, visit func(report)) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	scanErr := scan(ctx, store, func(id bucketID) {
		if !wanted(id) {
			return
		}
		group.Go(func() error {
			b, err := store.Inspect(ctx, id.limiter, id.key)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, lease.ErrBadBucket):
				a.complain(fmt.Errorf("skipped %s %s: %w", quote(id.limiter), quote(id.key), err))
			case err != nil:
				return err
			case b.Stored: // else it has expired since the scan
				visit(newReport(id, b))
			}
			return nil
		})
	})
	return cmp.Or(group.Wait(), scanErr)
}

// A ranking keeps the hottest of the reports that it is given, in order.
type ranking struct {
	size    int
	reports []report
}

func (r *ranking) add(next report) {
	place, _ := slices.BinarySearchFunc(r.reports, next, func(a, b report) int {
		return cmp.Or(cmp.Compare(b.Demand, a.Demand), cmp.Compare(b.drained(), a.drained()), a.id().compare(b.id()))
	})
	r.reports = slices.Insert(r.reports, place, next)
	r.reports = r.reports[:min(len(r.reports), r.size)]
}

func (r *ranking) table(w io.Writer) {
	row(w, "LIMITER", "KEY", "DEMAND/S", "LEASES", "LEVEL", "LIMIT", "STATE")
	for _, b := range r.reports {
		row(w, quote(b.Limiter), quote(b.Key), number(b.Demand), strconv.Itoa(len(b.Leases)), b.level(), b.limit(), b.state())
	}
}
