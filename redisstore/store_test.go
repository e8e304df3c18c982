package redisstore_test

import (
	"context"
	"fmt"
	"strings"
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

// takeOne syncs the keys in one batch, each for one token of a quota.
func takeOne(t *testing.T, store *redisstore.Store, name string, keys ...string) []*protocol.Exchange {
	var syncs []*protocol.Exchange
	for _, key := range keys {
		syncs = append(syncs, &protocol.Exchange{Request: request{Name: name, Key: key, Node: newNode(), Seq: 1, Limit: quota, TTL: time.Hour, Take: []int{1}}})
	}
	store.Sync(t.Context(), syncs)
	return syncs
}

func assertLevels(t *testing.T, want float64, syncs []*protocol.Exchange) {
	t.Helper()
	for _, s := range syncs {
		require.NoError(t, s.Err)
		assert.Equal(t, want, s.Reply.Level, "%q", s.Request.Key)
	}
}

var awkwardKeys = []string{"", "a", "b:a", "{x}y", "}a{", "%7Bx%7Dy", "*", "a b\r\n\x00\xff", strings.Repeat("k", lease.MaxKeyLength)}

func TestEveryNameAndKeyHasItsOwnBucketAndScanFindsIt(t *testing.T) {
	check := func(t *testing.T, client redis.UniversalClient) {
		store := redisstore.New(client, redisstore.WithPrefix("p[1]*:"))
		takeOne(t, redisstore.New(client, redisstore.WithPrefix("p1:")), "other", "k")
		var want, got []string
		for _, name := range []string{"n", "n:b", "{n}"} {
			assertLevels(t, 99, takeOne(t, store, name, awkwardKeys...))
			assertLevels(t, 98, takeOne(t, store, name, awkwardKeys...))
			for _, key := range awkwardKeys {
				want = append(want, fmt.Sprintf("%q %q", name, key))
			}
		}
		require.NoError(t, store.Scan(t.Context(), func(name, key string) error {
			got = append(got, fmt.Sprintf("%q %q", name, key))
			return nil
		}))
		assert.ElementsMatch(t, want, got)
	}
	redistest.EachReal(t, func(t *testing.T, s *redistest.Server) { check(t, s.Client(t)) })
	t.Run("cluster", func(t *testing.T) { check(t, redistest.Cluster(t).Client(t)) })
	t.Run("ring", func(t *testing.T) { check(t, newRing(t, redistest.Real(t), redistest.Real(t))) })
}

func TestAWrappedClusterClientWorks(t *testing.T) {
	assertLevels(t, 99, takeOne(t, redisstore.New(wrapper{redistest.Cluster(t).Client(t)}), "api", awkwardKeys...))
}

func TestABadKeyCostsItsBatchNothingAndIsLeftAlone(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		client, ctx := s.Client(t), context.Background()
		store := redisstore.New(client)
		key := func(k string) string { return store.Key("api", k) }
		texts := map[string]string{"text": "hello", "number": "7", "array": "1,2,3,4,5", "newer": `2,"anything"`}
		for k, text := range texts {
			require.NoError(t, client.Set(ctx, key(k), text, 0).Err())
		}
		require.NoError(t, client.HSet(ctx, key("hash"), "field", "value").Err())
		require.NoError(t, client.RPush(ctx, key("list"), "item").Err())

		syncs := takeOne(t, store, "api", "before", "text", "number", "array", "hash", "list", "newer", "after")
		assertLevels(t, 99, []*protocol.Exchange{syncs[0], syncs[7]})
		for _, sync := range syncs[1:6] {
			require.ErrorIs(t, sync.Err, lease.ErrBadBucket)
			assert.ErrorContains(t, sync.Err, "foreign data")
		}
		assert.ErrorContains(t, syncs[6].Err, "format version 2")
		for k, text := range texts {
			assert.Equal(t, text, client.Get(ctx, key(k)).Val())
		}
		assert.Equal(t, map[string]string{"field": "value"}, client.HGetAll(ctx, key("hash")).Val())
	})
}

func TestASyncReadsAllLeasesOnlyWhenOneMayHaveLapsed(t *testing.T) {
	redistest.EachReal(t, func(t *testing.T, s *redistest.Server) {
		client := s.Client(t)
		b := &bucket{t, redisstore.New(client), protocol.Limit{Rate: 1, Burst: 1_000_000}, time.Hour, time.Sleep}
		for id := range uint64(300) {
			b.sync(ask(1+id, 1, 10, 0))
		}
		assert.NotContains(t, client.Info(t.Context(), "commandstats").Val(), "hgetall")
		assert.Len(t, b.inspect().Leases, 300)
		assert.Contains(t, client.Info(t.Context(), "commandstats").Val(), "hgetall:calls=1,")
	})
}

// These are buckets as format version 1 stores them. Every later release must read them.
func TestFormatVersion1(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		client, ctx := s.Client(t), context.Background()
		store, now := redisstore.New(client), time.Now().UnixMicro()
		hour := now + time.Hour.Microseconds()
		require.NoError(t, client.Set(ctx, "tl:api:cold", fmt.Sprintf("1,7.5,%d,0,10", now), 0).Err())
		require.NoError(t, client.Set(ctx, "tl:api:hourly", fmt.Sprintf("1,10,%d,-10,10", now), 0).Err())
		require.NoError(t, client.HSet(ctx, "tl:api:hot",
			"bucket", fmt.Sprintf(`1,3,%d,0,10,{"leases":1,"caps":20,"demand":9,"scanAt":%d,"lastExpiry":%[2]d,`+
				`"pausedUntil":%[2]d,"overrideUntil":9007199254740992,"overrideBurst":50}`, now, hour),
			"42", fmt.Sprintf("[1,%d,20,0,9,%d,20]0 3 0 50 0 30 0 0 0 0 %[1]d 20 0 20 1000000 20 0", now, hour)).Err())

		cold, err := store.Inspect(ctx, "api", "cold")
		require.NoError(t, err)
		assert.Equal(t, lease.Bucket{Stored: true, Limit: lease.Limit{Burst: 10}, Level: 7.5}, cold)

		hourly, err := store.Inspect(ctx, "api", "hourly")
		require.NoError(t, err)
		assert.Equal(t, lease.Bucket{Stored: true, Limit: lease.PerHour(10), Level: 10}, hourly)

		hot, err := store.Inspect(ctx, "api", "hot")
		require.NoError(t, err)
		assert.InDelta(t, time.Hour, hot.PausedFor, float64(time.Minute))
		assert.Equal(t, lease.Bucket{
			Stored: true, Limit: lease.Limit{Burst: 50}, Level: 3, Overridden: true, OverrideFor: lease.Never, PausedFor: hot.PausedFor,
			Leases: []lease.Lease{{ID: "42", Cap: 20, Demand: 9, ExpiresIn: hot.PausedFor}},
		}, hot)
	})
}
