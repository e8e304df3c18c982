package localcache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

func TestNextTermsTimesTheRenewal(t *testing.T) {
	o := leasedKey()
	usual, reaction := time.Duration(renewAfter*float64(time.Second)), o.reaction()
	for _, row := range []struct {
		name           string
		change         change
		rate, fairRate float64
		want           time.Duration
	}{
		{"the same lease again", nil, 500, 500, usual},
		{"the life counts from the sending", func(o *observation) { o.store.sentAt -= 100 * ms }, 500, 500, usual - 100*ms},
		{"a rate that rose much", nil, 990, 990, reaction},
		{"a rate that rose a little", nil, 550, 550, usual},
		{"a rise that is too small to matter", func(o *observation) { o.lease.rate, o.lease.fairRate = 1, 1 }, 10, 10, usual},
		{"newly short of the fair rate", nil, 200, 500, reaction},
		{"still short of it", func(o *observation) { o.lease.rate = 200 }, 200, 500, usual},
		{"early syncs spread out again", func(o *observation) { o.lease.interval = 10 * ms }, 500, 500, gapFactor * 10 * ms},
	} {
		l := protocol.Lease{Stamp: 1, Cap: 100, Rate: row.rate, FairCap: 100, FairRate: row.fairRate, Life: time.Second}
		assert.Equal(t, row.want, row.change.of(leasedKey()).nextTerms(l, protocol.Wish{Demand: 400, Fill: true}).renewAt-observedAt, row.name)
	}
}

func TestNextTermsRecordsTheLease(t *testing.T) {
	o := leasedKey()
	o.lease.askedCap, o.lease.askedRate = 300, 900 // the reply ends the doubt about these
	got := o.nextTerms(protocol.Lease{Stamp: 1, Cap: 90, Rate: 450, FairCap: 95, FairRate: 460, Life: time.Second}, protocol.Wish{Demand: 410, Fill: true})
	assert.Equal(t, terms{
		cap: 90, rate: 450, fairCap: 95, fairRate: 460, reportedDemand: 410,
		recordedUntil: o.now + time.Second, renewAt: got.renewAt, interval: time.Second,
	}, got)

	demandAlone := protocol.Lease{Stamp: 1, Life: time.Second}
	assert.Zero(t, o.nextTerms(demandAlone, protocol.Wish{Demand: 410, Fill: true}).recordedUntil, "there are no tokens to go back for")
}

func TestNextTermsNotesAStintedGrant(t *testing.T) {
	for _, row := range []struct {
		name   string
		change change
		want   bool
	}{
		{"a pool that was filled", nil, false},
		{"a low pool beside a store with tokens", func(o *observation) { o.pool.tokens = 5 }, true},
		{"a low pool beside an empty store", func(o *observation) { o.pool.tokens, o.store.level = 5, 0 }, false},
		{"a pool whose tokens are claimed", func(o *observation) { o.pool.tokens, o.pool.claimed = 5, 75 }, false},
	} {
		assert.Equal(t, row.want, row.change.of(leasedKey()).nextTerms(protocol.Lease{Stamp: 1, Cap: 100}, protocol.Wish{Demand: 400, Fill: true}).stinted, row.name)
	}
}

func TestQuietFor(t *testing.T) {
	overLimit := leasedKey()
	overLimit.pressedUntil, overLimit.pool.tokens = observedAt+time.Second, 0
	overLimit.store.level, overLimit.store.free, overLimit.store.room = 0, 1000, 800
	// The store refills by a token each millisecond.
	gathering := func(tokens float64) time.Duration { return time.Duration(tokens * float64(ms)) }
	for _, row := range []struct {
		name   string
		change change
		want   time.Duration
	}{
		{"until a part of the room has gathered", nil, gathering(800 * quietPart)},
		{"or enough for some calls", func(o *observation) { o.traffic.cost = 10 }, gathering(10 * quietCalls)},
		{"but no more than half of the room", func(o *observation) { o.store.room = 10 }, gathering(5)},
		{"a store that does not refill is still rechecked", func(o *observation) { o.store.free = 0 }, overLimit.timing.recheck},
		{"callers who do as they are told", func(o *observation) { o.pressedUntil = 0 }, 0},
		{"a store that has a token", func(o *observation) { o.store.level = 1 }, 0},
		{"two halves make a token", func(o *observation) { o.store.level, o.pool.tokens = 0.5, 0.5 }, 0},
		{"tokens set aside for others do not count", func(o *observation) {
			o.store.level, o.store.conditions = 5, &protocol.Conditions{Aside: 5}
		}, gathering(800 * quietPart)},
		{"a few calls with no lease", func(o *observation) { o.lease.cap, o.traffic = 0, evenCalls(5, time.Second) }, 0},
	} {
		assert.Equal(t, row.want, row.change.of(overLimit).quietFor(), row.name)
	}
}

