package redisstore_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

type (
	request = protocol.Request
	reply   = protocol.Reply
)

// bucket speaks to one key as a node would, message by message.
type bucket struct {
	*testing.T
	store *redisstore.Store
	limit protocol.Limit
	ttl   time.Duration
	// pass lets time go by: exactly d on the simulator's store, and at least d elsewhere.
	pass func(d time.Duration)
}

// quota never refills, so a test's counts do not depend on its speed.
var quota = protocol.Limit{Burst: 100}

func virtualBucket(t *testing.T, limit protocol.Limit) (*bucket, *luaredis.Server) {
	now := time.Unix(1_800_000_000, 0)
	server := luaredis.New(func() time.Time { return now })
	return &bucket{t, redisstore.New(server), limit, time.Second, func(d time.Duration) { now = now.Add(d) }}, server
}

// onEveryStore runs a test on the simulator's store, miniredis and each real server.
func onEveryStore(t *testing.T, limit protocol.Limit, test func(b *bucket)) {
	t.Run("luaredis", func(t *testing.T) {
		b, _ := virtualBucket(t, limit)
		b.ttl = time.Hour
		test(b)
	})
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		test(&bucket{t, redisstore.New(s.Client(t)), limit, time.Hour, time.Sleep})
	})
}

func (b *bucket) sync(r request) reply {
	b.Helper()
	r.Name, r.Key, r.TTL = "api", "k", b.ttl
	if r.Limit == (protocol.Limit{}) {
		r.Limit = b.limit
	}
	s := &protocol.Exchange{Request: r}
	b.store.Sync(b.Context(), []*protocol.Exchange{s})
	require.NoError(b, s.Err)
	return s.Reply
}

func (b *bucket) take(sizes ...int) int { return b.sync(request{Take: sizes}).Spent }

func (b *bucket) inspect() lease.Bucket {
	b.Helper()
	state, err := b.store.Inspect(b.Context(), "api", "k")
	require.NoError(b, err)
	return state
}

func (b *bucket) apply(change lease.Change) {
	require.NoError(b, b.store.Apply(b.Context(), "api", "k", change))
}

// ask is a node's request for a lease of a size and a rate.
func ask(id, seq int64, size, rate float64) request {
	return request{ID: id, Seq: seq, Demand: max(1, rate), WantCap: size, LeastCap: 1, WantRate: rate, Fill: true}
}

// after makes a request the one that follows an accepted reply.
func after(last reply, r request, keep, keptRate, give float64) request {
	r.Ack, r.Stamp, r.Keep, r.KeptRate, r.Give = r.Seq-1, last.Stamp, keep, keptRate, give
	return r
}

func TestColdCallsAreTriedInOrder(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		assert.Equal(b, 97, b.take(90, 20, 7))
		assert.Equal(b, 0, b.take(4))
		assert.Equal(b, 3, b.take(101, 1, 1, 1, 1))
		assert.Equal(b, lease.Bucket{Stored: true, Limit: lease.Limit{Burst: 100}}, b.inspect())
	})
}

func TestAGrantFillsOnlyWhatIsNotKept(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0))
		assert.Equal(b, [3]float64{20, 20, 80}, [3]float64{first.Cap, first.Granted, first.Level})
		second := b.sync(after(first, ask(1, 2, 20, 0), 15, 0, 0))
		assert.Equal(b, [3]float64{20, 5, 75}, [3]float64{second.Cap, second.Granted, second.Level})
	})
}

func TestTheScriptNeverRecordsLessThanIsKept(t *testing.T) {
	onEveryStore(t, protocol.Limit{Rate: 0.001, Burst: 100}, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0.0005))
		b.ttl = time.Minute
		b.sync(after(first, ask(1, 2, 5, 0.0001), 20, 0.0005, 0))
		l := b.inspect().Leases[0]
		assert.Equal(b, [2]float64{20, 0.0005}, [2]float64{l.Cap, l.Rate})
		assert.Greater(b, l.ExpiresIn, 50*time.Minute, "the expiry is never shortened")
	})
}

func TestARepeatGetsTheFirstReplyAndAnOlderSyncIsIgnored(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		r := ask(1, 1, 20, 0)
		r.Take = []int{3}
		first := b.sync(r)
		assert.Equal(b, first, b.sync(r))
		assert.EqualValues(b, 77, b.inspect().Level)

		give := after(first, ask(1, 2, 10, 0), 10, 0, 10)
		second := b.sync(give)
		b.sync(after(second, ask(1, 3, 20, 0), 0, 0, 0))
		b.sync(give)
		assert.EqualValues(b, 67, b.inspect().Level)
		assert.EqualValues(b, 20, b.inspect().Leases[0].Cap)
	})
}

func TestALostGrantAndALostGiveBackAreRecovered(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.sync(ask(1, 1, 20, 0)) // its reply is lost
		first := b.sync(ask(1, 2, 20, 0))
		assert.EqualValues(b, 80, first.Level)

		b.sync(after(first, ask(1, 3, 20, 0), 12, 0, 8)) // and so is this one's
		release := request{ID: 1, Seq: 4, Ack: 2, Stamp: first.Stamp, Give: 20}
		assert.EqualValues(b, 100, b.sync(release).Level)
	})
}

