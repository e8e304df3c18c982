package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
)

// Redis has no register of limiters, only their buckets. A misspelt name looks
// like the name of an idle limiter, so a change to either needs --force.

// withForce gives --force to a command that changes buckets.
func (a *app) withForce(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.force, "force", false, "go ahead even if Redis holds no key of LIMITER")
	return cmd
}

func unknownLimiter(name string) error {
	return fmt.Errorf("no such limiter: Redis holds no key of %s. Check the name and --prefix with leasectl list,"+
		" or add --force if the limiter is idle or new", display.Quote(name))
}

// requireLimiter fails unless Redis holds a bucket of id's limiter, or the user insists.
func (a *app) requireLimiter(ctx context.Context, fleet *admin.Admin, id admin.ID) error {
	if a.force {
		return nil
	}
	known, err := fleet.KnowsLimiter(ctx, id)
	switch {
	case errors.Is(err, admin.ErrScan):
		return fmt.Errorf("in a check which --force skips: %w", err)
	case err != nil || known:
		return err
	}
	return unknownLimiter(id.Limiter)
}
