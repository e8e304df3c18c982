package leaserules

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

func quota(t *testing.T, n int) *Rules {
	return mustParse(t, fmt.Sprintf("rules: [{name: a, limit: %d}]", n))
}

func TestVersions(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		ctx, rdb := t.Context(), s.Client(t)
		repository := NewRepository(rdb, redisstore.DefaultPrefix)
		_, err := repository.Current(ctx)
		require.ErrorIs(t, err, ErrNoRules)
		_, err = repository.Put(ctx, quota(t, 1), Edit{Replaces: 4})
		require.Equal(t, &StaleError{Replaces: 4}, err)

		for n := 1; n <= 55; n++ {
			for range 2 { // as a client does that has lost the reply
				v, err := repository.Put(ctx, quota(t, n), Edit{Replaces: n - 1, Author: "ops"})
				require.NoError(t, err)
				require.Equal(t, n, v.Number)
			}
		}
		_, err = repository.Rollback(ctx, 5, Edit{Replaces: 55})
		require.ErrorIs(t, err, ErrNoVersion)
		_, err = repository.Rollback(ctx, 6, Edit{Replaces: 54})
		var stale *StaleError
		require.ErrorAs(t, err, &stale)
		assert.Equal(t, []any{55, "ops"}, []any{stale.Current.Number, stale.Current.Author})
		_, err = repository.Rollback(ctx, 6, Edit{Replaces: 55})
		require.NoError(t, err)

		current, err := repository.Current(ctx)
		require.NoError(t, err)
		assert.Equal(t, quota(t, 6).Text(), current.Text)
		assert.WithinDuration(t, time.Now(), current.Time, time.Hour)
		history, err := repository.History(ctx)
		require.NoError(t, err)
		require.Len(t, history, KeptVersions)
		assert.Equal(t, []any{56, "rollback to version 6", 1, 7}, []any{history[0].Number, history[0].Note, history[0].Rules, history[49].Number})
		assert.EqualValues(t, 1+3*KeptVersions, rdb.HLen(ctx, "tl::rules").Val())
	})
}

func TestOneOfManyEditorsWins(t *testing.T) {
	repository := NewRepository(redistest.Real(t).Client(t), redisstore.DefaultPrefix)
	var editors sync.WaitGroup
	var won atomic.Int32
	for n := range 10 {
		editors.Go(func() {
			if _, err := repository.Put(t.Context(), quota(t, n), Edit{}); err == nil {
				won.Add(1)
			}
		})
	}
	editors.Wait()
	assert.EqualValues(t, 1, won.Load())
}

func TestNodesKeepTheirRulesWhateverBecomesOfRedis(t *testing.T) {
	s := redistest.Real(t, strings.Fields("--user node on >secret ~tl:* +evalsha +eval +time +type +get +set +del +hget +hgetall +hset +hdel +pexpire +persist")...)
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr(), Username: "node", Password: "secret", MaxRetries: -1})
	defer rdb.Close()
	repository := NewRepository(rdb, redisstore.DefaultPrefix)
	var log logBook
	e, err := FromRedis(redisstore.New(rdb), repository, log.option(), WithLimiterOptions(lease.WithStoreTimeout(30*time.Second)))
	require.NoError(t, err)
	defer e.Close()
	await := func(condition func(Status) bool) {
		t.Helper()
		require.Eventually(t, func() bool { return condition(e.Status()) }, 30*time.Second, 10*time.Millisecond)
	}
	putFirst := func(rules *Rules) {
		_, err := repository.Put(t.Context(), rules, Edit{})
		require.NoError(t, err)
		await(func(s Status) bool { return s.Problem == nil && s.Version == 1 && s.Rules.Text() == rules.Text() })
	}

	assert.ErrorIs(t, e.Ready(), ErrNoRules)
	putFirst(quota(t, 2))
	assert.Equal(t, 2, admitted(t, 9, e))

	_, err = repository.Put(t.Context(), &Rules{text: "rules: [{name: a, from_a_later_release: 1}]"}, Edit{Replaces: 1})
	require.NoError(t, err)
	await(func(s Status) bool { return s.Problem != nil })
	assert.Zero(t, admitted(t, 9, e))

	s.Kill()
	await(func(s Status) bool { return strings.Contains(s.Problem.Error(), "reading the rules") })
	s.Restart(t)
	await(func(Status) bool { return log.count(`keeping the last good rules" error="there are no rules`) == 1 })
	assert.NoError(t, e.Ready())
	assert.LessOrEqual(t, admitted(t, 9, e), 2) // the bucket was lost too, but not its limit
	assert.Equal(t, quota(t, 2).Text(), e.Status().Rules.Text())

	putFirst(quota(t, 3)) // version 1 again, with another text
}

func TestOutagePolicies(t *testing.T) {
	s := redistest.Mini(t)
	rdb := s.Client(t)
	store := redisstore.New(rdb)
	require.NoError(t, rdb.Close()) // every call fails at once
	for policy, want := range map[string]int{"refuse": 0, "admit": 9, "local 4": 3} {
		assert.Equal(t, want, admitted(t, 9, enforcing(t, store, "rules: [{name: a, limit: 12/d, on_outage: "+policy+"}]")), policy)
	}
}
