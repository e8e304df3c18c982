package localcache_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
	"github.com/tokenlease/tokenlease/redisstore"
)

// This file tests what happens to a sync in flight when its entry is closed or evicted.

const quota = 1000

// manualNode is a cache on a stopped clock, whose syncs wait in sent for the test.
type manualNode struct {
	*localcache.Cache
	t     *testing.T
	store *redisstore.Store
	sent  chan *localcache.Sync
}

func stoppedStore() *redisstore.Store {
	return redisstore.New(luaredis.New(func() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }))
}

func newManualNode(t *testing.T, store *redisstore.Store, maxKeys int) *manualNode {
	n := &manualNode{t: t, store: store, sent: make(chan *localcache.Sync, 8)}
	n.Cache = localcache.New(localcache.Config{
		Name: limiterName, Node: protocol.NewNodeID(1), LeaseSize: 20, MaxKeys: maxKeys,
		TTL: localcache.DefaultTTL, Timeout: localcache.DefaultTimeout,
		Limit: func(string) (protocol.Limit, localcache.Time, error) {
			return protocol.Limit{Burst: quota}, origin, nil
		},
		Now:  func() localcache.Time { return origin },
		Send: func(s *localcache.Sync) { n.sent <- s },
		Wake: func(localcache.Time) {},
	})
	return n
}

func (n *manualNode) take(key string, tokens int) *localcache.Call {
	c := &localcache.Call{Kind: localcache.Take, N: tokens, Notify: func() {}}
	if s, _ := n.Do(key, c); s != nil {
		n.sent <- s
	}
	return c
}

// answered runs the one sync that has been sent in the store, and leaves it to be finished.
func (n *manualNode) answered() *localcache.Sync {
	n.t.Helper()
	require.Len(n.t, n.sent, 1)
	s := <-n.sent
	n.store.Sync(n.t.Context(), []*protocol.Exchange{s.Message()})
	require.NoError(n.t, s.Err)
	require.False(n.t, s.Reply.Repeat, "the store has seen the number %d before", s.Request.Seq)
	return s
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// If the reply comes first, Close starts the give-back, and otherwise the reply does. The
// count of what Close waits for must not touch zero between the one sync and the next.
func TestCloseSignalsOnlyAfterTheLastGiveBack(t *testing.T) {
	store := stoppedStore()
	for round := range 300 {
		n, key := newManualNode(t, store, 1), fmt.Sprint(round)
		for range callsToHeat - 1 {
			n.take(key, 1)
			n.answered().Finish()
		}
		n.take(key, 1)
		bringsLease := n.answered()
		require.Positive(t, bringsLease.Reply.Lease.Granted)

		var settled <-chan struct{}
		racers := []func(){bringsLease.Finish, func() { settled = n.Close() }}
		var race sync.WaitGroup
		race.Go(racers[round%2])
		race.Go(racers[1-round%2])
		race.Wait()

		giveBack := n.answered()
		require.False(t, isClosed(settled), "Close signalled with a give-back in flight")
		giveBack.Finish()
		require.True(t, isClosed(settled))
		require.Empty(t, n.sent)
		require.NoError(t, n.Unreturned())

		bucket, err := store.Inspect(t.Context(), limiterName, key)
		require.NoError(t, err)
		require.Empty(t, bucket.Leases)
		require.EqualValues(t, quota-callsToHeat, bucket.Level)
	}
}

// A second entry for the key would start a sync of its own beside the first. The store would
// take one of the two for a repeat, or take back tokens that a caller has been given.
func TestAKeyEvictedDuringASyncKeepsItsOneEntry(t *testing.T) {
	n := newManualNode(t, stoppedStore(), 1)
	firstCall := n.take("a", 1)
	first := n.answered()

	n.take("b", 1)
	n.answered().Finish()
	require.EqualValues(t, 1, n.Stats().Evictions)

	secondCall := n.take("a", 2)
	require.Empty(t, n.sent, "the call must queue behind the sync in flight")
	require.Equal(t, 1, n.Stats().Keys)
	require.False(t, n.Knows("b"), "taking the key back must make room for it")

	first.Finish()
	second := n.answered()
	second.Finish()
	require.Greater(t, second.Request.Seq, first.Request.Seq)
	require.True(t, firstCall.Verdict.Admitted)
	require.True(t, secondCall.Verdict.Admitted)

	// With nothing in flight the entry does go, and its successor counts on from it.
	n.take("b", 1)
	n.answered().Finish()
	require.False(t, n.Knows("a"))
	n.take("a", 4)
	third := n.answered()
	require.Greater(t, third.Request.Seq, second.Request.Seq)
	require.EqualValues(t, quota-1-2-4, third.Reply.Level)
}
