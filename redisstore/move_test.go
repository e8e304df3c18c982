package redisstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// movable is one key of a quota of 100, on either side of a move.
type movable struct {
	t      *testing.T
	client redis.UniversalClient
	store  *redisstore.Store
	key    string
}

func movables(t *testing.T, client redis.UniversalClient) (source, target movable) {
	store := redisstore.New(client)
	return movable{t, client, store, t.Name() + " old"}, movable{t, client, store, t.Name() + " new"}
}

// eachMove runs the cases on each server, every one with two keys of its own.
func eachMove(t *testing.T, cases map[string]func(t *testing.T, source, target movable)) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		for name, test := range cases {
			t.Run(name, func(t *testing.T) {
				source, target := movables(t, s.Client(t))
				test(t, source, target)
			})
		}
	})
}

func (m movable) sync(r request) reply {
	m.t.Helper()
	r.Name, r.Key, r.Limit, r.TTL, r.Node, r.Seq = "api", m.key, quota, time.Hour, newNode(), 1
	s := &protocol.Exchange{Request: r}
	m.store.Sync(m.t.Context(), []*protocol.Exchange{s})
	require.NoError(m.t, s.Err)
	return s.Reply
}

func (m movable) charge(tokens float64) { m.sync(request{Report: report{Owed: tokens}}) }

func (m movable) apply(change lease.Change) {
	m.t.Helper()
	require.NoError(m.t, m.store.Apply(m.t.Context(), "api", m.key, change))
}

func (m movable) override(burst int, period time.Duration) {
	m.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Limit{Burst: burst}, For: period})
}

func (m movable) pause(period time.Duration) { m.apply(lease.Change{Op: lease.OpPause, For: period}) }

func (m movable) clear() { m.apply(lease.Change{Op: lease.OpClear}) }

func (m movable) inspect() lease.Bucket {
	m.t.Helper()
	state, err := m.store.Inspect(m.t.Context(), "api", m.key)
	require.NoError(m.t, err)
	return state
}

func (m movable) redisKey() string { return m.store.Key("api", m.key) }

func (m movable) tryMoveTo(target movable) error {
	return m.store.Move(m.t.Context(), "api", m.key, target.key)
}

func (m movable) moveTo(target movable) {
	m.t.Helper()
	require.NoError(m.t, m.tryMoveTo(target))
	assert.Zero(m.t, m.inspect(), "the old key")
}

func quotaAt(level float64) lease.Bucket {
	return lease.Bucket{Stored: true, Limit: lease.Limit{Burst: quota.Burst}, Level: level}
}

func overriddenAt(burst int, level float64) lease.Bucket {
	return lease.Bucket{Stored: true, Limit: lease.Limit{Burst: burst}, Level: level, Overridden: true, OverrideFor: lease.Never}
}

// assertTimeLeft allows for the time that the test has taken, which is far less than an hour.
func assertTimeLeft(t *testing.T, want, got time.Duration) {
	t.Helper()
	assert.LessOrEqual(t, got, want)
	assert.Greater(t, got, want-time.Hour)
}

func TestMoveOntoAMissingKeyBringsEverything(t *testing.T) {
	eachMove(t, map[string]func(t *testing.T, source, target movable){
		"level": func(t *testing.T, source, target movable) {
			source.charge(30)
			source.moveTo(target)
			assert.Equal(t, quotaAt(70), target.inspect())
			assert.EqualValues(t, -1, target.client.PTTL(t.Context(), target.redisKey()).Val(), "a quota must not expire")
			assert.Equal(t, 70, target.sync(request{Take: []int{71, 70, 1}}).Spent)
		},
		"debt": func(t *testing.T, source, target movable) {
			source.charge(130)
			source.moveTo(target)
			assert.Equal(t, quotaAt(-30), target.inspect())
		},
		"a larger override": func(t *testing.T, source, target movable) {
			source.override(500, lease.Never)
			source.charge(60)
			source.moveTo(target)
			assert.Equal(t, overriddenAt(500, 440), target.inspect())
			target.clear()
			assert.Equal(t, quotaAt(40), target.inspect())
		},
		"an override that has used more than the limit beneath": func(t *testing.T, source, target movable) {
			source.override(500, lease.Never)
			source.charge(320)
			source.moveTo(target)
			assert.Equal(t, overriddenAt(500, 180), target.inspect())
		},
		"a pause and a timed override": func(t *testing.T, source, target movable) {
			source.charge(30)
			source.override(500, 48*time.Hour)
			source.pause(24 * time.Hour)
			source.moveTo(target)
			got := target.inspect()
			assert.EqualValues(t, 470, got.Level)
			assertTimeLeft(t, 48*time.Hour, got.OverrideFor)
			assertTimeLeft(t, 24*time.Hour, got.PausedFor)
			assert.Zero(t, target.sync(request{Take: []int{1}}).Spent)
		},
		"a lease counts as spent": func(t *testing.T, source, target movable) {
			require.EqualValues(t, 20, source.sync(ask(1, 1, 20, 0)).Lease.Granted)
			source.moveTo(target)
			assert.Equal(t, quotaAt(80), target.inspect())
		},
	})
}

