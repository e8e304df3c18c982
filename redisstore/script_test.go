package redisstore_test

import (
	"cmp"
	"math"
	"sync/atomic"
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
	report  = protocol.Report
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

// sync sends a request. One that names no node comes from a new one.
func (b *bucket) sync(r request) reply {
	b.Helper()
	r.Name, r.Key, r.TTL = "api", "k", b.ttl
	if r.Limit == (protocol.Limit{}) {
		r.Limit = b.limit
	}
	if r.Node == 0 {
		r.Node, r.Seq = newNode(), 1
	}
	s := &protocol.Exchange{Request: r}
	b.store.Sync(b.Context(), []*protocol.Exchange{s})
	require.NoError(b, s.Err)
	return s.Reply
}

var strangers atomic.Uint64

// newNode returns an ID that no test names.
func newNode() protocol.NodeID { return protocol.NewNodeID(1<<32 + strangers.Add(1)) }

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

// from is a request of a node that asks for nothing.
func from(node uint64, seq int64) request { return request{Node: protocol.NewNodeID(node), Seq: seq} }

// ask is a node's request for a lease of a size and a rate. One with no rate has a fixed size.
func ask(node uint64, seq int64, size, rate float64) request {
	r := from(node, seq)
	r.Wish = protocol.Wish{Demand: max(1, rate), Cost: max(1, size/10), Cap: size, LeastCap: 1, Rate: rate, Fixed: rate == 0, Fill: true, Pressed: true}
	return r
}

func taking(r request, sizes ...int) request {
	r.Take = sizes
	return r
}

// after gives a request the report of a node that has accepted a reply, and whose pool
// is full to the cap that it keeps.
func after(last reply, r request, keep, keptRate, give float64) request {
	r.Report = report{At: last.Now, Stamp: last.Lease.Stamp, Cap: keep, Rate: keptRate, Tokens: keep, Given: give, Admitted: last.Lease.Cap - keep - give}
	return r
}

// again is the next try of a request that got no reply.
func again(r request) request {
	r.Report.FirstSeq, r.Report.Age = cmp.Or(r.Report.FirstSeq, r.Seq), time.Microsecond
	r.Seq++
	return r
}

func TestColdCallsAreTriedInOrder(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		assert.Equal(b, 97, b.take(90, 20, 7))
		assert.Equal(b, 0, b.take(4))
		assert.Equal(b, 3, b.take(101, 1, 1, 1, 1))
		got := b.inspect()
		assert.Equal(b, lease.Bucket{Stored: true, Limit: lease.Limit{Burst: 100}, Refused: true, RefusedAgo: got.RefusedAgo}, got)
	})
}

func TestAGrantFillsOnlyWhatIsNotKept(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0))
		assert.Equal(b, [3]float64{20, 20, 80}, [3]float64{first.Lease.Cap, first.Lease.Granted, first.Level})
		second := b.sync(after(first, ask(1, 2, 20, 0), 15, 0, 0))
		assert.Equal(b, [3]float64{20, 5, 75}, [3]float64{second.Lease.Cap, second.Lease.Granted, second.Level})
	})
}

func TestTheScriptNeverRecordsLessThanIsKept(t *testing.T) {
	onEveryStore(t, protocol.Limit{Rate: 0.1, Burst: 1000}, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0.05))
		b.ttl = time.Minute
		b.sync(after(first, ask(1, 2, 5, 0.01), 20, 0.05, 0))
		l := b.inspect().Leases[0]
		assert.Equal(b, [2]float64{20, 0.05}, [2]float64{l.Cap, l.Rate})
		assert.Greater(b, l.ExpiresIn, 50*time.Minute, "the expiry is never shortened")
	})
}

