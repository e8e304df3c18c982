package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
)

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
			return a.withAdmin(cmd.Context(), func(fleet *admin.Admin) error {
				keys, err := fleet.Limiters(cmd.Context())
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
						row(w, display.Quote(l.Name), strconv.Itoa(l.Keys))
					}
				})
			})
		},
	}
}

func (a *app) topCommand() *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use:   "top [LIMITER]",
		Short: "List the keys that are being refused, and the hottest",
		Long: `List the keys that are being refused, then those that are empty, then the rest.
Each group is ranked by the demand that nodes report with their leases, and then
by how much of the burst is spent.`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if count < 1 {
				return errors.New("--count must be at least 1")
			}
			return a.survey(cmd.Context(), args, func(fleet *admin.Admin, ctx context.Context, limiter string) ([]admin.Entry, error) {
				return fleet.Top(ctx, limiter, count)
			})
		},
	}
	cmd.Flags().IntVarP(&count, "count", "n", 20, "how many keys to list")
	return cmd
}

func (a *app) overridesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "overrides [LIMITER]",
		Short: "List the overrides, pauses and grants in force",
		Args:  takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.survey(cmd.Context(), args, (*admin.Admin).Overrides)
		},
	}
}

// survey prints the buckets that find returns, for the limiter in args or else for all.
func (a *app) survey(ctx context.Context, args []string, find func(*admin.Admin, context.Context, string) ([]admin.Entry, error)) (err error) {
	var limiter string
	if len(args) == 1 {
		if limiter, err = display.Unquote(args[0]); err != nil {
			return err
		}
	}
	return a.withAdmin(ctx, func(fleet *admin.Admin) error {
		entries, err := find(fleet, ctx, limiter)
		if err != nil {
			return err
		}
		reports := make([]display.Bucket, len(entries))
		for i, e := range entries {
			reports[i] = display.NewBucket(e)
		}
		return a.print(reports, func(w io.Writer) {
			row(w, "LIMITER", "KEY", "DEMAND/S", "LEASES", "LEVEL", "LIMIT", "STATE")
			for _, r := range reports {
				row(w, display.Quote(r.Limiter), display.Quote(r.Key), display.Number(r.Demand), strconv.Itoa(len(r.Leases)), r.LevelText(), r.LimitText(), r.State())
			}
		})
	})
}
