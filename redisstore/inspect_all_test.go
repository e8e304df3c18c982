package redisstore_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestInspectAllReadsWhatInspectDoes(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		ctx, client := t.Context(), s.Client(t)
		store := redisstore.New(client)
		calendar, _ := dailyFrom(time.Hour)
		var exchanges []*protocol.Exchange
		for _, limit := range []protocol.Limit{quota, {Rate: 100.0 / 3600, Burst: 100}, {Rate: 0.001234, Burst: 100}} {
			for _, r := range []request{taking(from(1, 1), 30), taking(from(1, 1), 70, 70), taking(ask(1, 1, 20, 0), 5)} {
				for _, r.Calendar = range []*protocol.Calendar{nil, calendar} {
					r.Name, r.Key, r.Limit, r.TTL = "a*:", "{"+strconv.Itoa(len(exchanges)), limit, time.Hour
					exchanges = append(exchanges, &protocol.Exchange{Request: r})
				}
			}
		}
		store.Sync(ctx, exchanges)
		require.NoError(t, store.Apply(ctx, "a*:", "paused", lease.Change{Op: lease.OpPause, For: time.Hour}))
		require.NoError(t, store.Apply(ctx, "a*:", "granted", lease.Change{Op: lease.OpGrant, Tokens: 5}))
		require.NoError(t, store.Apply(ctx, "ab:", "other", lease.Change{Op: lease.OpPause, For: time.Hour}))
		require.NoError(t, client.Set(ctx, store.Key("a*:", "foreign"), "1,2,3", 0).Err())

		var read, refused, bad int
		require.NoError(t, store.InspectAll(ctx, "a*:", func(found redisstore.Found) error {
			want, err := store.Inspect(ctx, found.Name, found.Key)
			if found.Err != nil {
				bad++
				assert.EqualError(t, err, found.Err.Error())
				return nil
			}
			got := found.Bucket
			if read++; got.Refused {
				refused++
			}
			// Time passes between the two readings.
			assert.InDelta(t, want.Level, got.Level, 1)
			assert.InDelta(t, want.ResetIn, got.ResetIn, float64(time.Minute))
			assert.InDelta(t, want.RefusedAgo, got.RefusedAgo, float64(time.Minute))
			assert.Equal(t, [4]any{want.Limit, want.Refused, want.Granted, len(want.Leases)}, [4]any{got.Limit, got.Refused, got.Granted, len(got.Leases)})
			return err
		}))
		assert.Equal(t, [3]int{20, 6, 1}, [3]int{read, refused, bad})

		if s.IsReal() {
			require.NoError(t, client.ConfigResetStat(ctx).Err())
			require.NoError(t, store.InspectAll(ctx, "", func(redisstore.Found) error { return nil }))
			assert.Contains(t, client.Info(ctx, "commandstats").Val(), "cmdstat_type:calls=10,", "the script reads only the keys that are not cold")
		}
	})
}