func TestARepeatedOrOlderSyncChangesNothing(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		cold := taking(from(2, 1), 2)
		cold.Report.Owed = 1
		leasing := taking(ask(1, 1, 20, 0), 3)
		b.sync(cold)
		first := b.sync(leasing)
		assert.Equal(b, []reply{{Repeat: true}, {Repeat: true}}, []reply{b.sync(cold), b.sync(leasing)})
		assert.EqualValues(b, 74, b.inspect().Level)

		release := after(first, from(1, 2), 0, 0, 10)
		b.sync(release)
		assert.Equal(b, []reply{{Repeat: true}, {Repeat: true}, {Repeat: true}}, []reply{b.sync(release), b.sync(leasing), b.sync(cold)})
		assert.EqualValues(b, 84, b.inspect().Level)
	})
}

func TestWhatALostReplyGaveIsTakenBackAndItsReportCountsOnce(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		r := taking(ask(1, 1, 20, 0), 3)
		r.Report.Owed = 7
		b.sync(r)
		first := b.sync(again(r))
		assert.EqualValues(b, 70, first.Level)

		r = after(first, ask(1, 3, 20, 0), 12, 0, 8)
		b.sync(r)
		r.Wish = protocol.Wish{}
		assert.EqualValues(b, 78, b.sync(again(r)).Level)
	})
}

func TestAReportWhoseFirstTryNeverArrivedIsBooked(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.take(50)
		refund := from(1, 1)
		refund.Report.Owed = -10
		assert.EqualValues(b, 60, b.sync(again(refund)).Level)
		assert.True(b, b.sync(refund).Repeat, "the first try arrives late")
	})
}

func TestARefundThatTheBucketMayHaveForgottenIsNotBookedAgain(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.take(50)
		refund := from(1, 2)
		refund.Report = report{FirstSeq: 1, Age: time.Hour, Owed: -10}
		assert.EqualValues(b, 50, b.sync(refund).Level)
	})
}

func TestReceiptsLastTenMinutes(t *testing.T) {
	for away, want := range map[time.Duration]float64{599 * time.Second: 99, 601 * time.Second: 89} {
		b, _ := virtualBucket(t, quota)
		b.sync(taking(from(1, 1), 10))
		b.pass(away)
		b.take(1)
		assert.Equal(t, want, b.sync(again(from(1, 1))).Level)
	}
}

func TestASyncForAnotherLeaseKeepsNothing(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		first := b.sync(ask(1, 1, 20, 0))
		first.Lease.Stamp--
		second := b.sync(after(first, ask(1, 2, 20, 0), 20, 0, 0))
		assert.Equal(b, [2]float64{20, 60}, [2]float64{second.Lease.Granted, second.Level})
	})
}

func TestTheLargestAndSmallestNumbersSurviveTheScript(t *testing.T) {
	const largest = min(lease.MaxTokens, math.MaxInt)
	for _, limit := range []protocol.Limit{{Rate: 1e-7, Burst: 100_000_000}, {Rate: 1e-300, Burst: largest}, {Rate: 1e9, Burst: largest}} {
		onEveryStore(t, limit, func(b *bucket) {
			assert.Equal(b, limit.Burst-1, b.take(limit.Burst-1))
			assert.Equal(b, limit, b.sync(ask(1<<42-1, 1, 8, limit.Rate)).Limit)
			assert.Zero(b, b.take(limit.Burst))
		})
	}
}

func TestBadChangesAreErrorsAndUnlimitedAdmitsAll(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		for cause, change := range map[string]lease.Change{
			`"refill" is unknown`:  {Op: "refill"},
			`"inspect" is unknown`: {Op: "inspect"},
			"must last":            {Op: lease.OpPause},
			"the burst is -1":      {Op: lease.OpOverride, Limit: lease.Limit{Burst: -1}, For: time.Hour},
		} {
			assert.ErrorContains(b, b.store.Apply(b.Context(), "api", "k", change), cause)
		}
		assert.False(b, b.inspect().Stored)
		b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Unlimited, For: time.Hour})
		assert.Equal(b, lease.Unlimited, b.inspect().Limit)
		assert.Equal(b, 1_000_000, b.take(1_000_000))
	})
}

