package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/lease"
)

// parallelCalls is how many buckets are moved at once: enough to hide the
// network's delay, and too few to hold up the fleet's own calls.
const parallelCalls = 16

// A keyHashing is one run of hash-keys: what was asked, and what came of it. Its
// JSON is an interface for scripts. It holds only counts, because the keys are secrets.
type keyHashing struct {
	Limiter      string `json:"limiter"`
	DryRun       bool   `json:"dry_run"`
	startingWith string

	Moved         int `json:"moved"`
	AlreadyHashed int `json:"already_hashed"`
	LeftAlone     int `json:"left_alone"`
	Unreadable    int `json:"unreadable"`
}

func (a *app) hashKeysCommand() *cobra.Command {
	var h keyHashing
	cmd := &cobra.Command{
		Use:   "hash-keys LIMITER",
		Short: "Move a limiter's buckets from raw credentials to their hashes",
		Long: `Move a limiter's buckets from raw credentials to their hashes, with what they
have used, their overrides and their pauses. It cannot be undone.

Every key that is not hashed yet counts as a credential, unless --starting-with
narrows the choice. It is safe to run again, and while the fleet is serving.`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if h.Limiter, err = display.Unquote(args[0]); err != nil {
				return err
			}
			err = a.withAdmin(cmd.Context(), func(fleet *admin.Admin) error { return h.run(cmd.Context(), fleet, a.complain) })
			if err != nil {
				return err
			}
			if h.Moved+h.AlreadyHashed+h.LeftAlone+h.Unreadable == 0 && !a.force {
				return unknownLimiter(h.Limiter)
			}
			if err := a.print(h, h.table); err != nil || h.Unreadable == 0 {
				return err
			}
			return errors.New("the unreadable buckets are still stored under their raw keys")
		},
	}
	cmd.Flags().BoolVar(&h.DryRun, "dry-run", false, "count the keys, and change nothing")
	cmd.Flags().StringVar(&h.startingWith, "starting-with", "", "move only the keys that start with `TEXT`, such as \"Bearer \"")
	return a.withForce(cmd)
}

// run moves the buckets. One that is unreadable is reported and skipped; any
// other error ends the scan.
func (h *keyHashing) run(ctx context.Context, fleet *admin.Admin, complain func(error)) error {
	var mu sync.Mutex // guards what the moves count and report
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	scanErr := fleet.Keys(ctx, func(id admin.ID) {
		switch {
		case id.Limiter != h.Limiter:
		case lease.IsHashedCredential(id.Key):
			h.AlreadyHashed++
		case id.Key == "" || !strings.HasPrefix(id.Key, h.startingWith):
			h.LeftAlone++
		case h.DryRun:
			h.Moved++
		default:
			group.Go(func() error {
				hashed := lease.HashCredential(id.Key)
				err := fleet.Store.Move(ctx, id.Limiter, id.Key, hashed)
				mu.Lock()
				defer mu.Unlock()
				switch {
				case errors.Is(err, lease.ErrBadBucket):
					h.Unreadable++
					complain(fmt.Errorf("skipped the key for %s: %w", hashed, lease.ErrBadBucket))
				case err != nil:
					return fmt.Errorf("moving a key to %s: %s", hashed, beforeKey(err, fleet.Store.Key(id.Limiter, "")))
				default:
					h.Moved++
				}
				return nil
			})
		}
	})
	err := cmp.Or(group.Wait(), scanErr)
	if h.Moved > 0 && !h.DryRun {
		fleet.Record(ctx, admin.Record{Action: "hash-keys", Limiter: reports.Text(h.Limiter), Detail: fmt.Sprint("keys moved: ", h.Moved)})
	}
	return err
}

// beforeKey cuts an error's text where it starts to quote a Redis key. Searching
// for the whole key would not do, because Redis shortens what it quotes.
func beforeKey(err error, keyPrefix string) string {
	if text, _, quotesKey := strings.Cut(err.Error(), keyPrefix); quotesKey {
		return text + keyPrefix + "***"
	}
	return err.Error()
}

func (h *keyHashing) table(w io.Writer) {
	moved := "moved"
	if h.DryRun {
		moved = "would move"
	}
	row(w, "limiter", display.Quote(h.Limiter))
	row(w, moved, strconv.Itoa(h.Moved))
	row(w, "already hashed", strconv.Itoa(h.AlreadyHashed))
	row(w, "left alone", strconv.Itoa(h.LeftAlone))
	if h.Unreadable > 0 {
		row(w, "unreadable", strconv.Itoa(h.Unreadable))
	}
}
