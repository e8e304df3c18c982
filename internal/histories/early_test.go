package histories

import (
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// smallBurst is the largest burst that has promises of its own.
const smallBurst = 256

const lungeBesideLeases state = "all that is promised taken while leases were out"

func TestNeverEarlyWithinTheSlack(t *testing.T) {
	explore(t, func(h *history) {
		for {
			limit := h.anyLimit()
			whole := fullBucket(limit)
			if promised := (lease.Limit{Rate: 0.9 * limit.Rate, Burst: int(whole.burst - whole.slack())}); promised.Burst > 0 {
				newFleet(h, limit, roomy).hug(promised, h.oneIn(3))
				return
			}
		}
	}, admitted, leased, neverLeased, lungeBesideLeases)
}

func TestNeverEarlyWithinHalfOfASmallLimit(t *testing.T) {
	explore(t, func(h *history) {
		limit := pick(h.dice, h.anyLimit(), per(spread(h.dice, 30, 2000), time.Second)).WithBurst(h.aSmallBurst())
		newFleet(h, limit, roomy).hug(lease.Limit{Rate: limit.Rate / 2, Burst: limit.Burst / 2}, false)
	}, admitted, leased, neverLeased, lungeBesideLeases)
}

func TestAFreshKeyAdmitsAllOfASmallBurst(t *testing.T) {
	explore(t, func(h *history) {
		limit := h.anyLimit().WithBurst(h.aSmallBurst() - h.IntN(2))
		newFleet(h, limit, roomy).hug(lease.Limit{Burst: limit.Burst}, h.oneIn(3))
	}, admitted)
}

func (d dice) aSmallBurst() int {
	return pick(d, spread(d, 2, smallBurst), spread(d, 64, smallBurst), smallBurst)
}

// hug plays a client that stays just within a promised bucket, and fails if it is
// refused. It warms leases on some nodes, and now and then lunges for all that it
// is promised on another. With overlap it does not wait for its answers.
func (f *fleet) hug(promised lease.Limit, overlap bool) {
	h, limit := f.history, f.limit
	defer f.stop()
	h.describe("promised %v, overlap %t", promised, overlap)
	verbs, own := f.mix(allowAll), fullBucket(promised)
	take := func(on *node, n int) {
		own.take(h.now(), n)
		c := f.newCall(pick(h.dice, verbs...), on, n)
		f.running.Go(func() {
			if !f.do(c).admitted() {
				h.failf("refused early: %v", c)
			}
		})
		if !overlap {
			f.running.Wait()
		}
	}
	lunge := func() {
		if _, caps := f.stored(limit); caps > 0 {
			h.reach(lungeBesideLeases)
		}
		on, left := f.anyNode(), int(own.levelAt(h.now()))
		for pieces := pick(h.dice, 1, 1, 3, 20); left > 0; pieces-- {
			n := max(1, left/pieces)
			take(on, n)
			left -= n
		}
	}
	lungeEvery, thrift := pick(h.dice, 40, 150, 1000), pick(h.dice, 1, 4, 20)
	for on, n := range f.traffic(300) {
		n = min(max(1, n/thrift), promised.Burst)
		pause := own.wait(h.now(), n)
		if pause == lease.Never {
			break
		}
		time.Sleep(pause)
		if take(on, n); h.oneIn(lungeEvery) {
			lunge()
		}
	}
	lunge()
}
