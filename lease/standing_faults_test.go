package lease_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestARollingRestartCostsAUserNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.PerMinute(100)
		nodes := w.busyFleet(8, limit)
		for i, old := range nodes {
			w.take(old, fmt.Sprint("heavy", i), 6)
			require.NoError(w, old.Close())
			nodes[i] = w.busyNode(limit)
			time.Sleep(500 * ms)
		}
		assert.Equal(w, 100, w.drain(nodes, key))
		between(w, 94, w.drain(nodes, "heavy7"), 95)
		time.Sleep(time.Second)
		for _, l := range nodes {
			between(w, 1.0/8, l.Stats().Standing.Share, 1.0/8)
		}
	})
}

// cuttable is one node's link to the world.
type cuttable struct {
	*world
	cut atomic.Bool
	// refuses says which requests fail while the link is cut.
	refuses func(*lease.Exchange) bool
}

func (c *cuttable) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	var passed []*lease.Exchange
	for _, e := range exchanges {
		if c.cut.Load() && c.refuses(e) {
			e.Err = errors.New("cut off")
		} else {
			passed = append(passed, e)
		}
	}
	if len(passed) > 0 {
		c.world.Sync(ctx, passed)
	}
}

func (w *world) cuttableNode(limit lease.Limit, refuses func(*lease.Exchange) bool, options ...lease.Option) (*lease.Limiter, *cuttable) {
	link := &cuttable{world: w, refuses: refuses}
	l, err := lease.New(link, "api", limit, append([]lease.Option{lease.WithStandingLease(), lease.WithLogger(slog.New(slog.DiscardHandler))}, options...)...)
	require.NoError(w, err)
	w.Cleanup(func() { _ = l.Close() })
	w.visit(l)
	return l, link
}

func TestACrashCostsOneShareForAWhileAndDelaysNobodyLong(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.PerMinute(100)
		_, link := w.cuttableNode(limit, func(*lease.Exchange) bool { return true })
		nodes := []*lease.Limiter{w.busyNode(limit), w.busyNode(limit), w.busyNode(limit)}
		time.Sleep(5 * time.Second)
		link.cut.Store(true)

		admitted, longest := w.burst(nodes, "at once", 130)
		assert.Equal(w, 50+3*12, admitted) // the store's part, and the whole tokens of the others' shares
		between(w, storeTimeout/2, longest, storeTimeout)
		time.Sleep(ttl)
		between(w, 87, w.drain(nodes, "soon after"), 88)
		time.Sleep(40 * time.Second)
		assert.Equal(w, 100, w.drain(nodes, "later"))
		time.Sleep(30 * time.Second)
		between(w, 1.0/3, nodes[0].Stats().Standing.Share, 1.0/3)
	})
}

func TestSharesOutlastAnOutageByATTLAndComeBack(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerMinute(100), lease.WithOutagePolicy(lease.FailOpen))
		w.setAway(errors.New("away"))
		time.Sleep(ttl * 3 / 4)
		assert.Equal(w, lease.WithinLimit, w.allow(nodes[0], key).Reason)
		time.Sleep(ttl / 4)
		assert.Equal(w, lease.OutageOpen, w.allow(nodes[0], key).Reason)
		time.Sleep(5 * time.Second)
		w.setAway(nil)
		time.Sleep(ttl)
		between(w, 0.5, nodes[0].Stats().Standing.Share, 0.5)
		assert.Equal(w, 100, w.drain(nodes, "after"))
	})
}

func TestAKeyWhoseRosterIsAwayMeetsTheOutagePolicy(t *testing.T) {
	inWorld(t, func(w *world) {
		l, link := w.cuttableNode(lease.PerMinute(100), func(e *lease.Exchange) bool { return e.Request.Heartbeat != nil })
		link.cut.Store(true)
		assert.Equal(w, 50, w.take(l, key, 50))
		start := time.Now()
		_, err := l.Allow(w.Context(), key)
		assert.ErrorIs(w, err, lease.ErrUnavailable)
		assert.ErrorIs(w, l.WaitN(w.Context(), key, 20), lease.ErrUnavailable)
		between(w, roundTrip, time.Since(start), storeTimeout)
	})
}

