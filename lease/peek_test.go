package lease_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func TestPeekStoresNothingAndCountsAsNoCall(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.midnightIn(time.Hour)
		l := w.node(lease.Quota(50), resetDaily)
		want := lease.Decision{Allowed: true, Reason: lease.WithinLimit, Name: "api", Limit: lease.Quota(50), Remaining: 50, ResetAfter: time.Hour - roundTrip/2}
		assert.Equal(w, want, w.peek(l, key))
		stats := l.Stats()
		assert.Equal(w, [3]int{0, 0, 0}, [3]int{server.Len(), stats.Keys, int(stats.Allowed)})
	})
}

func TestPeekSaysWhatAllowThenDoes(t *testing.T) {
	for name, limit := range map[string]lease.Limit{"second": lease.PerSecond(5), "minute": lease.PerMinute(5), "day": lease.PerDay(5), "quota": lease.Quota(5), "blocked": lease.Blocked} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.node(limit), w.node(limit)
				for i := range 8 {
					if i == 7 {
						require.NoError(w, b.Pause(w.Context(), key, 48*time.Hour))
					}
					peeked, d := w.peek(a, key), w.allow(b, key)
					if d.Allowed {
						d.Remaining++
					}
					assert.Equal(w, [3]any{d.Reason, d.Remaining, d.Limit}, [3]any{peeked.Reason, peeked.Remaining, peeked.Limit})
					between(w, 0, peeked.RetryAfter-d.RetryAfter, 2*roundTrip)
				}
			})
		})
	}
}

func TestPeekCountsLeasedTokens(t *testing.T) {
	inWorld(t, func(w *world) {
		const quota = 100_000
		a, b := w.node(lease.Quota(quota)), w.node(lease.Quota(quota))
		spent := w.offer(a, 1000, 2*time.Second)
		bucket, err := b.Inspect(w.Context(), key)
		require.NoError(w, err)
		require.Less(w, bucket.Level, float64(quota-spent-50), "the test needs a lease")
		assert.Equal(w, quota-spent, w.peek(a, key).Remaining, "on the node with the lease")
		between(w, quota-spent, w.peek(b, key).Remaining, quota-spent+1000)
		time.Sleep(2 * ttl)
		assert.Equal(w, quota-spent, w.peek(b, key).Remaining, "on an idle key")
	})
}

func TestPeekFollowsTheOptions(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := lease.PerHour(90)
		assert.Equal(w, 30, w.peek(w.node(limit, lease.WithWarmUp(time.Hour)), key).Remaining)
		assert.Equal(w, lease.Shadowed, w.peek(w.node(lease.Blocked, lease.WithShadow()), key).Reason)

		w.setAway(errors.New("away"))
		assert.True(w, w.peek(w.node(lease.Unlimited), key).Allowed)
		assert.Equal(w, lease.OutageOpen, w.peek(w.node(limit, lease.WithOutagePolicy(lease.FailOpen)), key).Reason)
		d, err := w.node(limit).Peek(w.Context(), key)
		require.ErrorIs(w, err, lease.ErrUnavailable)
		assert.Equal(w, lease.Unavailable, d.Reason)

		local := w.node(limit, lease.WithOutagePolicy(lease.FailLocal(30)))
		for left := 3; left >= 0; left-- {
			d := w.peek(local, key)
			assert.Equal(w, [3]any{left > 0, left, lease.OutageLocal}, [3]any{d.Allowed, d.Remaining, d.Reason})
			w.allow(local, key)
		}
	})
}
