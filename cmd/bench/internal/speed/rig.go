package speed

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// A rig builds what one path needs, and closes it afterwards. It keeps its first
// error for Measure to return, so that the table of paths needs no error handling.
type rig struct {
	ctx     context.Context
	server  *testbed.Server
	effort  Effort
	limit   lease.Limit
	callers int
	latency time.Duration
	closers []func() error
	// proofs say after a measurement whether it was of the path that it names.
	proofs []func() error
	err    error
}

func (r *rig) check(err error) {
	if r.err == nil {
		r.err = err
	}
}

// close ignores errors, because a lease that is not given back expires by itself.
func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		_ = closer()
	}
}

// options returns those of a client that connects directly, unless latency must be added.
func (r *rig) options() *redis.Options {
	if r.latency == 0 {
		return r.server.Options(nil)
	}
	return r.server.Options(r.server.Network(r.latency))
}

func (r *rig) client(options *redis.Options) *redis.Client {
	rdb := redis.NewClient(options)
	r.closers = append(r.closers, rdb.Close)
	return rdb
}

func (r *rig) store() lease.Store {
	return redisstore.New(r.client(r.options()), redisstore.WithPrefix(r.server.NewPrefix()))
}

func (r *rig) limiter(opts ...lease.Option) *lease.Limiter {
	return r.limiterOn(r.store(), "api", opts...)
}

func (r *rig) limiterOn(store lease.Store, name string, opts ...lease.Option) *lease.Limiter {
	lim, err := testbed.NewLimiter(store, name, r.limit, opts...)
	if r.check(err); err == nil {
		r.closers = append(r.closers, lim.Close)
	}
	return lim
}

func (r *rig) node(c testbed.Contender) testbed.Node {
	node, err := c.Open(testbed.NodeConfig{Redis: r.options(), Prefix: r.server.NewPrefix(), Limit: r.limit, Callers: r.callers})
	if r.check(err); err == nil {
		r.closers = append(r.closers, node.Close)
	}
	return node
}