func TestANodeIsAMemberOnlyWhileThatPays(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerMinute(100), lease.WithStandingLease())
		offer := func(perSecond int, d time.Duration) (syncs int) {
			before, _ := w.counts()
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second / time.Duration(perSecond)) {
				w.allow(l, visitor())
			}
			after, _ := w.counts()
			return after - before
		}
		between(w, 290, offer(30, 10*time.Second), 300)
		offer(100, 5*time.Second)
		between(w, 79, offer(30, 10*time.Second), 81)
		offer(2, 30*time.Second)
		between(w, 20, offer(2, 10*time.Second), 20)
		assert.Zero(w, l.Stats().Standing.Share)
	})
}

func TestOnlyAsManyNodesJoinAsTheBurstHasRoomFor(t *testing.T) {
	inWorld(t, func(w *world) {
		var nodes []*lease.Limiter
		for range 6 {
			nodes = append(nodes, w.busyNode(lease.PerMinute(8)))
		}
		time.Sleep(5 * time.Second)
		members := 0
		for _, l := range nodes {
			if l.Stats().Standing.Admitted > 0 {
				members++
			}
		}
		assert.Equal(w, 4, members)
		assert.Equal(w, 8, w.drain(nodes, key))
	})
}

func TestFloodsOfKeysFallBackToTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		const maxKeys = 200
		nodes := w.busyFleet(2, lease.PerMinute(100), lease.WithMaxKeys(maxKeys))
		for range 2 * maxKeys {
			assert.True(w, w.allow(nodes[0], visitor()).Allowed)
		}
		between(w, maxKeys*3/4, nodes[0].Stats().Standing.Keys, maxKeys)

		for i := range maxKeys + 20 {
			require.NoError(w, nodes[0].Override(w.Context(), fmt.Sprint(key, i), lease.Blocked, time.Minute))
		}
		time.Sleep(ttl)
		assert.Equal(w, maxKeys, nodes[1].Stats().Standing.RecalledKeys)
		for i := range maxKeys + 20 {
			assert.False(w, w.allow(nodes[1], fmt.Sprint(key, i)).Allowed)
		}
		assert.Equal(w, 100, w.drain(nodes, "heavy"))
	})
}

func TestAFullRosterRecallsEveryKey(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.PerMinute(100)
		nodes := w.busyFleet(2, limit)
		long := func(i int) string { return fmt.Sprint(strings.Repeat("k", 1000), i) }
		const overrides = 1600 // of which about 1,500 fit
		for i := range overrides {
			require.NoError(w, nodes[0].Override(w.Context(), long(i), lease.Blocked, time.Hour))
		}
		time.Sleep(ttl)
		assert.Zero(w, nodes[1].Stats().Standing.Share)
		between(w, 1400, nodes[1].Stats().Standing.RecalledKeys, overrides-1)
		assert.False(w, w.allow(nodes[1], long(overrides-1)).Allowed)
		assert.Equal(w, 100, w.drain(nodes, key))
	})
}

// lockedBuffer is a log that the test reads while the limiter writes.
type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func (b *lockedBuffer) text() string {
	b.Lock()
	defer b.Unlock()
	return b.String()
}

func TestANodeThatCannotSurveyTakesNoShareAndSaysWhy(t *testing.T) {
	inWorld(t, func(w *world) {
		var log lockedBuffer
		l, link := w.cuttableNode(lease.PerMinute(100), func(e *lease.Exchange) bool { return e.Request.Survey },
			lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		link.cut.Store(true)
		time.Sleep(8 * time.Second)
		assert.Zero(w, l.Stats().Standing.Admitted)
		assert.Contains(w, log.text(), "cannot be scanned")
		assert.Equal(w, 100, w.take(l, key, 130))
		link.cut.Store(false)
		time.Sleep(10 * time.Second)
		assert.Positive(w, l.Stats().Standing.Admitted)
	})
}

func TestNodesThatDisagreeOnTheOptionSaySo(t *testing.T) {
	inWorld(t, func(w *world) {
		var log lockedBuffer
		logger := lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))
		with, without := w.node(lease.PerMinute(100), logger, lease.WithStandingLease()), w.node(lease.PerMinute(100), logger)
		require.NoError(w, without.Pause(w.Context(), key, ms))
		time.Sleep(ms / 2)
		w.take(with, key, 3)
		time.Sleep(ms)
		assert.NotContains(w, log.text(), "disagree")
		w.take(without, key, 1)
		time.Sleep(ms)
		assert.Contains(w, log.text(), "disagree on WithStandingLease")
	})
}

