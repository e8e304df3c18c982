// Command leasectl shows and changes the limits that a fleet keeps in Redis.
//
//	export TOKENLEASE_REDIS_URL=redis://redis.internal:6379
//	leasectl top
//	leasectl inspect api user:42
//	leasectl override api user:42 100/s --ttl 1h
package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/redistarget"
	"github.com/tokenlease/tokenlease/redisstore"
)

func main() {
	logging.Disable() // go-redis would repeat each error that we report
	os.Exit(run(context.Background(), os.Args[1:], os.Getenv, os.Stdin, os.Stdout, os.Stderr))
}

// An app is one run of the command.
type app struct {
	target         *redistarget.Target
	prefix         string
	json           bool
	force          bool
	stdin          io.Reader
	stdout, stderr io.Writer
}

// run returns the exit status.
func run(ctx context.Context, args []string, getenv func(string) string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{target: redistarget.New(getenv), stdin: stdin, stdout: stdout, stderr: stderr}

	root := &cobra.Command{
		Use:   "leasectl",
		Short: "Show and change the rate limits that a fleet keeps in Redis",
		Long: `Show and change the rate limits that a fleet keeps in Redis.

Give the server with --redis or $` + redistarget.URLVariable + `:

  redis://HOST:6379/0                   one server, or any node of a Cluster
  rediss://USER@HOST:6380               TLS, and an ACL user
  redis://HOST:26379?master_name=NAME   Sentinel

Passwords are read from $` + redistarget.PasswordVariable + ` and $` + redistarget.SentinelPasswordVariable + `.
A name or key that is printed in double quotes may be typed the same way.
A KEY of - reads a credential from standard input, and stands for its hash.`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	a.target.AddFlags(flags)
	flags.StringVar(&a.prefix, "prefix", redisstore.DefaultPrefix, "the prefix of the fleet's Redis keys")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	root.AddCommand(a.listCommand(), a.topCommand(), a.overridesCommand(), a.grantCommand(), a.inspectCommand(),
		a.overrideCommand(), a.clearCommand(), a.pauseCommand(), a.resetCommand(), a.hashKeysCommand())
	root.AddCommand(a.rulesCommand(), a.consoleCommand())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	if err := root.ExecuteContext(ctx); err != nil {
		a.complain(err)
		return 1
	}
	return 0
}

// complain is the only way by which an error reaches the user.
func (a *app) complain(err error) {
	fmt.Fprintln(a.stderr, "leasectl:", escapeUnprintable(a.target.Redact(err.Error())))
}

// withAdmin connects for the duration of use.
func (a *app) withAdmin(ctx context.Context, use func(*admin.Admin) error) error {
	rdb, err := a.target.Connect(ctx)
	if err != nil {
		return err
	}
	defer rdb.Close()
	fleet := a.newAdmin(rdb, "command")
	fleet.Skipped = func(id admin.ID, cause error) {
		a.complain(fmt.Errorf("skipped %s %s: %w", display.Quote(id.Limiter), display.Quote(id.Key), cause))
	}
	return use(fleet)
}

// newAdmin returns an Admin that makes changes in the user's name. Its audit lines go to standard error.
func (a *app) newAdmin(rdb redis.UniversalClient, via string) *admin.Admin {
	fleet := admin.New(rdb, a.prefix, admin.ThisUser(via))
	fleet.Timeout, fleet.Audit = a.target.Timeout, a.target.Logger(a.stderr)
	return fleet
}

// takes is cobra.RangeArgs with an error that shows what is expected.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
