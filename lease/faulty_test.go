package lease_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// faultyStore is one node's way to a store. The other nodes do not feel its faults.
type faultyStore struct {
	lease.Store

	mu           sync.Mutex
	stalledUntil time.Time
	toLose       int
}

// stall holds syncs back for d. They then run, though the node has given up on them.
func (f *faultyStore) stall(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stalledUntil = time.Now().Add(d)
}

// loseReplies lets the next round trips run, and leaves the node to time out.
func (f *faultyStore) loseReplies(roundTrips int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.toLose = roundTrips
}

func (f *faultyStore) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	f.mu.Lock()
	delay, lose := time.Until(f.stalledUntil), f.toLose > 0
	f.toLose--
	f.mu.Unlock()
	time.Sleep(delay)
	f.Store.Sync(context.WithoutCancel(ctx), exchanges)
	if lose {
		<-ctx.Done()
		for _, e := range exchanges {
			e.Reply, e.Err = lease.Exchange{}.Reply, ctx.Err()
		}
	}
}

// redisWorld is a world whose store is a Redis server, behind go-redis.
type redisWorld struct {
	*world
	addr string
	dial faultnet.DialFunc
}

func newRedisWorld(t *testing.T, addr string, dial faultnet.DialFunc) redisWorld {
	w := redisWorld{&world{T: t, start: time.Now()}, addr, dial}
	w.Store, _ = w.connect()
	return w
}

// connect returns a store with a client and a network of its own.
func (w redisWorld) connect() (lease.Store, *faultnet.Network) {
	network := faultnet.New(w.dial)
	client := redis.NewClient(&redis.Options{
		Addr: w.addr, Dialer: network.Dial, MinRetryBackoff: ms, MaxRetryBackoff: ms,
		// This handshake holds a mutex while it waits, and that stops virtual time.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	w.Cleanup(func() { _ = client.Close() })
	return redisstore.New(client), network
}

// onMiniredis runs a test in virtual time.
func onMiniredis(t *testing.T, test func(w redisWorld)) {
	synctest.Test(t, func(t *testing.T) {
		server := miniredis.NewMiniRedis()
		server.ClockTTL(true)
		t.Cleanup(func() {
			time.Sleep(time.Minute) // The client's redials outlast its Close.
			server.Close()
		})
		// The address is never dialled. A host name would be resolved outside the bubble.
		test(newRedisWorld(t, "127.0.0.1:0", func(context.Context, string, string) (net.Conn, error) { return server.Dial() }))
	})
}

// withLostReplies runs a test for each way to lose a reply: in silence, or with
// the connection, after which go-redis sends the script again. The test gets a
// node, and a function that loses that node's next reply.
func withLostReplies(t *testing.T, limit lease.Limit, test func(w *world, l *lease.Limiter, loseNext func())) {
	t.Run("in silence", func(t *testing.T) {
		inWorld(t, func(w *world) {
			store := &faultyStore{Store: w}
			test(w, w.nodeOn(store, limit), func() { store.loseReplies(1) })
		})
	})
	broken := func(w redisWorld, options ...lease.Option) {
		store, network := w.connect()
		l := w.nodeOn(store, limit, options...)
		w.allow(l, "another key") // Or the first reply lost would only say that Redis lacks the script.
		test(w.world, l, network.LoseNextReply)
	}
	t.Run("with the connection", func(t *testing.T) {
		t.Run("miniredis", func(t *testing.T) { onMiniredis(t, func(w redisWorld) { broken(w) }) })
		redistest.EachReal(t, func(t *testing.T, s *redistest.Server) {
			// A busy machine must not add timeouts of its own.
			broken(newRedisWorld(t, s.Addr(), nil), lease.WithStoreTimeout(time.Minute))
		})
	})
}
