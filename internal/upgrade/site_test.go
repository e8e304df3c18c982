package upgrade_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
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
	"github.com/tokenlease/tokenlease/redisstore"
)

const (
	name = "api"
	// patience is long, so that a busy machine causes no timeout and lapses no lease.
	patience = time.Minute
)

// site is one test's key on one Redis.
type site struct {
	*testing.T
	key   string
	start time.Time
	addr  string
	dial  faultnet.DialFunc
	// Only in virtual time can a test count on how many calls it gets to make.
	virtual bool
}

// everywhere runs each case in virtual time, and then on each real server.
func everywhere[C any](t *testing.T, cases map[string]C, test func(s site, c C)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) {
		for key, c := range cases {
			t.Run(key, func(t *testing.T) { inVirtualTime(t, func(s site) { test(s, c) }) })
		}
	})
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		// The cases mostly sleep, so they all run at once, each on a key of its own.
		done := make(chan struct{})
		for key, c := range cases {
			go func() {
				defer func() { done <- struct{}{} }()
				t.Run(key, func(t *testing.T) { test(site{T: t, key: key, start: time.Now(), addr: server.Addr()}, c) })
			}()
		}
		for range cases {
			<-done
		}
	})
}

func inVirtualTime(t *testing.T, test func(s site)) {
	synctest.Test(t, func(t *testing.T) {
		server := miniredis.NewMiniRedis()
		server.ClockTTL(true)
		t.Cleanup(func() {
			time.Sleep(patience) // The client's redials outlast its Close.
			server.Close()
		})
		test(site{
			T: t, key: "user:42", start: time.Now(), virtual: true,
			addr: "127.0.0.1:0", // This is never dialled. A host name would be resolved outside the bubble.
			// The network buffers what is written, as a pipeline needs.
			dial: faultnet.New(func(context.Context, string, string) (net.Conn, error) { return server.Dial() }).Dial,
		})
	})
}

func (s site) client() *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr: s.addr, Dialer: s.dial, ReadTimeout: patience,
		// This handshake holds a mutex while it waits, and that stops virtual time.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	s.Cleanup(func() { _ = client.Close() })
	return client
}

// refill is the most that a limit can have yielded since the test began.
func (s site) refill(limit lease.Limit) int { return yield(limit, time.Since(s.start)) }

func yield(limit lease.Limit, d time.Duration) int {
	return int(math.Ceil(float64(limit.Rate) * d.Seconds()))
}

func (s site) between(low, got, high int, what string) {
	s.Helper()
	assert.True(s, low <= got && got <= high, "%s: got %d, want %d to %d", what, got, low, high)
}

func quota(n int) lease.Limit { return lease.Limit{Burst: n} }

// node is a member of the fleet, of either release. Any error fails the test.
type node interface {
	allow() bool
	charge(n int)
	refund(n int)
	override(limit lease.Limit, d time.Duration)
	pause(d time.Duration)
	clear()
	holdsLease() bool
	leave()
}

// newNode is a node of this release.
type newNode struct {
	site
	limiter *lease.Limiter
}

func (s site) newNode(limit lease.Limit, options ...lease.Option) newNode {
	options = append([]lease.Option{lease.WithStoreTimeout(patience), lease.WithLogger(slog.New(slog.DiscardHandler))}, options...)
	limiter, err := lease.New(redisstore.New(s.client()), name, limit, options...)
	require.NoError(s, err)
	s.Cleanup(func() { _ = limiter.Close() })
	return newNode{s, limiter}
}

func (n newNode) allow() bool { return n.take(1) }

// take counts a call for more than the burst as refused, since a block makes every call one.
func (n newNode) take(tokens int) bool {
	d, err := n.limiter.AllowN(n.Context(), n.key, tokens)
	if !errors.Is(err, lease.ErrExceedsBurst) {
		require.NoError(n, err)
	}
	return d.Allowed
}

// takeAll takes what the bucket has, up to takeAllMost, in few calls.
func (n newNode) takeAll() (tokens int) {
	for size := (takeAllMost + 1) / 2; size > 0; size /= 2 {
		if n.take(size) {
			tokens += size
		}
	}
	return tokens
}

const takeAllMost = 1<<14 - 1

func (n newNode) inspect() lease.Bucket {
	b, err := n.limiter.Inspect(n.Context(), n.key)
	require.NoError(n, err)
	return b
}

func (n newNode) charge(tokens int) { require.NoError(n, n.limiter.Charge(n.Context(), n.key, tokens)) }
func (n newNode) refund(tokens int) { require.NoError(n, n.limiter.Refund(n.Context(), n.key, tokens)) }

func (n newNode) override(limit lease.Limit, d time.Duration) {
	require.NoError(n, n.limiter.Override(n.Context(), n.key, limit, d))
}

func (n newNode) pause(d time.Duration) { require.NoError(n, n.limiter.Pause(n.Context(), n.key, d)) }
func (n newNode) clear()                { require.NoError(n, n.limiter.ClearOverride(n.Context(), n.key)) }
func (n newNode) holdsLease() bool      { return n.limiter.Stats().Leases > 0 }

func (n newNode) leave() {
	require.NoError(n, n.limiter.Close())
	assert.Zero(n, n.limiter.Stats().SyncErrors)
}
