// Package harness runs fleets of real limiters for tests, on miniredis in virtual
// time or on real servers. Each node has a network of its own that a test can break,
// and every call goes into a ledger that is checked against the limit.
package harness

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
	"github.com/tokenlease/tokenlease/redisstore"
)

const (
	FleetName = "api"
	Key       = "user:42"

	// Patience is long because it only ever delays a failing test.
	Patience = 30 * time.Second

	DefaultTTL          = localcache.DefaultTTL
	DefaultStoreTimeout = localcache.DefaultTimeout
)

// Options for tests that count tokens exactly on a machine that may stall. A sync
// that times out fails its calls, and the tokens of a lapsed lease take a sync to come back.
var (
	NoTimeout = lease.WithStoreTimeout(Patience)
	NoLapse   = lease.WithLeaseTTL(2 * Patience)
)

// Main runs a package's tests. Those on real servers mostly sleep, so more can run
// at once than there are cores. The command line is parsed later, and still wins.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// A Site is one Redis deployment and the way to connect to it.
type Site struct {
	Connect func() redis.UniversalClient
	// addr and dial reach a single server. With them a node has a faulty network.
	addr string
	dial faultnet.DialFunc
	// Virtual is the server when time is virtual. Only then may a test assert
	// how long something took.
	Virtual *miniredis.Miniredis
	Options []lease.Option // for every fleet on the site
}

// SiteAt reaches a single server with clients on default options.
func SiteAt(addr string) Site { return siteThrough(new(net.Dialer).DialContext, addr) }

// virtualAddr is never dialled. A host name would be resolved outside the bubble.
const virtualAddr = "127.0.0.1:0"

func siteThrough(dial faultnet.DialFunc, addr string) Site {
	return Site{addr: addr, dial: dial, Connect: func() redis.UniversalClient {
		options := &redis.Options{Addr: addr, Dialer: dial}
		if addr == virtualAddr {
			// This handshake holds a mutex while it waits, and that stops virtual time.
			options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
		}
		return redis.NewClient(options)
	}}
}

// InVirtualTime runs test on miniredis in a synctest bubble, which also fails
// if any goroutine is left behind.
func InVirtualTime(t *testing.T, test func(t *testing.T, s Site)) {
	synctest.Test(t, func(t *testing.T) {
		server := miniredis.NewMiniRedis()
		server.ClockTTL(true)
		s := siteThrough(func(context.Context, string, string) (net.Conn, error) { return server.Dial() }, virtualAddr)
		s.Virtual = server
		t.Cleanup(func() {
			time.Sleep(Patience) // go-redis's redials outlast its Close
			s.Virtual.Close()
		})
		test(t, s)
	})
}

// Everywhere runs test in virtual time, and then on each real server.
func Everywhere(t *testing.T, test func(t *testing.T, s Site)) {
	t.Run("miniredis", func(t *testing.T) { InVirtualTime(t, test) })
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		t.Parallel()
		test(t, SiteAt(server.Addr()))
	})
}

// Client returns a new client, closed when the test ends.
func (s Site) Client(t testing.TB) redis.UniversalClient {
	rdb := s.Connect()
	t.Cleanup(func() { _ = rdb.Close() }) // redistest closes its own clients too
	return rdb
}

// A Fleet is the nodes that share one limit, and a ledger of all their calls.
type Fleet struct {
	*ledger
	t       testing.TB
	Site    Site
	Limit   lease.Limit
	options []lease.Option

	Redis redis.UniversalClient // for looking, and for making trouble
	Store *redisstore.Store
}

// NewFleet returns a fleet that has no nodes yet.
func NewFleet(t testing.TB, s Site, limit lease.Limit, options ...lease.Option) *Fleet {
	rdb := s.Client(t)
	return &Fleet{
		ledger: &ledger{}, t: t, Site: s, Limit: limit, options: slices.Concat(s.Options, options),
		Redis: rdb, Store: redisstore.New(rdb),
	}
}

// A Node is a limiter with a client and a network of its own.
type Node struct {
	*lease.Limiter
	Fleet   *Fleet
	Network *faultnet.Network
}