func TestRenewalDueWithNoRate(t *testing.T) {
	const renewal = 700 * ms
	base := leasedKey()
	base.pool.rate = 0
	for _, row := range []struct {
		name   string
		change change
		want   time.Duration
	}{
		{"nothing has changed", nil, renewal},
		{"the snapshot is void", func(o *observation) { o.store = noSnapshot }, 0},
		{"the node is leaving", func(o *observation) { o.leaving = true }, 0},
		{"it is leaving, but a claim is open", func(o *observation) { o.leaving, o.pool.claimed = true, 1 }, renewal},
		{"far more than the fair cap", func(o *observation) { o.lease.fairCap = 10 }, 0},
		{"a little more than the fair cap", func(o *observation) { o.lease.fairCap = 90 }, renewal},
		{"the calls have stopped", func(o *observation) { o.traffic.lastCall -= 900 * ms }, base.timing.silence - 900*ms},
		{"they have stopped, but one waits", func(o *observation) { o.traffic.lastCall, o.waiting = o.now-900*ms, true }, renewal},
		{"the pool is low", func(o *observation) { o.pool.tokens = 5 }, 0},
		{"it is low, and the store must refill to be worth a sync", func(o *observation) {
			o.pool.tokens, o.store.level = 5, 0
		}, timeFor(100*lowWater, 500)},
		{"it is low, and pressing callers want the store's first token", func(o *observation) {
			o.pool.tokens, o.store.level, o.pressedUntil = 5, 0, o.now+time.Second
		}, timeFor(1, 500)},
	} {
		assert.Equal(t, row.want, until(observedAt, row.change.of(base).renewalDue()), row.name)
	}
}

func TestRenewalDueWithARate(t *testing.T) {
	// If no more calls come, the rate is idle. The meter is sure of that once it is more than
	// changeCalls behind half of its 400 calls a second, which is long before the renewal.
	seenToFall := timeFor(changeCalls+1, 200)
	for _, row := range []struct {
		name   string
		change change
		want   time.Duration
	}{
		{"nothing has changed", nil, seenToFall},
		{"a rate too small to be missed", func(o *observation) { o.pool.rate = 10 }, 700 * ms},
		{"far more than the fair rate", func(o *observation) { o.lease.fairRate = 100 }, 0},
		{"a little more than the fair rate", func(o *observation) { o.lease.fairRate = 490 }, seenToFall},
		{"the demand has surged", func(o *observation) { o.lease.reportedDemand = 100 }, reactionTime(busyKey().limit, busyKey().timing)},
		{"the demand has collapsed", func(o *observation) { o.traffic = evenCalls(40, time.Second) }, 0},
		{"the pool is full and the store empty", func(o *observation) { o.pool.tokens, o.store.level = 100, 0 }, 0},
		{"both are full", func(o *observation) { o.pool.tokens = 100 }, seenToFall},
	} {
		assert.Equal(t, row.want, until(observedAt, row.change.of(leasedKey()).renewalDue()), row.name)
	}
}

func TestTopUpLevel(t *testing.T) {
	const never = -1
	for _, row := range []struct {
		name   string
		change change
		want   float64
	}{
		{"a rate under the demand", func(o *observation) { o.pool.rate = 100 }, 100 * lowWater},
		{"a waiter", func(o *observation) { o.waiting = true }, 100 * lowWater},
		{"an ample pool beside a full store watches for a surge", nil, 50},
		{"beside a low store it recovers by itself", func(o *observation) { o.store.level = 100 }, never},
		{"a small pool gets half empty by chance", func(o *observation) { o.pool.cap = 8 }, never},
		{"no lease is due to the node", func(o *observation) { o.pool.rate, o.lease.fairCap = 100, 0 }, never},
		{"the last grant was stinted", func(o *observation) { o.pool.rate, o.lease.stinted = 100, true }, never},
	} {
		assert.Equal(t, row.want, row.change.of(leasedKey()).topUpLevel(), row.name)
	}
}
