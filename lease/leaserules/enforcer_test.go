package leaserules

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasegrpc"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

var quiet = WithLogger(slog.New(slog.DiscardHandler))

// A logBook keeps what an enforcer logs.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBook) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Count(l.text.Bytes(), []byte(words))
}

func (l *logBook) option() Option { return WithLogger(slog.New(slog.NewTextHandler(l, nil))) }

// enforcing returns a node with rules, or with none if text is empty.
func enforcing(t *testing.T, store lease.Store, text string) *Enforcer {
	e, err := New(store, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close() })
	if text != "" {
		require.NoError(t, e.Use(mustParse(t, text)))
	}
	return e
}

// admitted makes calls on the nodes in turn, and returns how many pass.
func admitted(t *testing.T, calls int, nodes ...*Enforcer) (n int) {
	t.Helper()
	for i := range calls {
		checks, err := nodes[i%len(nodes)].Checks(&Request{})
		require.NoError(t, err)
		if d, _ := lease.AllowAll(t.Context(), checks...); d.Allowed {
			n++
		}
	}
	return n
}

// The bubble fails the test if any limiter's goroutine is left at its end.
func TestChangesUnderLoadDropNoRequestAndGiveNoFreshBurst(t *testing.T) {
	for limit, want := range map[string][2]int64{"40": {40, 40}, "40/d": {40, 40}, "40/m": {45, 47}, "20/s": {215, 220}} {
		synctest.Test(t, func(t *testing.T) {
			version := func(n int) string {
				return fmt.Sprintf("rules: [{name: main, limit: %s, on_outage: local %d}, {name: other%d, limit: %d/s}]", limit, 1+n/2, n/3, 9000+n)
			}
			store := leasetest.NewStore()
			nodes := []*Enforcer{enforcing(t, store, version(0)), enforcing(t, store, version(0))}
			var passed atomic.Int64
			var callers sync.WaitGroup
			for _, node := range nodes {
				callers.Go(func() {
					for range 250 {
						checks, err := node.Checks(&Request{})
						assert.NoError(t, err)
						time.Sleep(40 * time.Millisecond) // the rules change between these two steps
						d, err := lease.AllowAll(t.Context(), checks...)
						if assert.NoError(t, err); d.Allowed {
							passed.Add(1)
						}
					}
				})
			}
			first := func() *lease.Limiter { time.Sleep(time.Millisecond); return nodes[0].Limiters()[0] }()
			for n := range 20 {
				time.Sleep(450 * time.Millisecond)
				require.NoError(t, nodes[n%2].Use(mustParse(t, version(n))))
			}
			callers.Wait()
			assert.GreaterOrEqual(t, passed.Load(), want[0], limit)
			assert.LessOrEqual(t, passed.Load(), want[1], limit)
			_, err := first.Allow(t.Context(), "")
			assert.ErrorIs(t, err, lease.ErrClosed)
		})
	}
}

func TestANewLimitKeepsTheLimiterAndWhatWasSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := enforcing(t, leasetest.NewStore(), "rules: [{name: a, limit: 5/h}, {name: idle, match: {x: y}, limit: 1/s}]")
		assert.Equal(t, 5, admitted(t, 9, e))
		before := e.Limiters()
		require.Len(t, before, 1)

		require.NoError(t, e.Use(mustParse(t, "rules: [{name: a, limit: 8/h}]")))
		assert.Equal(t, 3, admitted(t, 9, e))
		assert.Same(t, before[0], e.Limiters()[0])

		require.NoError(t, e.Use(mustParse(t, "rules: [{name: a, limit: 8/h, shadow: true}]")))
		assert.Equal(t, 9, admitted(t, 9, e))
		assert.EqualValues(t, 9, e.Limiters()[0].Stats().Shadowed)
	})
}

