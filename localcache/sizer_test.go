package localcache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// observedAt is the instant of every observation in the tables.
const observedAt = 100 * time.Second

// evenCalls is a meter that has seen calls for one token, spread evenly over a span up to now.
func evenCalls(calls float64, span time.Duration) meter {
	m := newMeter(observedAt)
	m.long, m.asked = window{since: observedAt - span, calls: calls}, calls
	return m
}

// busyKey has 400 calls a second under a limit of 1,000, and no lease yet. The TTL is a second.
func busyKey() observation {
	o := observation{
		now: observedAt, timing: new(newTiming(time.Second, DefaultTimeout)), syncsSaved: 100,
		limit: protocol.Limit{Rate: 1000, Burst: 1000}, traffic: evenCalls(400, time.Second), store: noSnapshot,
	}
	o.store.sentAt, o.store.at, o.store.staleAt, o.store.limit = observedAt, observedAt, observedAt+time.Second, o.limit
	o.store.level, o.store.free, o.store.room = 1000, 1000, 1000
	return o
}

// leasedKey is busyKey just after a reply that gave it its fair lease, beside a full store.
func leasedKey() observation {
	o := busyKey()
	o.pool = pool{at: observedAt, expiry: observedAt + time.Second, tokens: 80, cap: 100, rate: 500, stamp: 1}
	o.lease = terms{
		cap: 100, rate: 500, fairCap: 100, fairRate: 500, reportedDemand: 400,
		recordedUntil: observedAt + time.Second, renewAt: observedAt + 700*ms, interval: time.Second,
	}
	o.store.level, o.store.free, o.store.room = 900, 500, 900
	return o
}

// change is what sets a table's row apart from the observation that it starts with.
type change func(o *observation)

func (c change) of(o observation) *observation {
	if c != nil {
		c(&o)
	}
	return &o
}

func TestHot(t *testing.T) {
	// Two calls a second are too few to take a lease, and enough to keep one.
	lukewarm := evenCalls(200, 100*time.Second)
	for _, row := range []struct {
		name   string
		change change
		want   bool
	}{
		{"steady traffic", nil, true},
		{"a lease size of 1", func(o *observation) { o.fixedSize = 1 }, false},
		{"a node that is leaving", func(o *observation) { o.leaving = true }, false},
		{"no calls", func(o *observation) { o.traffic = newMeter(o.now) }, false},
		{"just enough calls at once", func(o *observation) { o.traffic = evenCalls(hotCalls, 0) }, true},
		{"one call too few", func(o *observation) { o.traffic = evenCalls(hotCalls-1, 0) }, false},
		{"just enough calls, after leases that did not pay", func(o *observation) { o.traffic, o.syncsSaved = evenCalls(hotCalls, 0), -5 }, false},
		{"steady traffic, however many leases did not pay", func(o *observation) { o.syncsSaved = -1e9 }, true},
		{"a few calls at the hot rate", func(o *observation) { o.traffic = evenCalls(2*hotRate, 2*time.Second) }, false},
		{"many calls at the hot rate", func(o *observation) { o.traffic = evenCalls(20*hotRate, 20*time.Second) }, true},
		{"many calls at the hot rate, of which the burst holds few", func(o *observation) {
			o.traffic = evenCalls(20*hotRate, 20*time.Second)
			o.traffic.cost = 100
		}, false},
		{"lukewarm with no lease", func(o *observation) { o.traffic = lukewarm }, false},
		{"lukewarm with a lease", func(o *observation) { o.traffic, o.lease.fairCap = lukewarm, 10 }, true},
		{"a lease whose calls have stopped", func(o *observation) { o.now, o.lease.fairCap = o.now+900*ms, 10 }, false},
		{"a lease whose last caller still waits", func(o *observation) { o.now, o.lease.fairCap, o.waiting = o.now+900*ms, 10, true }, true},
		{"a small burst that is not asked for in full", func(o *observation) { o.limit.Burst, o.traffic = 200, evenCalls(200, time.Second) }, false},
		{"a small burst that is exceeded", func(o *observation) { o.limit.Burst, o.traffic = 200, evenCalls(201, time.Second) }, true},
		{"a small burst with a fixed size", func(o *observation) { o.limit.Burst, o.traffic, o.fixedSize = 200, evenCalls(200, time.Second), 10 }, true},
	} {
		assert.Equal(t, row.want, row.change.of(busyKey()).worthLeasing(), row.name)
	}
}

