// Package redisstore keeps the global buckets of package lease in Redis or
// Valkey: a single server, Sentinel, Cluster, a Ring, or servers behind a proxy.
//
// Each bucket is one Redis key, changed only by one Lua script. The store starts
// no goroutine of its own and leaves the client's options alone.
package redisstore

import (
	"context"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// Store is a lease.Store on Redis. Many limiters can share one.
type Store struct {
	client redis.UniversalClient
	prefix string

	// shardOf is nil unless the client spreads keys over several servers.
	shardOf func(ctx context.Context, key string) (*redis.Client, error)
	// mapped says that shardOf has what it needs to answer without I/O.
	mapped atomic.Bool
	// inProcess is set for the client behind package leasetest, which only runs scripts.
	inProcess bool
	oneServer oneServerProof
	// noNotifications says that go-redis has given up on maintenance notifications.
	noNotifications atomic.Bool
	// clockAhead is how many microseconds Redis's clock is ahead of this machine's, if that has mattered.
	clockAhead atomic.Int64
}

// clusterClient and ringClient are what the store uses of the two clients that
// spread keys over servers.
type (
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	}
	ringClient interface {
		GetShardClientForKey(key string) (*redis.Client, error)
		ForEachShard(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	}
)

var (
	_ lease.Store   = (*Store)(nil)
	_ clusterClient = (*redis.ClusterClient)(nil)
	_ ringClient    = (*redis.Ring)(nil)
)

// DefaultPrefix starts every Redis key, unless WithPrefix says otherwise.
const DefaultPrefix = "tl:"

// Option is a setting for New.
type Option func(*Store)

// WithPrefix sets what every Redis key starts with. A hash tag in it
// would put all buckets on one shard.
func WithPrefix(prefix string) Option { return func(s *Store) { s.prefix = prefix } }

// New returns a store on the client, without calling it. The caller closes the
// client, after the limiters.
func New(client redis.UniversalClient, options ...Option) *Store {
	s := &Store{client: client, prefix: DefaultPrefix}
	// Asking for methods, and not types, also finds a client that a struct embeds.
	switch c := client.(type) {
	case clusterClient:
		s.shardOf = c.MasterForKey
	case ringClient:
		s.shardOf = func(_ context.Context, key string) (*redis.Client, error) { return c.GetShardClientForKey(key) }
	case interface{ InProcess() }:
		s.inProcess = true
	}
	for _, option := range options {
		option(s)
	}
	return s
}

// Shard returns the address of the server that holds a key, or "" while there is
// only one or the map of them is unknown.
func (s *Store) Shard(name, key string) string {
	if shard := s.shard(name, key); shard != nil {
		return shard.Options().Addr
	}
	return ""
}

func (s *Store) shard(name, key string) *redis.Client {
	if !s.mapped.Load() {
		return nil
	}
	shard, err := s.shardOf(context.Background(), s.Key(name, key))
	if err != nil {
		return nil
	}
	return shard
}

// SharesBuckets says that another store is known to hold the same buckets: it has the
// same prefix, and the same client or a client of the same server and database.
func (s *Store) SharesBuckets(other lease.Store) bool {
	o, ok := other.(*Store)
	if !ok || o.prefix != s.prefix {
		return false
	}
	a, aPlain := s.client.(*redis.Client)
	b, bPlain := o.client.(*redis.Client)
	// Sentinel clients all have one stand-in for an address, which has no port.
	if aPlain && bPlain && strings.Contains(a.Options().Addr, ":") {
		return a.Options().Addr == b.Options().Addr && a.Options().DB == b.Options().DB
	}
	return reflect.ValueOf(s.client).Comparable() && s.client == o.client
}

// Sync runs the script for each sync's key. A report for the console and a survey have no
// key, and must each come alone.
func (s *Store) Sync(ctx context.Context, syncs []*protocol.Exchange) {
	if len(syncs) == 1 && syncs[0].Request.NodeReport != nil {
		syncs[0].Err = s.writeReport(ctx, syncs[0].Request.NodeReport)
		return
	}
	if len(syncs) == 1 && syncs[0].Request.Survey {
		syncs[0].Err = s.survey(ctx, syncs[0].Request.Name)
		return
	}
	calls := make([]scriptCall, len(syncs))
	once := false
	for i, sync := range syncs {
		r := &sync.Request
		calls[i].key = s.Key(r.Name, r.Key)
		if i > 0 && encodeAlike(r, &syncs[i-1].Request) {
			calls[i].request = calls[i-1].request
		} else {
			calls[i].request = encodeSync(r, s.resets(r))
		}
		// The script knows a repeat by its receipt, which a node of an earlier release can
		// erase. A repeat then wastes tokens, which is safe, unless it is a refund.
		once = once || r.Report.Owed < 0
	}
	s.run(ctx, calls, once)
	s.correctPeriods(ctx, syncs, calls, once)
	for i, sync := range syncs {
		if sync.Err = calls[i].err; sync.Err == nil {
			sync.Err = decodeReply(calls[i].reply, sync)
		}
	}
}

// Apply changes a bucket for the whole fleet.
func (s *Store) Apply(ctx context.Context, name, key string, change lease.Change) error {
	q, err := changeRequest(change)
	if err != nil {
		return err
	}
	return s.change(ctx, name, key, q)
}

// Inspect reads a bucket.
func (s *Store) Inspect(ctx context.Context, name, key string) (lease.Bucket, error) {
	var b lease.Bucket
	reply, err := s.operate(ctx, name, key, request{Op: opInspect})
	if err == nil && reply != "" {
		b, err = decodeBucket(reply)
	}
	if err == nil {
		b.Shares, err = s.Shares(ctx, name)
	}
	return b, err
}

func (s *Store) operate(ctx context.Context, name, key string, q request) (string, error) {
	calls := []scriptCall{{key: s.Key(name, key), request: q.encode()}}
	s.run(ctx, calls, q.Op == lease.OpReset || q.Op == lease.OpGrant)
	return calls[0].reply, calls[0].err
}
