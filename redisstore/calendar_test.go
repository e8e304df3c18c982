package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// dailyFrom returns a calendar whose days start a whole number of seconds, and at most d, from now.
func dailyFrom(d time.Duration) (*protocol.Calendar, time.Time) {
	reset := time.Now().Add(d).Truncate(time.Second)
	return &protocol.Calendar{Zone: time.FixedZone("", -int(reset.Unix()%86400))}, reset
}

func TestBothPathsStoreAndReplyTheSameForACalendarQuota(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		client := s.Client(t)
		b := &bucket{t, redisstore.New(client), quota, time.Second, time.Sleep}
		calendar, reset := dailyFrom(time.Hour)
		for seq, size := range []int{60, 60, 60, 60, 5, 5} {
			r := taking(from(1, int64(seq+1)), size)
			r.Calendar = calendar
			general := seq%2 == 1
			if general {
				r.Wish.Pressed = true
			}
			reply := b.sync(r)
			assert.Equal(t, reset.UnixMicro(), int64(reply.Reset.At))
			assert.Equal(t, time.Duration(reply.Reset.At-reply.Now)*time.Microsecond, reply.Reset.In)
			assert.Equal(t, general, reply.Turns == nil, "only the cold path's reply has an empty list of turns")
			life, err := client.PTTL(t.Context(), "tl:api:k").Result()
			require.NoError(t, err)
			assert.InDelta(t, reply.Reset.In, life, float64(time.Minute))
		}
		assert.EqualValues(t, 30, b.inspect().Level)
	})
}

func TestARealServerFillsALeasedQuotaAtTheReset(t *testing.T) {
	b := &bucket{t, redisstore.New(redistest.Real(t).Client(t)), quota, time.Second, time.Sleep}
	calendar, _ := dailyFrom(2 * time.Second)
	r := taking(ask(1, 1, 20, 0), 50)
	r.Calendar = calendar
	first := b.sync(r)
	if first.Reset.In > time.Minute {
		t.Skip("the machine stalled until after the reset")
	}
	assert.Less(t, first.Lease.Life, first.Reset.In)
	time.Sleep(first.Reset.In)
	assert.Equal(t, 100, b.sync(request{Calendar: calendar, Take: []int{100, 1}}).Spent)
}

func TestAReportFromBeforeAResetChangesNothingAfterIt(t *testing.T) {
	calendar := &protocol.Calendar{Zone: time.UTC}
	for name, late := range map[string]func(first request, last reply) request{
		"a lost reply": func(first request, _ reply) request { return taking(again(first)) },
		"a charge": func(_ request, last reply) request {
			return request{Report: report{Owed: 9, OwedUntil: last.Reset.At}}
		},
		"a refund": func(_ request, last reply) request {
			return request{Report: report{Owed: -9, OwedUntil: last.Reset.At}}
		},
		"unused tokens": func(first request, last reply) request {
			return request{Node: first.Node, Seq: 2, Report: report{At: last.Now, Unused: 9, UnusedAt: last.Now}}
		},
		"a lease given back": func(_ request, last reply) request { return after(last, from(1, 2), 0, 0, 15) },
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := virtualBucket(t, quota)
			b.pass(b.sync(request{Calendar: calendar}).Reset.In - time.Second)
			b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Quota(100), For: lease.Never}) // keeps the key and its receipts
			first := taking(ask(1, 1, 20, 0), 30)
			first.Calendar = calendar
			last := b.sync(first)
			require.Positive(t, last.Lease.Granted)

			b.pass(time.Second)
			b.sync(request{Calendar: calendar, Take: []int{60}})
			r := late(first, last)
			r.Calendar, r.Wish = calendar, protocol.Wish{}
			assert.EqualValues(t, 40, b.sync(r).Level)
		})
	}
}
