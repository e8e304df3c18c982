package localcache

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

const ms = time.Millisecond

// replyAt is a reply that arrives now, from a store whose clock is a second ahead of the node's.
func replyAt(now Time, l protocol.Lease) *protocol.Reply {
	return &protocol.Reply{Now: protocol.StoreTime((time.Second + now).Microseconds()), Lease: l}
}

// leased is a full pool of 100 tokens at 1,000 a second, from time 0 to 1 s.
func leased() *pool {
	p := &pool{}
	p.raise(replyAt(0, protocol.Lease{Stamp: 7, Cap: 100, Rate: 1000, Granted: 100, Life: time.Second}), 0)
	return p
}

func TestThePoolObeysItsCutUntilAReplyComes(t *testing.T) {
	p := leased()
	p.take(10)
	assert.Equal(t, protocol.Report{At: 1e6, Stamp: 7, Cap: 40, Rate: 100, Tokens: 40, Given: 50, Admitted: 10}, p.lower(cut{cap: 40, rate: 100}, false))
	assert.True(t, p.take(40))
	p.advance(100*ms, 0)
	assert.InDelta(t, 10, p.tokens, epsilon)
	p.advance(900*ms, 0)
	assert.InDelta(t, 40, p.tokens, epsilon)
}

func TestThePoolGivesNoMoreThanTheCapItGivesUp(t *testing.T) {
	p := leased()
	assert.EqualValues(t, 30, p.lower(cut{70, 1000, 100}, false).Given)
	assert.Zero(t, p.lower(cut{200, 2000, 100}, false).Given)
	assert.Equal(t, [3]float64{70, 70, 1000}, [3]float64{p.tokens, p.cap, p.rate})
}

func TestNoCutCanRaiseThePool(t *testing.T) {
	odd := []float64{math.NaN(), math.Inf(1), math.Inf(-1), -5, 0, 50, 1e300}
	for _, newCap := range odd {
		for _, rate := range odd {
			for _, spare := range odd {
				p := leased()
				r := p.lower(cut{newCap, rate, spare}, false)
				assert.True(t, 0 <= p.tokens && p.tokens <= p.cap && p.cap <= 100 && 0 <= p.rate && p.rate <= 1000, "%+v", p)
				assert.EqualValues(t, 100, r.Given+p.tokens)
				assert.False(t, p.take(101))
			}
		}
	}
}

func TestALeaseRunsFromWhenItsSyncWasSent(t *testing.T) {
	p := leased()
	p.advance(500*ms, 0)
	p.lower(cut{cap: 100, rate: 1000}, false)
	p.advance(700*ms, 0)
	p.raise(replyAt(700*ms, protocol.Lease{Stamp: 7, Cap: 100, Rate: 1000, Life: time.Second}), 500*ms)
	assert.Zero(t, p.advance(1499*ms, 0))
	assert.EqualValues(t, 100, p.advance(1500*ms, 0))
	assert.False(t, p.take(1))
}

func TestALapsedPoolIsReportedAsSpentAndThenAsUnused(t *testing.T) {
	p := leased()
	p.advance(1020*ms, 30)
	assert.Equal(t, protocol.Report{At: 2_020_000, Stamp: 7, Admitted: 100, Unused: 70, UnusedAt: 2e6}, p.lower(cut{}, false))
	assert.Zero(t, p.lower(cut{}, false).Unused)
}

func TestUnusedTokensAreForgottenWithAge(t *testing.T) {
	p := leased()
	p.advance(1099*ms, 0)
	p.forgetUnusedAfter(100 * ms)
	assert.EqualValues(t, 100, p.unused)
	p.advance(1100*ms, 0)
	p.forgetUnusedAfter(100 * ms)
	assert.Zero(t, p.unused)
}

func TestARaisedRateStartsAtTheReply(t *testing.T) {
	p := leased()
	p.take(100)
	p.lower(cut{cap: 100}, false)
	p.advance(50*ms, 0)
	p.raise(replyAt(50*ms, protocol.Lease{Stamp: 7, Cap: 100, Rate: 1000, Life: time.Second}), 0)
	p.advance(60*ms, 0)
	assert.InDelta(t, 10, p.tokens, epsilon)
}

func TestAReplyForAnotherLeaseEmptiesThePool(t *testing.T) {
	p := leased()
	p.lower(cut{cap: 50, rate: 1000}, false)
	assert.EqualValues(t, 50, p.raise(replyAt(0, protocol.Lease{Stamp: 8, Cap: 100, Granted: 10, Life: time.Second}), 0))
	assert.Equal(t, [2]float64{10, 0}, [2]float64{p.tokens, p.unused})
}

func TestClaimsCountAgainstTheCapAndOutliveTheLeaseOnlyAsUnused(t *testing.T) {
	p := leased()
	first, _ := p.claim(10)
	second, _ := p.claim(20)
	p.advance(500*ms, 0)
	assert.EqualValues(t, 70, p.tokens)
	p.lower(cut{}, false)
	assert.EqualValues(t, 30, p.cap)
	p.resolve(first, false)
	assert.EqualValues(t, 10, p.tokens)

	p.advance(time.Second, 0)
	p.raise(replyAt(time.Second, protocol.Lease{Stamp: 7, Cap: 100, Life: time.Second}), time.Second)
	p.resolve(second, false)
	assert.Equal(t, [2]float64{0, 30}, [2]float64{p.tokens, p.unused})
}

func TestTheRatePaysDebtFirstAndARefundStopsAtTheCap(t *testing.T) {
	p := leased()
	p.charge(150)
	p.advance(60*ms, 0)
	assert.InDelta(t, 10, p.tokens, epsilon)
	p.refund(120)
	assert.InDelta(t, 100, p.tokens, epsilon)
	r := p.lower(cut{cap: 100}, false)
	assert.InDeltaSlice(t, []float64{-30, 60}, []float64{r.Owed, r.Admitted}, epsilon)
}
