// Package demo runs a made-up fleet on a Redis in this process, so that the console can be tried with nothing set up.
package demo

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

//go:embed rules.yaml
var rulesFile []byte

const (
	nodes = 3
	// storeTimeout is long because the embedded Redis is slow, and shares its process.
	storeTimeout = 5 * time.Second
)

// Fleet is a few nodes, their Redis and their callers.
type Fleet struct {
	server   *miniredis.Miniredis
	password string
	client   redis.UniversalClient
	stop     context.CancelFunc
	serving  sync.WaitGroup
}

// Start returns a fleet that serves until it is closed. Its Redis is on loopback, behind a random password.
func Start(ctx context.Context, prefix string) (*Fleet, error) {
	f := &Fleet{server: miniredis.NewMiniRedis(), password: rand.Text()}
	f.server.RequireAuth(f.password)
	f.server.ClockTTL(true)
	if err := f.server.Start(); err != nil {
		return nil, err
	}
	f.client = f.Client()
	ctx, f.stop = context.WithCancel(ctx)
	err := f.seed(ctx, prefix)
	for i := 0; i < nodes && err == nil; i++ {
		err = f.startNode(ctx, prefix)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Client returns a new client of the fleet's Redis.
func (f *Fleet) Client() redis.UniversalClient {
	return redis.NewClient(&redis.Options{Addr: f.server.Addr(), Password: f.password})
}

var quiet = slog.New(slog.DiscardHandler)

// seed applies the rules and changes a key, so that no screen starts empty.
func (f *Fleet) seed(ctx context.Context, prefix string) error {
	rules, err := leaserules.Parse(rulesFile)
	if err != nil {
		return err
	}
	fleet := admin.New(f.client, prefix, admin.Author{User: "demo", Via: "command"})
	fleet.Timeout, fleet.Audit = storeTimeout, quiet
	if _, err := fleet.PutRules(ctx, rules, leaserules.Edit{Note: "the demo's rules"}, false); err != nil {
		return err
	}
	raise := admin.Override(lease.PerSecond(1000), 24*time.Hour)
	_, err = fleet.Change(ctx, admin.ID{Limiter: "api", Key: "tenant-2"}, raise, "a made-up launch day")
	return err
}

func (f *Fleet) startNode(ctx context.Context, prefix string) error {
	store := redisstore.New(f.client, redisstore.WithPrefix(prefix))
	enforcer, err := leaserules.FromRedis(store, leaserules.NewRepository(f.client, prefix),
		leaserules.WithLogger(quiet), leaserules.WithLimiterOptions(lease.WithStoreTimeout(storeTimeout)))
	if err != nil {
		return err
	}
	f.serving.Go(func() {
		defer enforcer.Close()
		serve(ctx, enforcer)
	})
	return nil
}

// Close stops the nodes and their Redis.
func (f *Fleet) Close() error {
	f.stop()
	f.serving.Wait()
	defer f.server.Close()
	return f.client.Close()
}
