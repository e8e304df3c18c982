// Command leasegate answers whether a request is within a fleet's limits, for gateways
// such as nginx and Envoy, and for services in any language.
//
//	leasegate --rules rules.yaml
//	leasegate --redis redis://redis.internal:6379 --grpc-listen 127.0.0.1:8090
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/internal/redistarget"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/lease/leasetest"
	"github.com/tokenlease/tokenlease/localcache"
	"github.com/tokenlease/tokenlease/redisstore"
)

func main() {
	logging.Disable() // go-redis would repeat each error that we report
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr))
}

// An app is one run of the command.
type app struct {
	target *redistarget.Target
	logger *slog.Logger

	prefix, rulesFile  string
	listen, grpcListen string
	trustedProxies     []string
	storeTimeout       time.Duration
	maxKeys            int
}

// run serves until ctx ends, and returns the exit status.
func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	a := &app{target: redistarget.New(getenv)}
	a.logger = a.target.Logger(stderr)
	root := &cobra.Command{
		Use:   "leasegate",
		Short: "Decide rate limits for gateways and services",
		Long: `Decide rate limits for gateways and services.

The rules are those in Redis (see "leasectl rules"), or with --rules those in a
file. Without Redis the limits cover this one process.

  /check, /check/nginx       forward auth
  POST /v1/decide            {"attributes": {"team": "a"}, "cost": 900}
  /metrics /healthz /readyz  for operators

Redis is named as for leasectl. Passwords are read from $` + redistarget.PasswordVariable + `
and $` + redistarget.SentinelPasswordVariable + `.`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE:          func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context()) },
	}
	flags := root.Flags()
	a.target.AddFlags(flags)
	flags.StringVar(&a.prefix, "prefix", redisstore.DefaultPrefix, "the prefix of the fleet's Redis keys")
	flags.StringVar(&a.rulesFile, "rules", "", "follow the rules in this `FILE`, and not those in Redis")
	flags.StringVar(&a.listen, "listen", "127.0.0.1:8080", "the `ADDRESS` for HTTP")
	flags.StringVar(&a.grpcListen, "grpc-listen", "", "the `ADDRESS` for Envoy's rate limit service (default: none)")
	flags.StringSliceVar(&a.trustedProxies, "trusted-proxies", nil, "the `PREFIXES` of proxies in front of the gateway, such as 10.0.0.0/8")
	flags.DurationVar(&a.storeTimeout, "store-timeout", localcache.DefaultTimeout, "how long a decision waits for Redis before on_outage applies")
	flags.IntVar(&a.maxKeys, "max-keys", localcache.DefaultMaxKeys, "how many keys of each rule to keep in memory")
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "leasegate:", a.target.Redact(err.Error()))
		return 1
	}
	return 0
}

func (a *app) run(ctx context.Context) error {
	var trusted []netip.Prefix
	for _, text := range a.trustedProxies {
		network, err := leaserules.ParseNetwork(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("--trusted-proxies: %w", err)
		}
		trusted = append(trusted, network)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var rdb redis.UniversalClient
	if a.target.Named() {
		var err error
		if rdb, err = a.connect(ctx, fail); err != nil {
			return err
		}
		defer rdb.Close()
	}
	rules, err := a.loadRules(rdb)
	if err != nil {
		return err
	}
	g := &gate{rules: rules, trustedProxies: trusted, logger: a.logger, redact: a.target.Redact}
	err = a.serve(ctx, g.handler(), &envoyService{gate: g})
	if closeErr := rules.Close(); closeErr != nil {
		a.logger.Warn("closing the limiters", "error", closeErr)
	}
	return err
}

// loadRules takes a nil client to mean the embedded store.
func (a *app) loadRules(rdb redis.UniversalClient) (*leaserules.Enforcer, error) {
	options := []leaserules.Option{
		leaserules.WithLogger(a.logger),
		leaserules.WithLimiterOptions(lease.WithStoreTimeout(a.storeTimeout), lease.WithMaxKeys(a.maxKeys)),
	}
	if rdb == nil {
		if a.rulesFile == "" {
			return nil, errors.New("give the rules with --rules FILE, or the Redis that holds them with --redis URL")
		}
		a.logger.Warn("running without Redis: the limits cover this one process, and start again when it does")
		return leaserules.FromFile(leasetest.NewStore(), a.rulesFile, options...)
	}
	store := redisstore.New(rdb, redisstore.WithPrefix(a.prefix))
	if a.rulesFile != "" {
		return leaserules.FromFile(store, a.rulesFile, options...)
	}
	return leaserules.FromRedis(store, leaserules.NewRepository(rdb, a.prefix), options...)
}
