package lease_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// quietTime is long enough for idle nodes to give back all that they hold.
const quietTime = 3 * ttl

// refillIn is the tokens that a limit yields in d, rounded up.
func refillIn(limit lease.Limit, d time.Duration) int {
	return int(math.Ceil(float64(limit.Rate) * d.Seconds()))
}

// timeToRefill is how long a limit takes to yield n tokens.
func timeToRefill(limit lease.Limit, n int) time.Duration {
	return time.Duration(float64(n) / float64(limit.Rate) * float64(time.Second))
}

// slackOf is how far the promises let a node's view lag behind one central bucket.
func slackOf(limit lease.Limit) int { return limit.Burst/10 + refillIn(limit, ttl) }

// eachInWorld runs a subtest for each case, in a world of its own.
func eachInWorld[C any](t *testing.T, cases []C, test func(w *world, c C)) {
	for _, c := range cases {
		t.Run(fmt.Sprint(c), func(t *testing.T) { inWorld(t, func(w *world) { test(w, c) }) })
	}
}

// eachFleet runs a subtest for each limit on each number of nodes.
func eachFleet(t *testing.T, limits []lease.Limit, sizes []int, test func(w *world, limit lease.Limit, nodes []*lease.Limiter)) {
	for _, limit := range limits {
		t.Run(limit.String(), func(t *testing.T) {
			eachInWorld(t, sizes, func(w *world, size int) { test(w, limit, w.nodes(size, limit)) })
		})
	}
}

func (w *world) nodes(count int, limit lease.Limit, options ...lease.Option) []*lease.Limiter {
	nodes := make([]*lease.Limiter, count)
	for i := range nodes {
		nodes[i] = w.node(limit, options...)
	}
	return nodes
}

// nodeOn is a node that has its own way to the store.
func (w *world) nodeOn(store lease.Store, limit lease.Limit, options ...lease.Option) *lease.Limiter {
	l, err := lease.New(store, "api", limit, append(options, lease.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(w, err)
	w.Cleanup(func() { _ = l.Close() })
	return l
}

// inTurn makes calls on each node in turn, a gap apart, and counts those admitted.
func (w *world) inTurn(nodes []*lease.Limiter, calls int, gap time.Duration) (admitted int) {
	for i := range calls {
		admitted += w.take(nodes[i%len(nodes)], key, 1)
		time.Sleep(gap)
	}
	return admitted
}

// takeAll empties the bucket through one node, in few calls, and counts the tokens.
func (w *world) takeAll(l *lease.Limiter) (tokens int) {
	for n := 1 << 27; n > 0; n /= 2 {
		d, err := l.AllowN(w.Context(), key, n)
		if !errors.Is(err, lease.ErrExceedsBurst) {
			require.NoError(w, err)
		}
		if d.Allowed {
			tokens += n
		}
	}
	return tokens
}

// takeRest lets the nodes fall idle, and counts what a newcomer can then take.
// The newcomer leases nothing, so the count is the store's.
func (w *world) takeRest(limit lease.Limit) int {
	time.Sleep(quietTime)
	return w.takeAll(w.node(limit, lease.WithLeaseSize(1)))
}

func (w *world) mustTake(l *lease.Limiter, n int) {
	w.Helper()
	d, err := l.AllowN(w.Context(), key, n)
	require.NoError(w, err)
	require.True(w, d.Allowed, "a call for %d was refused", n)
}

// aboutRight checks a count that only the limit's refill so far may have raised.
func (w *world) aboutRight(limit lease.Limit, want, got int) {
	w.Helper()
	between(w, want, got, want+refillIn(limit, w.elapsed()))
}
