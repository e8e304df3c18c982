package testbed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// NodeConfig is what one node of any contender needs.
type NodeConfig struct {
	Redis   *redis.Options
	Prefix  string // of every key; nodes with the same prefix share their limits
	Limit   lease.Limit
	Callers int // the most calls at once, by which peers size their pools
	// Timeout, if set, bounds each of a peer's calls. It costs the peer a timer,
	// so it is for runs with faults. tokenlease always has its own.
	Timeout time.Duration
}

// A Node is one limiter with its own Redis client.
type Node struct {
	Allow func(ctx context.Context, key string) (bool, error)
	// CrashLoss returns the most tokens that would be lost if the node died now.
	CrashLoss func() float64
	// Syncs returns the keys synced and heartbeats sent so far. It is nil for a peer.
	Syncs func() int64
	Close func() error
}

// A Contender is a kind of limiter.
type Contender struct {
	Name string
	Open func(NodeConfig) (Node, error)
	// NeedsRealRedis marks a contender that is not run on miniredis.
	NeedsRealRedis bool
}

// Tokenlease is tokenlease with its default options.
var Tokenlease = leasing("tokenlease")

// Standing is tokenlease with WithStandingLease.
var Standing = leasing("tokenlease-standing", lease.WithStandingLease())

// Fixed returns tokenlease with WithLeaseSize(size).
func Fixed(size int) Contender {
	return leasing(fixedPrefix+strconv.Itoa(size), lease.WithLeaseSize(size))
}

const fixedPrefix = "tokenlease-"

// ContenderNamed returns the contender with that name. "tokenlease-N" is Fixed(N).
func ContenderNamed(name string) (Contender, error) {
	var names []string
	for _, c := range []Contender{RedisRate, RedisRatePipelined, Rueidis, Prefetch, Tokenlease, Standing} {
		if c.Name == name {
			return c, nil
		}
		names = append(names, c.Name)
	}
	if digits, ok := strings.CutPrefix(name, fixedPrefix); ok {
		if size, err := strconv.Atoi(digits); err == nil && size > 0 {
			return Fixed(size), nil
		}
	}
	return Contender{}, fmt.Errorf("no contender is called %q: choose from %s and %sSIZE", name, strings.Join(names, ", "), fixedPrefix)
}

func leasing(name string, opts ...lease.Option) Contender {
	return Contender{Name: name, Open: func(c NodeConfig) (Node, error) {
		rdb := redis.NewClient(c.Redis)
		lim, err := NewLimiter(redisstore.New(rdb, redisstore.WithPrefix(c.Prefix)), "api", c.Limit, opts...)
		if err != nil {
			return Node{}, errors.Join(err, rdb.Close())
		}
		return Node{
			Allow: func(ctx context.Context, key string) (bool, error) {
				d, err := lim.Allow(ctx, key)
				return d.Allowed, err
			},
			CrashLoss: func() float64 { return lim.Stats().CrashLoss },
			Syncs:     func() int64 { return int64(lim.Stats().Syncs) },
			Close:     func() error { return errors.Join(lim.Close(), rdb.Close()) },
		}, nil
	}}
}

// NewLimiter is lease.New with no log, whose lines would break up a report.
func NewLimiter(store lease.Store, name string, limit lease.Limit, opts ...lease.Option) (*lease.Limiter, error) {
	return lease.New(store, name, limit, append([]lease.Option{lease.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
}
