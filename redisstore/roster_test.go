package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// perMinute has a standing lease with a cap of 60 and a rate of 1.5, which refills in 40 s.
var perMinute = protocol.Limit{Rate: 2, Burst: 120}

// member speaks to the roster as a node would, and remembers what it must repeat.
type member struct {
	*bucket
	id   protocol.NodeID
	seq  int64
	next protocol.Heartbeat
}

func (b *bucket) newMember() *member {
	return &member{bucket: b, id: newNode(), next: protocol.Heartbeat{Role: protocol.Member, Least: 0.01, Surveyed: true}}
}

func (m *member) send(seq int64, h protocol.Heartbeat) reply {
	m.Helper()
	e := &protocol.Exchange{Request: request{Key: protocol.RosterKey("api"), TTL: m.ttl, Node: m.id, Seq: seq, Heartbeat: &h}}
	m.store.Sync(m.Context(), []*protocol.Exchange{e})
	require.NoError(m, e.Err)
	return e.Reply
}

// beat sends a heartbeat that keeps the whole share and acknowledges all the news so far.
func (m *member) beat(watches ...protocol.Watch) *protocol.RosterReply {
	m.Helper()
	m.seq++
	m.next.Watches = watches
	r := m.send(m.seq, m.next).Roster
	m.next.Roster, m.next.Heard, m.next.Keep, m.next.Acks = r.Roster, r.Last, r.Share, nil
	return r
}

// run lets time pass while some members send heartbeats.
func (b *bucket) run(d time.Duration, members ...*member) {
	for range d / (b.ttl / 2) {
		b.pass(b.ttl / 2)
		for _, m := range members {
			m.beat()
		}
	}
}

// pair returns a roster with two members that have half each.
func pair(t *testing.T) (b *bucket, one, other *member) {
	b, _ = virtualBucket(t, perMinute)
	one, other = b.newMember(), b.newMember()
	b.run(5*time.Second, one, other)
	require.Equal(t, [2]float64{0.5, 0.5}, [2]float64{one.next.Keep, other.next.Keep})
	return b, one, other
}

var watchOfK = protocol.Watch{Key: "k", Recall: 1, For: time.Minute, Cap: 60, Rate: 1.5, Urgent: true}

func TestANewRosterWaitsForItsSurveyAndItsFleet(t *testing.T) {
	b, _ := virtualBucket(t, perMinute)
	first, second := b.newMember(), b.newMember()
	first.next.Surveyed, second.next.Surveyed = false, false
	assert.True(t, first.beat().Survey)
	assert.False(t, second.beat().Survey)
	b.run(time.Second, second)
	assert.True(t, second.beat().Survey, "the surveyor has lapsed")
	assert.Zero(t, second.beat().Share)
	second.next.Surveyed = true
	assert.Equal(t, 1.0/8, second.beat().Share)
}

func TestAShareIsHandedOnOnlyOnceItIsGivenUp(t *testing.T) {
	b, one, other := pair(t)
	third := b.newMember()
	b.run(time.Second, third, one, other)
	assert.Equal(t, 1.0/3, one.beat().Fair)
	assert.Zero(t, third.beat().Share)

	late := one.next
	one.next.Keep = 1.0 / 3
	one.beat()
	assert.InDelta(t, 1.0/6, third.beat().Share, 1e-9)

	late.Keep = 0
	assert.True(t, one.send(one.seq-1, late).Repeat)
	assert.InDelta(t, 1.0/6, third.beat().Share, 1e-9)
}

func TestAMemberThatIsGoneKeepsItsShareUntilThatIsFull(t *testing.T) {
	for fullIn, leaves := range map[time.Duration]bool{10 * time.Second: true, time.Minute + time.Second: false} {
		b, one, gone := pair(t)
		if leaves {
			gone.next.Role, gone.next.FullIn = protocol.Leaver, fullIn
			gone.beat()
		}
		successor := b.newMember()
		b.run(fullIn-b.ttl/2, one, successor)
		assert.Zero(t, successor.beat().Share)
		b.run(b.ttl/2, one, successor)
		assert.Positive(t, successor.beat().Share)
	}
}

