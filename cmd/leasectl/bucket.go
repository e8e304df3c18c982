package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect LIMITER KEY",
		Short: "Show a key's limit, level and leases",
		Args:  takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.apply(cmd.Context(), args, nil)
		},
	}
}

func (a *app) overrideCommand() *cobra.Command {
	var burst int
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:   "override LIMITER KEY LIMIT",
		Short: "Give a key its own limit, such as 10/s, 5/15m, 50000, blocked or unlimited",
		Args:  takes(3, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			limit, err := lease.ParseLimit(args[2])
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("burst") {
				limit = limit.WithBurst(burst)
			}
			return a.apply(cmd.Context(), args, admin.Override(limit, ttl))
		},
	}
	cmd.Flags().IntVar(&burst, "burst", 0, "the bucket's size (default: the count in LIMIT)")
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "how long the override lasts (default: until cleared)")
	return a.withForce(cmd)
}

func (a *app) clearCommand() *cobra.Command {
	return a.withForce(&cobra.Command{
		Use:   "clear LIMITER KEY",
		Short: "End a key's override and pause",
		Args:  takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.apply(cmd.Context(), args, (*lease.Limiter).ClearOverride)
		},
	})
}

func (a *app) pauseCommand() *cobra.Command {
	return a.withForce(&cobra.Command{
		Use:   "pause LIMITER KEY DURATION",
		Short: "Refuse all of a key's calls for a time, such as 30s or 1h",
		Args:  takes(3, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			pause, err := admin.ParsePause(args[2])
			if err != nil {
				return err
			}
			return a.apply(cmd.Context(), args, pause)
		},
	})
}

func (a *app) resetCommand() *cobra.Command {
	return a.withForce(&cobra.Command{
		Use:   "reset LIMITER KEY",
		Short: "Fill a key's bucket",
		Args:  takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.apply(cmd.Context(), args, (*lease.Limiter).Reset)
		},
	})
}

func (a *app) grantCommand() *cobra.Command {
	return a.withForce(&cobra.Command{
		Use:   "grant LIMITER KEY TOKENS",
		Short: "Give a key tokens on top of what it has",
		Long: `Give a key tokens on top of what it has, even if its bucket is full. They are
used when its own run out, and last until they are spent, until "leasectl reset",
or until a calendar quota's next reset.`,
		Args: takes(3, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			grant, err := admin.ParseGrant(args[2])
			if err != nil {
				return err
			}
			return a.apply(cmd.Context(), args, grant)
		},
	})
}

// apply does a change, unless that is nil, to the bucket that args begin with, and prints the bucket.
func (a *app) apply(ctx context.Context, args []string, change admin.Change) error {
	id, err := a.bucketOf(args)
	if err != nil {
		return err
	}
	return a.withAdmin(ctx, func(fleet *admin.Admin) (err error) {
		var entry admin.Entry
		if change == nil {
			entry, err = fleet.Inspect(ctx, id)
		} else if err = a.requireLimiter(ctx, fleet, id); err == nil {
			entry, err = fleet.Change(ctx, id, change, "")
		}
		if err != nil {
			return err
		}
		r := display.NewBucket(entry)
		return a.print(r, func(w io.Writer) { inspectTable(w, r) })
	})
}