// Join starts a node, whose options follow the fleet's.
func (f *Fleet) Join(options ...lease.Option) *Node {
	n := &Node{Fleet: f, Network: faultnet.New(f.Site.dial)}
	if f.Site.Virtual != nil {
		n.Network.SetLatency(time.Millisecond) // or no time would pass between calls
	}
	s := f.Site
	if s.dial != nil {
		s = siteThrough(n.Network.Dial, s.addr)
	}
	rdb := s.Client(f.t)
	all := append([]lease.Option{lease.WithLogger(slog.New(slog.DiscardHandler))}, f.options...)
	var err error
	n.Limiter, err = lease.New(redisstore.New(rdb), FleetName, f.Limit, append(all, options...)...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		_ = rdb.Close() // first, so that a frozen server does not hold Close
		n.Crash()
	})
	return n
}

// JoinMany starts nodes with the fleet's options.
func (f *Fleet) JoinMany(count int) []*Node {
	nodes := make([]*Node, count)
	for i := range nodes {
		nodes[i] = f.Join()
	}
	return nodes
}

// Bucket reads a key's state from Redis.
func (f *Fleet) Bucket(key string) lease.Bucket {
	f.t.Helper()
	b, err := f.Store.Inspect(f.t.Context(), FleetName, key)
	require.NoError(f.t, err)
	return b
}

// Remaining takes every token that a newcomer can get, and counts them.
// The newcomer leases nothing, so Redis decides each call.
func (f *Fleet) Remaining(key string) int {
	f.t.Helper()
	n := f.Join(lease.WithLeaseSize(1), NoTimeout)
	count := 0
	for n.Take(key, 1) == 1 {
		count++
		require.LessOrEqual(f.t, count, 10*f.Limit.Burst, "the bucket never runs out")
	}
	return count
}

// NeverOver asserts that no window of the ledger exceeds the limit.
func (f *Fleet) NeverOver() {
	f.t.Helper()
	assert.Zero(f.t, f.All().Over(f.Limit), "tokens over the limit in the worst window")
}

// FailedOnlyAsUnavailable asserts that every call with an error was refused for an outage.
func (f *Fleet) FailedOnlyAsUnavailable() {
	f.t.Helper()
	for _, c := range f.All().Failed() {
		require.ErrorIs(f.t, c.Err, lease.ErrUnavailable)
		require.False(f.t, c.Allowed)
	}
}

// Crash ends a node without a word to Redis.
func (n *Node) Crash() {
	n.Network.Cut()
	_ = n.Close() // fails if there was a lease to give back
}

// Call makes one decision and enters it in the ledger.
func (n *Node) Call(key string, cost int) Call {
	c := Call{node: n, Key: key, Cost: cost, Start: time.Now()}
	c.Decision, c.Err = n.AllowN(context.Background(), key, cost)
	return n.Fleet.enter(c)
}

// CallInBackground starts a call, and returns once a script call has been sent.
func (n *Node) CallInBackground(key string) (result func() Call) {
	before := n.Network.Counts().Scripts
	done := make(chan Call, 1)
	go func() { done <- n.Call(key, 1) }()
	Eventually(n.Fleet.t, "the call is sent", func() bool { return n.Network.Counts().Scripts > before })
	return sync.OnceValue(func() Call { return <-done })
}

// Take makes calls that must not fail, and counts those admitted.
func (n *Node) Take(key string, calls int) (admitted int) {
	n.Fleet.t.Helper()
	for range calls {
		c := n.Call(key, 1)
		assert.NoError(n.Fleet.t, c.Err)
		if c.Allowed {
			admitted++
		}
	}
	return admitted
}

// Warm calls until the node holds one more lease, and counts the admissions.
func (n *Node) Warm(key string) (admitted int) {
	n.Fleet.t.Helper()
	before := n.Stats().Leases
	Eventually(n.Fleet.t, "the node holds a lease", func() bool {
		admitted += n.Take(key, 1)
		return n.Stats().Leases > before
	})
	return admitted
}

// Eventually polls on the test's own goroutine, so that done may assert.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// AssertBetween bounds a figure from both sides, inclusively.
func AssertBetween[N int | uint64 | int64 | float64 | time.Duration](t testing.TB, low, got, high N, what string) {
	t.Helper()
	assert.True(t, low <= got && got <= high, "%s: got %v, want %v to %v", what, got, low, high)
}

// NoticeOutage calls a key of no interest until the node declares an outage.
func (n *Node) NoticeOutage() {
	n.Fleet.t.Helper()
	Eventually(n.Fleet.t, "the outage is known", func() bool {
		n.Call("canary", 1)
		return n.Stats().Outage
	})
}

// AwaitRecovery makes no call: the node must find Redis by itself.
func (n *Node) AwaitRecovery() {
	n.Fleet.t.Helper()
	Eventually(n.Fleet.t, "the outage ends", func() bool { return !n.Stats().Outage })
}