func TestASyncForAnotherLeaseIsVoid(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0))
		release := after(first, request{ID: 1, Seq: 2}, 0, 0, 15)
		assert.EqualValues(b, 95, b.sync(release).Level)
		b.pass(time.Millisecond)
		ghost := b.sync(ask(1, 1, 20, 0)) // the first sync again, late
		assert.NotEqual(b, first.Stamp, ghost.Stamp)
		assert.EqualValues(b, 95, b.sync(release).Level, "the ghost's grant comes back, and the give-back counts once")
		assert.EqualValues(b, 95, b.sync(release).Level)

		late := b.sync(after(first, ask(1, 3, 20, 0), 20, 0, 0))
		assert.EqualValues(b, 20, late.Granted, "what it claims to keep is void too")
	})
}

func TestAGiveBackIsBoundedByTheCapGivenUp(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.take(50)
		first := b.sync(ask(1, 1, 20, 0))
		assert.EqualValues(b, 35, b.sync(after(first, request{ID: 1, Seq: 2}, 15, 0, 20)).Level)
	})
}

func TestExtremeNumbersSurviveTheScript(t *testing.T) {
	const largest = min(lease.MaxTokens, math.MaxInt)
	for _, limit := range []protocol.Limit{{Rate: 1e-7, Burst: 100_000_000}, {Rate: 1e-300, Burst: largest}, {Rate: 1e9, Burst: largest}} {
		onEveryStore(t, limit, func(b *bucket) {
			assert.Equal(b, limit.Burst-1, b.take(limit.Burst-1))
			assert.Equal(b, limit, b.sync(ask(1<<52, 1, 8, limit.Rate)).Limit)
			assert.Zero(b, b.take(limit.Burst))
		})
	}
}

func TestAnOverrideOutlastsTheBucketAndLeavesItsLevel(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Limit{Burst: 200}, For: lease.Never})
		b.pass(10 * time.Millisecond)
		assert.Equal(b, 170, b.take(170))
		assert.Equal(b, lease.Never, b.inspect().OverrideFor)
		b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Blocked, For: time.Hour})
		assert.Zero(b, b.take(1))
		b.apply(lease.Change{Op: lease.OpClear})
		assert.Equal(b, 30, b.take(31, 30))
		b.apply(lease.Change{Op: lease.OpReset})
		assert.Equal(b, 100, b.take(101, 100))
	})
}

func TestALapsedLeaseIsSpentAndItsRateReturnsAtItsExpiry(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 1000})
	first := b.sync(ask(1, 1, 100, 60))
	b.take(900)
	b.pass(3 * time.Second)
	assert.InDelta(t, 40+2*100, b.inspect().Level, 1e-6)
	assert.InDelta(t, 240, b.sync(after(first, request{ID: 1, Seq: 2}, 0, 0, 100)).Level, 1e-6)
}

func TestARaisedCapCutsTheLevelAtOnce(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 1000})
	r := ask(1, 1, 100, 60)
	r.Fill = false
	got := b.sync(r)
	assert.Equal(t, [2]float64{900, 100}, [2]float64{got.Level, got.Granted}, "what has no room goes with the cap")
	assert.Zero(t, b.take(901))
}

func TestALoweredLimitStopsExtensions(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 1000})
	first := b.sync(ask(1, 1, 100, 60))
	b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.PerSecond(10).WithBurst(1000), For: lease.Never})
	b.pass(400 * time.Millisecond)
	second := b.sync(after(first, ask(1, 2, 100, 60), 100, 60, 0))
	assert.Equal(t, 600*time.Millisecond, second.Life)
	assert.InDelta(t, 9.9, second.FairRate, 1e-9)
	assert.Equal(t, time.Second, b.sync(after(second, ask(1, 3, 100, 60), 100, second.FairRate, 0)).Life)
}

func TestNoLeaseGrowsWhileWaitersCountOnTheRate(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 100})
	b.take(100)
	forever := []time.Duration{lease.Never, lease.Never}
	got := b.sync(request{ID: 1, Seq: 1, Wait: []int{10, 10}, Patience: forever, Waited: make([]time.Duration, 2), Reserve: true})
	assert.Equal(t, []time.Duration{100 * time.Millisecond, 200 * time.Millisecond}, got.Delays)
	assert.Zero(t, b.sync(ask(2, 1, 20, 50)).Rate)
	b.pass(200 * time.Millisecond)
	assert.Positive(t, b.sync(ask(2, 2, 20, 50)).Rate)
}

func TestABackwardClockAddsNothingAndLengthensNothing(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 10, Burst: 100})
	b.sync(ask(1, 1, 20, 5))
	b.take(80)
	b.pass(-time.Hour)
	assert.Zero(t, b.take(1))
	b.pass(2 * time.Second)
	state := b.inspect()
	assert.InDelta(t, 5+10, state.Level, 1e-6)
	assert.Empty(t, state.Leases)
}

func TestAKeyLivesUntilItWouldBeFullAtItsLargestBurst(t *testing.T) {
	b, server := virtualBucket(t, protocol.Limit{Rate: 1, Burst: 10})
	b.take(10)
	b.pass(2 * time.Second)
	assert.Equal(t, 1, b.sync(request{Limit: protocol.Limit{Rate: 1, Burst: 1}, Take: []int{1, 1}}).Spent)
	b.pass(9900 * time.Millisecond)
	assert.Equal(t, 1, server.Len())
	b.pass(200 * time.Millisecond)
	assert.Zero(t, server.Len())
}

func TestAKeyOutlivesItsLeases(t *testing.T) {
	b, server := virtualBucket(t, protocol.Limit{Rate: 1000, Burst: 100})
	b.sync(ask(1, 1, 20, 990))
	b.pass(time.Second)
	assert.Equal(t, 1, server.Len())
	b.pass(30 * time.Millisecond)
	assert.Zero(t, server.Len())
}