func TestAQuotaFillsAtMidnightInItsZoneAndNotWhenItsRuleChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // starts at midnight UTC, which is 9:00 in Tokyo
		time.Sleep(time.Hour)
		e := enforcing(t, leasetest.NewStore(), "")
		for i, setting := range []string{"", "reset: monthly", "reset: daily", "reset: daily Asia/Tokyo"} {
			require.NoError(t, e.Use(mustParse(t, "rules: [{name: a, limit: 3, "+setting+"}]")))
			assert.Equal(t, []int{3, 0, 0, 0}[i], admitted(t, 9, e), setting)
			time.Sleep(time.Minute)
		}
		time.Sleep(13 * time.Hour)
		assert.Zero(t, admitted(t, 9, e))
		time.Sleep(time.Hour)
		assert.Equal(t, 3, admitted(t, 9, e))
	})
}

func TestAFileIsFollowedAndABadOneLiftsNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	synctest.Test(t, func(t *testing.T) {
		write := func(text string, then time.Duration) {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			time.Sleep(then)
			synctest.Wait()
		}
		write("rules: [{name: a}]", 0)
		_, err := FromFile(leasetest.NewStore(), path)
		require.ErrorContains(t, err, "rules.yaml: line 1")

		var log logBook
		write("rules: [{name: a, limit: 2}]", 0)
		e, err := FromFile(leasetest.NewStore(), path, log.option())
		require.NoError(t, err)
		defer e.Close()
		assert.Equal(t, 2, admitted(t, 9, e))

		write("rules: []", pollInterval) // seen once, as the start of a longer file could be
		assert.Zero(t, admitted(t, 9, e))
		write("", time.Minute)
		assert.ErrorContains(t, e.Status().Problem, "empty")
		require.NoError(t, os.Remove(path))
		time.Sleep(time.Minute)
		assert.Zero(t, admitted(t, 9, e))
		assert.Equal(t, 2, log.count("keeping the last good rules"))

		write("rules: [{name: a, limit: 3}]", 2*time.Second)
		assert.Equal(t, 1, admitted(t, 9, e))
		assert.NoError(t, e.Status().Problem)
	})
}

func TestHTTPAndGRPCShareBucketsWithAServicesOwnLimiter(t *testing.T) {
	store := leasetest.NewStore()
	e := enforcing(t, store, "")
	own, err := lease.New(store, "orders", lease.PerHour(3))
	require.NoError(t, err)
	defer own.Close()

	overHTTP := func(checks leasehttp.Checks) int {
		r, w := httptest.NewRequest(http.MethodPost, "http://shop//shop.Orders/%43reate", nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "secret")
		leasehttp.Middleware(checks)(http.NotFoundHandler()).ServeHTTP(w, r)
		return w.Code
	}
	overGRPC := func() codes.Code {
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "secret", ":authority", "shop:9000"))
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7)}})
		_, err := leasegrpc.UnaryServerInterceptor(e.GRPC())(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/Create"},
			func(context.Context, any) (any, error) { return nil, nil })
		return status.Code(err)
	}
	assert.Equal(t, http.StatusServiceUnavailable, overHTTP(e.HTTP()))
	assert.Equal(t, codes.Unavailable, overGRPC())

	require.NoError(t, e.Use(mustParse(t, `rules: [{name: orders, limit: 3/h, key: header.authorization,
  match: {method: POST, host: shop, path: /shop.Orders/C*, ip: 192.0.2.0/24}}]`)))
	assert.Equal(t, http.StatusNotFound, overHTTP(e.HTTP()))
	assert.Equal(t, http.StatusNotFound, overHTTP(leasehttp.ByHeader(own, "Authorization")))
	assert.Equal(t, codes.OK, overGRPC())
	assert.Equal(t, codes.ResourceExhausted, overGRPC())
	assert.Equal(t, http.StatusTooManyRequests, overHTTP(e.HTTP()))
}

func TestABadLimiterOptionIsReportedAtOnce(t *testing.T) {
	_, err := New(leasetest.NewStore(), WithLimiterOptions(lease.WithMaxKeys(0)))
	assert.ErrorContains(t, err, "number of keys")
}