func TestARecallIsCompleteWhenEveryMemberHasCounted(t *testing.T) {
	b, one, other := pair(t)
	r := one.beat(watchOfK)
	assert.Equal(t, []protocol.News{{Key: "k", For: time.Minute, Count: true, Urgent: true}}, r.News)
	one.next.Acks = []protocol.Ack{{News: r.Last, Used: 7, FullIn: 10 * time.Second}}
	repeated := one.next
	assert.False(t, one.beat(watchOfK).Results[0].Complete)
	one.next = repeated // as if the reply was lost
	one.beat()

	r = other.beat()
	assert.False(t, one.beat(watchOfK).Results[0].Complete, "it has heard, but not yet answered")
	other.next.Acks = []protocol.Ack{{News: r.Last, Used: 3, FullIn: 4 * time.Second}}
	other.beat()
	assert.Equal(t, protocol.WatchResult{Complete: true, Used: 10}, one.beat(watchOfK).Results[0])

	b.run(5*time.Second, one, other)
	assert.Equal(t, []protocol.News{{Key: "k", For: 55 * time.Second}}, b.newMember().beat().News)
	assert.InDelta(t, 5, one.beat(watchOfK).Results[0].Used, 1e-9)
}

func TestARecallCountsTheWorstCaseOfAMemberThatIsGone(t *testing.T) {
	used := func(m *member) float64 {
		m.beat(watchOfK)
		result := m.beat(watchOfK).Results[0]
		require.True(t, result.Complete)
		return result.Used
	}
	b, one, _ := pair(t)
	one.beat(watchOfK)
	b.run(b.ttl, one)
	assert.InDelta(t, 30, used(one), 1e-9, "it lapsed during the recall")

	b, one, _ = pair(t)
	b.run(b.ttl+20*time.Second, one)
	assert.InDelta(t, 15, used(one), 1e-9, "it lapsed half a refill before")

	_, one, leaver := pair(t)
	leaver.next.Role, leaver.next.FullIn = protocol.Leaver, 4*time.Second
	leaver.beat()
	assert.InDelta(t, 3, used(one), 1e-9, "it left")
}

func TestAMemberThatHasMissedNewsIsToldEveryRecall(t *testing.T) {
	b, one, other := pair(t)
	b.run(2*b.ttl, one)
	b.apply(lease.Change{Op: lease.OpOverride, Limit: lease.Blocked, For: lease.Never})
	before := other.next
	for range 2 {
		other.next = before // the second time, as if the reply was lost
		r := other.beat()
		assert.True(t, r.Complete)
		assert.Equal(t, []protocol.News{{Key: "k", For: lease.Never}}, r.News)
		assert.Equal(t, 0.5, r.Share)
	}
	other.next.Heard++ // as if a failover had lost some news
	b.apply(lease.Change{Op: lease.OpClear})
	assert.True(t, other.beat().Complete)
}

func TestARosterExpiresAfterItsLastMember(t *testing.T) {
	b, server := virtualBucket(t, perMinute)
	b.apply(lease.Change{Op: lease.OpPause, For: time.Second})
	b.pass(2 * time.Second)
	assert.Zero(t, server.Len(), "a change makes no roster")
	b.run(time.Hour/4, b.newMember())
	b.pass(9 * time.Minute)
	assert.Equal(t, 1, server.Len())
	b.pass(2 * time.Minute)
	assert.Zero(t, server.Len())
}

// standing sends a request of a node with the option.
func (b *bucket) standing(r request) reply {
	b.Helper()
	r.Standing.On = true
	return b.sync(r)
}