func TestWish(t *testing.T) {
	// An estimate from 400 calls is good to one part in 20.
	const rate = 400 * (rateMargin + 1.0/20)
	for _, row := range []struct {
		name                string
		change              change
		largest             int
		cap, leastCap, rate float64
	}{
		{"two fifths of the rate ask for one fifth of the burst", nil, 0, 200, leastCalls, rate},
		{"a cold key asks for nothing", func(o *observation) { o.traffic = newMeter(o.now) }, 0, 0, 0, 0},
		{"a tiny part of the rate still asks for an ample cap", func(o *observation) { o.limit.Rate = 1e6 }, 0, ampleCalls, leastCalls, rate},
		{"the demand bounds the cap on a deep bucket", func(o *observation) { o.limit.Burst = 1e6 }, 0, 400 * capPerTTL, leastCalls, rate},
		{"the limit bounds a flood", func(o *observation) { o.traffic = evenCalls(1e6, time.Second) }, 0, 1000 * largestCap, leastCalls, 1000},
		{"waiters ask for the whole rate", func(o *observation) { o.traffic.waited = time.Second }, 0, 1000 * largestCap, leastCalls, 1000},
		{"a quota has no rate to ask for", func(o *observation) { o.limit.Rate = 0 }, 0, 400 * capPerTTL, leastCalls, 0},
		{"a fixed size comes with no rate", func(o *observation) { o.fixedSize = 50 }, 0, 50, leastCalls, 0},
		{"a fixed size may be very small", func(o *observation) { o.fixedSize = 2 }, 0, 2, 2, 0},
		{"a fixed size leaves room for another node", func(o *observation) { o.fixedSize = 5000 }, 0, 1000 * largestCap, leastCalls, 0},
		{"a waiter must fit", nil, 150, 200, 150, rate},
		{"a waiter that no lease could hold", nil, 900, 0, 0, 0},
		{"a blocked key", func(o *observation) { o.limit = protocol.Limit{} }, 0, 0, 0, 0},
	} {
		w := row.change.of(busyKey()).wish(0, row.largest)
		assert.InDeltaSlice(t, []float64{row.cap, row.leastCap, row.rate}, []float64{w.Cap, w.LeastCap, w.Rate}, 1e-6, row.name)
	}
}

func TestAWishDescribesTheCallers(t *testing.T) {
	o := busyKey()
	o.fixedSize, o.traffic.cost, o.pressedUntil = 50, 2, o.now+ms
	assert.Equal(t, protocol.Wish{Demand: 800, Cost: 2, Cap: 50, LeastCap: 2 * leastCalls, Fixed: true, Pressed: true}, o.wish(0, 0))
}

func TestKeep(t *testing.T) {
	same := protocol.Wish{Cap: 100, Rate: 500}
	for _, row := range []struct {
		name      string
		change    change
		wish      protocol.Wish
		firstCall int
		want      cut
		fill      bool
	}{
		{"no wish gives everything up", nil, protocol.Wish{}, 0, cut{}, false},
		{"a renewal keeps the lease", nil, same, 0, cut{cap: 100, rate: 500}, true},
		{"no more than the wish", nil, protocol.Wish{Cap: 30, Rate: 50}, 0, cut{cap: 30, rate: 50}, true},
		{"no more than is fair", func(o *observation) { o.lease.fairCap, o.lease.fairRate = 40, 60 }, same, 0, cut{cap: 40, rate: 60}, true},
		{"a low pool keeps room for its rate", func(o *observation) { o.pool.tokens = 10 }, same, 0, cut{cap: 10 + 100*lowWater, rate: 500}, true},
		{"with no rate it keeps just what it holds", func(o *observation) { o.pool.tokens, o.pool.claimed = 10, 5 }, protocol.Wish{Cap: 100}, 0, cut{cap: 15}, true},
		{"a call that missed takes the tokens along", func(o *observation) { o.pool.tokens = 10 }, same, 20, cut{cap: 100 * lowWater, rate: 500, spare: 10}, true},
		{"a call too large for the store needs the cap too", nil, same, 950, cut{rate: 500, spare: 80}, true},
		{"a full pool gives to an empty store", func(o *observation) { o.pool.tokens, o.store.level = 100, 0 }, same, 0, cut{cap: 50, rate: 500, spare: 100}, false},
	} {
		got, fill := row.change.of(leasedKey()).keep(row.wish, row.firstCall)
		assert.Equal(t, row.want, got, row.name)
		assert.Equal(t, row.fill, fill, row.name)
	}
}

func TestAClientThatWaitsAsItIsToldGetsNoLease(t *testing.T) {
	o := leasedKey()
	o.pool.tokens, o.store.level, o.store.free = 0, 0, 0
	assert.Positive(t, o.wish(0, 0).Cap)
	assert.Zero(t, o.wish(1, 0), "its call is about to be refused")
	o.advisedUntil = o.now - ms
	assert.Zero(t, o.wish(0, 0), "it came back when it was told to")
	o.pressedUntil = o.now + ms
	assert.Positive(t, o.wish(1, 0).Cap, "callers press")
}
