package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/console"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/demo"
	"github.com/tokenlease/tokenlease/internal/redistarget"
)

func (a *app) consoleCommand() *cobra.Command {
	var address string
	var config console.Config
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve a web page that shows the fleet's traffic, and changes its keys and rules",
		Long: `Serve a web page that shows the fleet's traffic, and changes its keys and rules.

It listens on loopback only, and prints an address with a random token. From
another machine, reach it through a tunnel such as "ssh -L".`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if config.Demo && cmd.Flags().Changed("redis") {
				return errors.New("--demo has a Redis of its own, so leave out --redis")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return a.serveConsole(ctx, address, config)
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:0", "a loopback `ADDRESS`; port 0 picks a free one")
	cmd.Flags().BoolVar(&config.ReadOnly, "read-only", false, "show everything, and change nothing")
	cmd.Flags().BoolVar(&config.Demo, "demo", false, "run on an embedded Redis, with made-up traffic")
	return cmd
}

func (a *app) serveConsole(ctx context.Context, address string, config console.Config) error {
	if host, _, err := net.SplitHostPort(address); err != nil || !console.IsLoopback(host) {
		return fmt.Errorf(`--listen must be a loopback address and a port, such as 127.0.0.1:8000, and not %q.`+
			` The console has no TLS: from another machine, reach it through a tunnel such as "ssh -L"`, address)
	}
	config.Prefix, config.Timeout, config.Redact = a.prefix, a.target.Timeout, a.target.Redact
	config.NewAdmin = func(rdb redis.UniversalClient) *admin.Admin { return a.newAdmin(rdb, "console") }
	if config.Demo {
		fleet, err := demo.Start(ctx, a.prefix)
		if err != nil {
			return err
		}
		defer fleet.Close()
		config.Target = "embedded Redis"
		config.Connect = func(context.Context) (redis.UniversalClient, error) { return fleet.Client(), nil }
	} else {
		if err := a.tryRedis(ctx); err != nil {
			return err
		}
		config.Target, config.Connect = a.target.Host(), a.target.Connect
	}

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	page := console.New(config)
	defer page.Close()
	server := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintln(a.stderr, "Open this address, and keep it to yourself. Ctrl-C stops the console.")
	fmt.Fprintf(a.stdout, "http://%s/?token=%s\n", listener.Addr(), page.Token())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// tryRedis fails on a mistake, such as a wrong password, but not on a Redis that is away: the console waits for that.
func (a *app) tryRedis(ctx context.Context) error {
	if !a.target.Named() {
		return errors.New("name the server with --redis URL or $" + redistarget.URLVariable + ", or try the console with --demo")
	}
	rdb, err := a.target.Connect(ctx)
	if redistarget.IsAway(err) {
		a.complain(fmt.Errorf("%w; the console will keep trying", err))
		return nil
	} else if err != nil {
		return err
	}
	return rdb.Close()
}