func TestAnOverrideOutlastsTheBucketAndWhatItAdmitsStaysUsed(t *testing.T) {
	onEveryStore(t, quota, func(b *bucket) {
		b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Limit{Burst: 200}, For: lease.Never})
		b.pass(10 * time.Millisecond)
		assert.Equal(b, 70, b.take(201, 70))
		assert.Equal(b, lease.Never, b.inspect().OverrideFor)
		b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Blocked, For: time.Hour})
		assert.Zero(b, b.take(1))
		b.apply(lease.Change{Op: lease.OpClear})
		assert.Equal(b, 30, b.take(31, 30))
		b.apply(lease.Change{Op: lease.OpReset})
		assert.Equal(b, 100, b.take(101, 100))
	})
}

func TestARaiseDoesNotHandOutWhatAnEndedOverrideAdmitted(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 10, Burst: 10})
	generous := lease.Change{Op: lease.OpOverride, Limit: lease.PerSecond(100), For: time.Hour}
	b.apply(generous)
	assert.Equal(t, 100, b.take(100))
	b.apply(lease.Change{Op: lease.OpClear})
	b.pass(200 * time.Millisecond)
	assert.InDelta(t, 2, b.inspect().Level, 1e-6, "the key is empty, and not in debt")
	b.apply(generous)
	assert.InDelta(t, 2+20, b.inspect().Level, 1e-6)
}

func TestALapsedLeaseIsSpentUntilItsNodeReturnsWhatCannotHaveOverflowed(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 10_000})
	first := b.sync(ask(1, 1, 300, 60))
	b.take(9700)
	b.pass(3 * time.Second)
	assert.InDelta(t, 40+2*100, b.inspect().Level, 1e-6)
	b.take(1000) // refused, but the bucket must take any write for spending
	r := after(first, from(1, 2), 0, 0, 0)
	r.Report.Unused, r.Report.UnusedAt = 300, first.Now+1e6
	assert.InDelta(t, 240+300-2*100, b.sync(r).Level, 1e-6)
	assert.InDelta(t, 340, b.sync(again(r)).Level, 1e-6)
}

func TestAnOutagesRefillIsDeductedOnceThoughOtherTokensReturnInBetween(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 10, Burst: 10_000})
	b.take(5000)
	giveBack := func(node uint64, booked reply) float64 {
		b.take(1) // so that the bucket cannot know that nobody spent the refill
		before, r := b.inspect().Level, from(node, 2)
		r.Report = report{At: booked.Now, Unused: 100, UnusedAt: booked.Now}
		return b.sync(r).Level - before
	}
	first, second := b.sync(taking(from(1, 1), 100)), b.sync(taking(from(2, 1), 100))
	b.pass(5 * time.Second)
	assert.InDelta(t, 100-50, giveBack(1, first), 1e-6)
	for node := range uint64(3) {
		b.pass(100 * time.Millisecond)
		brief := b.sync(taking(from(3+node, 1), 100))
		b.pass(100 * time.Millisecond)
		assert.InDelta(t, 100-1, giveBack(3+node, brief), 1e-6)
	}
	// It pays for the 0.6 s since the outage, less the last 0.1 s, which the bucket still remembers.
	assert.InDelta(t, 100-5, giveBack(2, second), 1e-6)
}

func TestUnusedTokensComeBackWholeIfNobodyElseHasWritten(t *testing.T) {
	for away, want := range map[time.Duration]float64{100 * time.Millisecond: 60, time.Second: 100} {
		b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 100})
		b.take(50)
		first := b.sync(taking(from(1, 1), 50))
		b.pass(away)
		r := from(1, 2)
		r.Report = report{At: first.Now, Unused: 50, UnusedAt: first.Now}
		assert.InDelta(t, want, b.sync(r).Level, 1e-6)
	}
}

