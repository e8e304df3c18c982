package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/redisstore"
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
		" or add --force if the limiter is idle or new", quote(name))
}

// requireLimiter fails unless Redis holds a bucket of id's limiter, or the user insists.
func (a *app) requireLimiter(ctx context.Context, store *redisstore.Store, id bucketID) error {
	if a.force {
		return nil
	}
	// The bucket to be changed is often there, which saves the scan.
	if b, err := store.Inspect(ctx, id.limiter, id.key); err != nil || b.Stored {
		return err
	}
	found := errors.New("found")
	err := store.Scan(ctx, func(name, _ string) error {
		if name == id.limiter {
			return found
		}
		return nil
	})
	switch {
	case errors.Is(err, found):
		return nil
	case err != nil:
		return fmt.Errorf("looking for the limiter, which --force skips: %w", err)
	}
	return unknownLimiter(id.limiter)
}
