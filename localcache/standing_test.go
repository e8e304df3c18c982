package localcache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// sharer is a member of a roster whose every reply the test writes. Half of its limit's
// standing lease is 30 tokens, which refill in 40 s.
type sharer struct {
	*testing.T
	*Cache
	now  Time
	sent []*Sync
}

func newSharer(t *testing.T) *sharer {
	s := &sharer{T: t, now: time.Hour}
	s.Cache = New(Config{
		Name: "api", Node: 1, TTL: time.Second, Timeout: DefaultTimeout, MaxKeys: 100, Standing: true,
		Limit: func(string) (protocol.Limit, Time, error) { return protocol.Limit{Rate: 2, Burst: 120}, 1, nil },
		Now:   func() Time { return s.now },
		Send:  func(sync *Sync) { s.sent = append(s.sent, sync) },
		Wake:  func(Time) {},
	})
	for range joinEvidence {
		s.standing.noteSync(s.now, 0.01)
	}
	s.beat(0, protocol.RosterReply{Share: 0.5, Fair: 0.5})
	return s
}

// beat lets the next heartbeat go, answers it after a delay, and returns it.
func (s *sharer) beat(delay time.Duration, r protocol.RosterReply) *protocol.Heartbeat {
	s.now += s.timing.heartbeat
	s.Tick()
	require.Len(s, s.sent, 1)
	sync := s.sent[0]
	r.Roster, r.Results = 1, make([]protocol.WatchResult, len(sync.Request.Heartbeat.Watches))
	s.sent, s.now, sync.Reply.Roster = nil, s.now+delay, &r
	sync.Finish()
	return sync.Request.Heartbeat
}

func (s *sharer) takes(key string, n int) bool {
	_, _, ok := s.TakeShare(key, n)
	return ok
}

func TestAShareIsUsableForATTLFromTheSendingOfItsHeartbeat(t *testing.T) {
	s := newSharer(t)
	s.beat(100*ms, protocol.RosterReply{Share: 0.5, Fair: 0.5})
	s.now += 899 * ms
	assert.False(t, s.takes("k", 31))
	assert.True(t, s.takes("k", 29))
	s.now += ms
	assert.False(t, s.takes("k", 1))
}

func TestANodeAnswersForALoweredShareUntilItHasRefilled(t *testing.T) {
	s := newSharer(t)
	require.True(t, s.takes("k", 3)) // for four seconds
	lowered := protocol.RosterReply{Share: 0.5, Fair: 0.25}
	s.beat(0, lowered)
	assert.False(t, s.takes("other", 16))
	for range 30 {
		assert.Equal(t, 0.5, s.beat(0, lowered).Keep)
	}
	s.beat(0, lowered)
	assert.Equal(t, 0.25, s.beat(0, lowered).Keep)
}

func TestARecalledShareIsCountedOnceAndNotUsed(t *testing.T) {
	s := newSharer(t)
	require.True(t, s.takes("k", 3))
	news := func(last int64) protocol.RosterReply {
		return protocol.RosterReply{Share: 0.5, Fair: 0.5, Last: last, News: []protocol.News{{Key: "k", For: 500 * ms, Count: true}}}
	}
	s.beat(0, news(1))
	assert.False(t, s.takes("k", 1))
	acks := s.beat(0, news(2)).Acks
	require.Len(t, acks, 1)
	assert.InDelta(t, 3-0.75/4, acks[0].Used, 1e-6)
	assert.Empty(t, s.beat(0, protocol.RosterReply{Share: 0.5, Fair: 0.5, Last: 2}).Acks)
	s.now += 375 * ms
	assert.True(t, s.takes("k", 1))
}

// miss makes a call that the share cannot serve, and returns its sync.
func (s *sharer) miss(key string, n int) *Sync {
	sync, done := s.Do(key, &Call{Kind: Take, N: n, Notify: func() {}})
	require.False(s, done)
	sync.Reply = protocol.Reply{Spent: n, Limit: sync.Request.Limit, Now: 1e6, Standing: protocol.StandingReply{Reserved: true}}
	return sync
}

func TestAShareIsNotUsedWhileItsTopUpIsInFlight(t *testing.T) {
	s := newSharer(t)
	require.True(t, s.takes("k", 20))
	sync := s.miss("k", 11)
	assert.InDelta(t, 20, sync.Request.Standing.TopUp, 1e-6)
	assert.False(t, s.takes("k", 1))
	sync.Reply.Standing.ToppedUp = 5.5
	sync.Finish()
	assert.False(t, s.takes("k", 16))
	assert.True(t, s.takes("k", 15))
}

func TestARecallIsPassedOnForAllTheTimeThatItHasLeft(t *testing.T) {
	s := newSharer(t)
	sync := s.miss("k", 40)
	s.now += 10 * ms
	sync.Reply.Standing.Recall = 61e6
	sync.Finish()
	watches := s.beat(0, protocol.RosterReply{Share: 0.5, Fair: 0.5}).Watches
	assert.Equal(t, []protocol.Watch{{Key: "k", Recall: 61e6, For: time.Minute - s.timing.heartbeat, Cap: 60, Rate: 1.5, Urgent: true}}, watches)
}

func TestAShareThatHasLackedMuchForLongGoesToTheStore(t *testing.T) {
	s := newSharer(t)
	require.True(t, s.takes("much", 20))
	require.True(t, s.takes("little", 13))
	for range 80 { // a quarter of its refill
		s.takes("visitor"+s.now.String(), 1) // so that the node stays a member
		assert.True(t, s.standing.admit("much", protocol.Limit{Rate: 2, Burst: 120}, &Call{Kind: Forecast, N: 1}))
		s.beat(0, protocol.RosterReply{Share: 0.5, Fair: 0.5})
	}
	s.now += ms
	assert.True(t, s.takes("little", 1))
	assert.True(t, s.miss("much", 1).Request.Standing.Insist)
}