func TestRefillThatOverflowedAnIdlePoolIsNotLost(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 10_000})
	first := b.sync(ask(1, 1, 100, 60))
	b.take(9900)
	b.pass(500 * time.Millisecond)
	release := after(first, from(1, 2), 0, 0, 100)
	assert.InDelta(t, 100+50, b.sync(release).Level, 1e-6)
}

func TestCapsTogetherStayWithinTheirBudget(t *testing.T) {
	for limit, want := range map[protocol.Limit]float64{{Burst: 10_000}: 400, {Rate: 100, Burst: 10_000}: 440, {Burst: 10}: 0} {
		b, _ := virtualBucket(t, limit)
		caps := 0.0
		for node := range uint64(20) {
			r := ask(node, 1, 5000, 1)
			r.Wish.Cost = 50
			caps += b.sync(r).Lease.Cap
		}
		assert.Equal(t, want, caps, limit)
	}
}

func TestARaisedCapCutsTheLevelAtOnce(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 1000, Burst: 1000})
	r := ask(1, 1, 100, 60)
	r.Wish.Fill = false
	got := b.sync(r)
	assert.Equal(t, [2]float64{900, 100}, [2]float64{got.Level, got.Lease.Granted}, "what has no room goes with the cap")
	assert.Zero(t, b.take(901))
}

func TestALoweredLimitStopsExtensions(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 1000, Burst: 1000})
	first := b.sync(ask(1, 1, 40, 60))
	b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.PerSecond(10).WithBurst(1000), For: lease.Never})
	b.pass(400 * time.Millisecond)
	second := b.sync(after(first, ask(1, 2, 40, 60), 40, 60, 0))
	assert.Equal(t, 600*time.Millisecond, second.Lease.Life)
	assert.InDelta(t, 9.9, second.Lease.FairRate, 1e-9)
	assert.Equal(t, time.Second, b.sync(after(second, ask(1, 3, 40, 60), 40, second.Lease.FairRate, 0)).Lease.Life)
}

func TestNoLeaseOutlastsAnOverride(t *testing.T) {
	b, _ := virtualBucket(t, quota)
	b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Limit{Burst: 1000}, For: 900 * time.Millisecond})
	first := b.sync(ask(1, 1, 200, 0))
	b.pass(800 * time.Millisecond)
	second := b.sync(after(first, ask(1, 2, 200, 0), 200, 0, 0))
	assert.Equal(t, [2]time.Duration{900 * time.Millisecond, 100 * time.Millisecond}, [2]time.Duration{first.Lease.Life, second.Lease.Life})
}

func TestNoLeaseGrowsWhileWaitersCountOnTheRate(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 100, Burst: 1000})
	b.take(1000)
	waiter := protocol.Waiter{N: 10, Patience: lease.Never}
	got := b.sync(request{Waiters: []protocol.Waiter{waiter, waiter}, Reserve: true})
	assert.Equal(t, []time.Duration{100 * time.Millisecond, 200 * time.Millisecond}, got.Turns)
	assert.Zero(t, b.sync(ask(2, 1, 20, 50)).Lease.Rate)
	b.pass(210 * time.Millisecond)
	assert.Positive(t, b.sync(ask(2, 2, 20, 50)).Lease.Rate)
}

func TestABackwardClockAddsNothingAndLengthensNothing(t *testing.T) {
	b, _ := virtualBucket(t, protocol.Limit{Rate: 10, Burst: 1000})
	b.sync(ask(1, 1, 20, 5))
	b.take(980)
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
	b.pass(8900 * time.Millisecond)
	assert.Equal(t, 1, server.Len())
	b.pass(200 * time.Millisecond)
	assert.Zero(t, server.Len())
}

func TestAKeyOutlivesItsLeases(t *testing.T) {
	b, server := virtualBucket(t, protocol.Limit{Rate: 1000, Burst: 1000})
	b.sync(ask(1, 1, 20, 990))
	b.pass(time.Second)
	assert.Equal(t, 1, server.Len())
	b.pass(30 * time.Millisecond)
	assert.Zero(t, server.Len())
}