// recall takes all of the store's own part, and returns the recall that this brings on.
func (b *bucket) recall() protocol.RecallID {
	b.Helper()
	r := b.standing(request{Take: []int{60, 1}})
	require.Equal(b, 60, r.Spent)
	return r.Standing.Recall
}

func (b *bucket) complete(id protocol.RecallID, used float64) reply {
	return b.standing(request{Standing: protocol.StandingRequest{Completed: id, Used: used}})
}

func TestABucketKeepsTheStandingLeaseFromCallers(t *testing.T) {
	for _, taken := range []int{10, 60} { // on the cold path, and on the general one
		b, server := virtualBucket(t, perMinute)
		b.standing(request{Take: []int{taken}})
		b.pass(10 * time.Second)
		assert.InDelta(t, 120-taken+5, b.standing(request{}).Level, 1e-9)
		assert.Zero(t, b.standing(request{Take: []int{66 - taken}, Waiters: []protocol.Waiter{{N: 66 - taken, Patience: time.Hour}}, Reserve: true}).Turns)
		assert.Equal(t, 1, server.Len())
	}
	b, server := virtualBucket(t, perMinute)
	b.standing(request{Take: []int{10}})
	b.pass(19 * time.Second)
	assert.Equal(t, 1, server.Len(), "the key lives until it is full")
}

func TestATopUpComesOnlyFromALightBucket(t *testing.T) {
	b, _ := virtualBucket(t, perMinute)
	topUp := func(insist bool) protocol.StandingReply {
		return b.standing(request{Take: []int{1}, Standing: protocol.StandingRequest{TopUp: 10, Insist: insist}}).Standing
	}
	assert.Equal(t, protocol.StandingReply{Reserved: true, ToppedUp: 10}, topUp(false))
	assert.Equal(t, protocol.StandingReply{Reserved: true, ToppedUp: 3.25}, topUp(false))
	insisted := topUp(true)
	assert.Equal(t, 10.0, insisted.ToppedUp)
	assert.NotZero(t, insisted.Recall)
	assert.Zero(t, topUp(true).ToppedUp, "a recall is under way")
}

func TestABucketAcceptsOnlyItsOwnRecallAndOnlyOnce(t *testing.T) {
	b, _ := virtualBucket(t, perMinute)
	id := b.recall()
	assert.True(t, b.complete(id-1, 0).Standing.Reserved)
	assert.Equal(t, protocol.StandingReply{}, b.complete(id, 4).Standing)
	assert.Equal(t, 56.0, b.complete(id, 4).Level)

	b.pass(30 * time.Second)
	extension := b.standing(request{Take: []int{116}}).Standing
	assert.Greater(t, extension.Recall, id)
	assert.False(t, extension.Reserved)
	assert.Zero(t, b.complete(extension.Recall, 4).Level, "an extension moves no token")
}

func TestABucketHasTheSharesTokensBackWhenItsRecallEnds(t *testing.T) {
	b, _ := virtualBucket(t, perMinute)
	b.complete(b.recall(), 0)
	// The recall lasts 30 s until the bucket is full, 10 s more, and the 30 s in which the rate yields the cap.
	assert.Equal(t, 70*time.Second, b.inspect().RecalledFor)
	b.pass(39*time.Second + 500*time.Millisecond)
	granted := b.standing(ask(1, 1, 10, 1))
	assert.Equal(t, 500*time.Millisecond, granted.Lease.Life)
	giveBack := from(1, 2)
	giveBack.Report = report{Stamp: granted.Lease.Stamp, At: granted.Now, Given: granted.Lease.Granted, Owed: 120.5}
	assert.Equal(t, -0.5, b.standing(giveBack).Level)
	assert.Empty(t, b.standing(request{Waiters: []protocol.Waiter{{N: 1, Patience: time.Hour}}, Reserve: true}).Turns)
	b.pass(500 * time.Millisecond)
	assert.True(t, b.standing(request{}).Standing.Reserved)
}
