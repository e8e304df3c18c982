package testbed

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislimiter"
)

// The limiters that ask Redis about every request.
var (
	// RedisRate has a connection for each caller, so none waits for the pool.
	RedisRate = redisRate("redis_rate", func(rdb *redis.Client) (redis.Cmdable, error) { return rdb, nil })
	// RedisRatePipelined runs on go-redis's experimental automatic pipelining.
	RedisRatePipelined = redisRate("redis_rate-pipelined", func(rdb *redis.Client) (redis.Cmdable, error) { return rdb.AutoPipeline() })
	// Rueidis is rueidislimiter, whose client pipelines concurrent calls.
	Rueidis = Contender{Name: "rueidislimiter", Open: openRueidis, NeedsRealRedis: true}
)

func redisRate(name string, face func(*redis.Client) (redis.Cmdable, error)) Contender {
	return Contender{Name: name, Open: func(c NodeConfig) (Node, error) {
		rdb := c.peerClient()
		commands, err := face(rdb)
		if err != nil {
			return Node{}, errors.Join(err, rdb.Close())
		}
		lim := redis_rate.NewLimiter(prefixed{commands, c.Prefix})
		limit := redis_rate.Limit{Rate: c.Limit.Burst, Period: c.refillTime(c.Limit.Burst), Burst: c.Limit.Burst}
		return c.peer(0, rdb.Close, func(ctx context.Context, key string) (bool, error) {
			result, err := lim.Allow(ctx, key, limit)
			return err == nil && result.Allowed > 0, err
		}), nil
	}}
}

// prefixed moves redis_rate's keys, which always start with "rate:", under a prefix.
type prefixed struct {
	redis.Cmdable
	prefix string
}

func (p prefixed) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return p.Cmdable.Eval(ctx, script, []string{p.prefix + keys[0]}, args...)
}

func (p prefixed) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return p.Cmdable.EvalSha(ctx, sha, []string{p.prefix + keys[0]}, args...)
}

func openRueidis(c NodeConfig) (Node, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{c.Redis.Addr},
		Username:    c.Redis.Username,
		Password:    c.Redis.Password,
		SelectDB:    c.Redis.DB,
		DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return c.Redis.Dialer(ctx, c.Redis.Network, addr)
		},
		ForceSingleClient: true,
		DisableCache:      true,
		PipelineMultiplex: -1, // one connection makes the longest pipelines
	})
	if err != nil {
		return Node{}, err
	}
	// It counts in fixed windows, and the ends of two can meet. Half the burst
	// is the largest window that keeps the limit.
	window := max(1, c.Limit.Burst/2)
	lim, err := rueidislimiter.NewRateLimiter(rueidislimiter.RateLimiterOption{
		ClientBuilder: func(rueidis.ClientOption) (rueidis.Client, error) { return client, nil },
		KeyPrefix:     c.Prefix + "r",
		Limit:         window,
		Window:        c.refillTime(window),
	})
	if err != nil {
		client.Close()
		return Node{}, err
	}
	return c.peer(0, func() error { client.Close(); return nil }, func(ctx context.Context, key string) (bool, error) {
		result, err := lim.Allow(ctx, key)
		return result.Allowed, err
	}), nil
}

// MaxPool keeps a run with thousands of callers far below a server's maxclients.
const MaxPool = 256

func (c NodeConfig) peerClient() *redis.Client {
	options := *c.Redis
	options.PoolSize = min(c.Callers, MaxPool)
	options.ContextTimeoutEnabled = c.Timeout > 0
	return redis.NewClient(&options)
}

func (c NodeConfig) peer(crashLoss float64, closeClient func() error, allow func(context.Context, string) (bool, error)) Node {
	node := Node{Allow: allow, CrashLoss: func() float64 { return crashLoss }, Close: closeClient}
	if c.Timeout > 0 {
		node.Allow = func(ctx context.Context, key string) (bool, error) {
			ctx, cancel := context.WithTimeout(ctx, c.Timeout)
			defer cancel()
			return allow(ctx, key)
		}
	}
	return node
}

func (c NodeConfig) refillTime(tokens int) time.Duration {
	return time.Duration(float64(tokens) / float64(c.Limit.Rate) * float64(time.Second))
}