func TestMoveOntoAKeyInUseAddsUp(t *testing.T) {
	eachMove(t, map[string]func(t *testing.T, source, target movable){
		"levels": func(t *testing.T, source, target movable) {
			source.charge(30)
			target.charge(25)
			source.moveTo(target)
			assert.Equal(t, quotaAt(45), target.inspect())
		},
		"into debt": func(t *testing.T, source, target movable) {
			source.charge(70)
			target.charge(60)
			source.moveTo(target)
			assert.Equal(t, quotaAt(-30), target.inspect())
		},
		"the override comes along": func(t *testing.T, source, target movable) {
			source.override(500, lease.Never)
			source.charge(60)
			target.charge(25)
			source.moveTo(target)
			assert.Equal(t, overriddenAt(500, 415), target.inspect())
			target.clear()
			assert.Equal(t, quotaAt(15), target.inspect())
		},
		"the target keeps its own override": func(t *testing.T, source, target movable) {
			source.override(500, lease.Never)
			source.charge(160)
			target.override(300, lease.Never)
			target.charge(25)
			source.moveTo(target)
			assert.Equal(t, overriddenAt(300, 115), target.inspect())
		},
		"the source has the longer pause": func(t *testing.T, source, target movable) {
			source.pause(48 * time.Hour)
			target.pause(24 * time.Hour)
			source.moveTo(target)
			assertTimeLeft(t, 48*time.Hour, target.inspect().PausedFor)
		},
		"the target has the longer pause": func(t *testing.T, source, target movable) {
			source.pause(24 * time.Hour)
			target.pause(48 * time.Hour)
			source.moveTo(target)
			assertTimeLeft(t, 48*time.Hour, target.inspect().PausedFor)
		},
		"the target keeps its lease": func(t *testing.T, source, target movable) {
			source.charge(30)
			require.EqualValues(t, 20, target.sync(ask(1, 1, 20, 0)).Lease.Granted)
			source.moveTo(target)
			got := target.inspect()
			assert.EqualValues(t, 50, got.Level)
			require.Len(t, got.Leases, 1)
			assert.EqualValues(t, 20, got.Leases[0].Cap)
		},
	})
}

var errNoDelete = errors.New("the connection broke before the delete")

// withoutDelete is a client whose DEL never reaches the server.
type withoutDelete struct{ redis.UniversalClient }

func (withoutDelete) Del(context.Context, ...string) *redis.IntCmd {
	return redis.NewIntResult(0, errNoDelete)
}

func TestAMoveThatIsCutShortAndRunAgainCountsOnce(t *testing.T) {
	cutShort := func(t *testing.T, source, target movable) {
		source.store = redisstore.New(withoutDelete{source.client})
		require.ErrorIs(t, source.tryMoveTo(target), errNoDelete)
		require.Equal(t, quotaAt(70), source.inspect())
	}
	eachMove(t, map[string]func(t *testing.T, source, target movable){
		"onto a missing key": func(t *testing.T, source, target movable) {
			source.charge(30)
			cutShort(t, source, target)
			assert.Equal(t, quotaAt(70), target.inspect())
			source.moveTo(target)
			assert.Equal(t, quotaAt(70), target.inspect())
		},
		"onto a key that is used before and in between": func(t *testing.T, source, target movable) {
			source.charge(30)
			target.charge(25)
			cutShort(t, source, target)
			target.charge(5)
			cutShort(t, source, target)
			source.moveTo(target)
			assert.Equal(t, quotaAt(40), target.inspect())
		},
	})
}

func TestMoveWithNothingToMoveChangesNothing(t *testing.T) {
	eachMove(t, map[string]func(t *testing.T, source, target movable){
		"a missing key": func(t *testing.T, source, target movable) {
			source.moveTo(target)
			assert.Zero(t, target.inspect())
		},
		"onto itself": func(t *testing.T, source, _ movable) {
			source.charge(30)
			require.NoError(t, source.tryMoveTo(source))
			assert.Equal(t, quotaAt(70), source.inspect())
		},
	})
}

func TestMoveLeavesBothKeysAloneIfOneIsABadBucket(t *testing.T) {
	check := func(t *testing.T, good, bad movable, move func() error) {
		good.charge(30)
		for text, cause := range map[string]string{"hello": "foreign data", `2,"anything"`: "format version 2"} {
			require.NoError(t, bad.client.Set(t.Context(), bad.redisKey(), text, 0).Err())
			err := move()
			require.ErrorIs(t, err, lease.ErrBadBucket)
			assert.ErrorContains(t, err, cause)
			assert.Equal(t, text, bad.client.Get(t.Context(), bad.redisKey()).Val())
			assert.Equal(t, quotaAt(70), good.inspect())
		}
	}
	eachMove(t, map[string]func(t *testing.T, source, target movable){
		"source": func(t *testing.T, source, target movable) {
			check(t, target, source, func() error { return source.tryMoveTo(target) })
		},
		"target": func(t *testing.T, source, target movable) {
			check(t, source, target, func() error { return source.tryMoveTo(target) })
		},
	})
}

func TestMoveCrossesShards(t *testing.T) {
	cluster := redistest.Cluster(t)
	source, target := movables(t, cluster.Client(t))
	for cluster.ShardOf(t, source.redisKey()) == cluster.ShardOf(t, target.redisKey()) {
		target.key += "+"
	}
	source.charge(30)
	target.charge(25)
	source.moveTo(target)
	assert.Equal(t, quotaAt(45), target.inspect())
}
