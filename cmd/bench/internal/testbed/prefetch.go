package testbed

import (
	"context"
	_ "embed"
	"sync"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// Prefetch is textbook prefetching: a node takes a batch of 100 tokens from a
// bucket in Redis, spends them at leisure, and goes back when they are gone.
var Prefetch = Contender{Name: "prefetch-100", Open: func(c NodeConfig) (Node, error) {
	p := &prefetcher{NodeConfig: c, rdb: c.peerClient(), held: map[string]int{}}
	return c.peer(batch, p.rdb.Close, p.allow), nil
}}

const batch = 100

var (
	//go:embed prefetch.lua
	takeBatchSource string
	takeBatch       = redis.NewScript(takeBatchSource)
)

type prefetcher struct {
	NodeConfig
	rdb     *redis.Client
	fetches singleflight.Group // callers who find the node empty share one round trip

	mu   sync.Mutex
	held map[string]int
}

func (p *prefetcher) allow(ctx context.Context, key string) (bool, error) {
	for !p.take(key) {
		taken, err, _ := p.fetches.Do(key, func() (any, error) { return p.fetch(ctx, key) })
		if err != nil {
			return false, err
		}
		if taken.(int) < batch { // Redis has no more
			return p.take(key), nil
		}
	}
	return true, nil
}

func (p *prefetcher) take(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[key] == 0 {
		return false
	}
	p.held[key]--
	return true
}

func (p *prefetcher) fetch(ctx context.Context, key string) (int, error) {
	taken, err := takeBatch.Run(ctx, p.rdb, []string{p.Prefix + key}, float64(p.Limit.Rate), p.Limit.Burst, batch).Int()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[key] += taken
	return taken, err
}
