// Command login is a small service that limits each client and locks an account after
// five wrong passwords, across all of its copies. README.md walks through it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leaseprom"
	"github.com/tokenlease/tokenlease/redisstore"
)

const (
	defaultListen   = "127.0.0.1:8080"
	defaultEmbedded = "127.0.0.1:6390" // not 6379, which a real Redis may hold
)

func main() {
	listen := flag.String("listen", defaultListen, "the `address` to serve on")
	redisURL := flag.String("redis", "", "the `URL` of the Redis that holds the limit (default: an embedded one)")
	embedded := flag.String("embedded", defaultEmbedded, "the `address` of the embedded Redis")
	flag.Parse()

	if err := run(*listen, *redisURL, *embedded); err != nil {
		slog.Error("failed", "error", err)
		os.Exit(1)
	}
	slog.Info("stopped")
}

func run(listen, redisURL, embedded string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if redisURL == "" {
		server := miniredis.NewMiniRedis()
		if err := server.StartAddr(embedded); err != nil {
			return fmt.Errorf("starting the embedded Redis (see --embedded and --redis): %w", err)
		}
		defer server.Close()
		server.ClockTTL(true)
		redisURL = "redis://" + server.Addr()
		slog.Info("embedded Redis", "url", redisURL)
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		// err may quote the URL, and so its password.
		return errors.New("--redis wants a URL such as redis://HOST:6379")
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()

	store := redisstore.New(rdb)
	lim, err := lease.New(store, "login", lease.PerSecond(10).WithBurst(100))
	if err != nil {
		return err
	}
	// The order matters: requests finish, then the limiters give their unspent
	// tokens back, and only then does the Redis client close.
	err = recipes.LoginGuard(store, verify, http.HandlerFunc(welcome), func(guard http.Handler) error {
		return serve(ctx, listen, routes(lim, guard))
	})
	return errors.Join(err, lim.Close())
}

func routes(lim *lease.Limiter, guard http.Handler) http.Handler {
	limited := leasehttp.Middleware(leasehttp.ByHeader(lim, "X-Client-ID"))
	registry := prometheus.NewRegistry()
	registry.MustRegister(leaseprom.NewCollector(lim))

	mux := http.NewServeMux()
	mux.Handle("POST /api/v1/login", limited(http.HandlerFunc(welcome)))
	mux.Handle("POST /api/v1/session", guard)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// verify is where a real service would compare the password with the account's hash.
func verify(_, password string) bool { return password == "sesame" }

// welcome is where it would start a session.
func welcome(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintln(w, `{"status":"ok"}`)
}

// serve answers requests until ctx ends, and then lets those in flight finish.
func serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	slog.Info("serving", "url", "http://"+listener.Addr().String())

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