func TestTheStandingLeaseRefusesOptionsThatItCannotHonour(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, option := range []lease.Option{lease.WithLeaseSize(10), lease.WithWarmUp(time.Minute)} {
			_, err := lease.New(w, "api", lease.PerMinute(100), lease.WithStandingLease(), option)
			assert.ErrorContains(w, err, "WithStandingLease cannot be used with")
		}
	})
}

func TestClosingANodeWithManyKeysHoldsUpNoRecall(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, lease.PerMinute(100))
		for range 3000 {
			w.take(nodes[0], visitor(), 10)
		}
		w.setDelay(100 * ms) // so that the top-ups take several heartbeats
		heartbeats := nodes[0].Stats().Standing.Heartbeats
		require.NoError(w, nodes[0].Close())
		between(w, 3, nodes[0].Stats().Standing.Heartbeats-heartbeats, 10)
		w.setDelay(0)
		assert.Equal(w, 100, w.drain(nodes[1:], key))
	})
}

func TestARecallIsCompletedByANodeThatClosesOrEvictsItsKey(t *testing.T) {
	limit := lease.PerMinute(100)
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, limit)
		require.NoError(w, nodes[0].Charge(w.Context(), key, 200))
		require.NoError(w, nodes[0].Close())
		time.Sleep(90 * time.Second)
		assert.Equal(w, 50, w.drain(nodes[1:], key))
	})
	inWorld(t, func(w *world) {
		nodes := w.busyFleet(2, limit, lease.WithMaxKeys(20))
		d, err := nodes[0].AllowN(w.Context(), key, 50)
		require.True(w, d.Allowed, err)
		for range 25 {
			_, err = nodes[0].AllowN(w.Context(), visitor(), 26)
			require.NoError(w, err)
		}
		time.Sleep(31 * time.Second)
		assert.Equal(w, 100, w.drain(nodes, key))
	})
}

// besideACrash returns a member of a roster whose other member has just crashed.
func (w *world) besideACrash(options ...lease.Option) *lease.Limiter {
	_, link := w.cuttableNode(lease.PerMinute(100), func(*lease.Exchange) bool { return true }, options...)
	l := w.busyNode(lease.PerMinute(100), options...)
	time.Sleep(5 * time.Second)
	link.cut.Store(true)
	return l
}

func TestARecallThatIsHeldUpNeitherHurriesHeartbeatsNorHoldsUpClose(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.besideACrash(lease.WithLeaseTTL(30 * time.Second))
		d, err := l.AllowN(w.Context(), key, 80)
		require.False(w, d.Allowed, err)
		before := l.Stats().Standing.Heartbeats
		time.Sleep(10 * time.Second)
		between(w, 79, l.Stats().Standing.Heartbeats-before, 81)

		require.NoError(w, l.Charge(w.Context(), "debtor", 200))
		start := time.Now()
		require.NoError(w, l.Close())
		between(w, storeTimeout, time.Since(start), 3*storeTimeout)
	})
}

func TestACallWaitsForARecallNoLongerThanTheStoreTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.besideACrash()
		time.AfterFunc(200*ms, func() { w.setAway(errFrozen) })
		start := time.Now()
		d, _ := l.AllowN(w.Context(), key, 80)
		assert.False(w, d.Allowed)
		assert.Equal(w, storeTimeout, time.Since(start))
		w.setAway(nil)
	})
}

func TestAnOutageOfTheRosterIsForgottenWithItsRecalls(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.PerMinute(100), lease.WithStandingLease())
		time.AfterFunc(roundTrip/2, func() { w.setAway(errors.New("away")) })
		_, err := l.AllowN(w.Context(), "before", 20)
		require.NoError(w, err)
		time.Sleep(2 * time.Minute)
		w.setAway(nil)
		time.Sleep(time.Second)
		d, err := l.AllowN(w.Context(), key, 60)
		assert.True(w, d.Allowed, err)
	})
}

func TestAMemberWhoseFirstCallsWereLargeStillGetsAShare(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.node(lease.PerMinute(100), lease.WithStandingLease())
		for range 25 {
			_, err := first.AllowN(w.Context(), visitor(), 10)
			require.NoError(w, err)
		}
		w.visit(first)
		w.busyNode(lease.PerMinute(100))
		time.Sleep(1500 * ms)
		between(w, 0.1, first.Stats().Standing.Share, 0.19) // too small for its first calls
	})
}
