package histories

import (
	"slices"
	"testing"
	"time"
)

const (
	balancedExactly state = "books balanced with no allowance"
	partlySpent     state = "bucket neither full nor empty at the end"
)

func TestNoTokenOfAQuotaVanishes(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.quota(), pick(h.dice, roomy, h.anyLimit()))
		f.storm(nil)
		f.stopAndBalance()
	}, append(stormStates, balancedExactly, partlySpent)...)
}

// A service that refunds most of what it takes keeps its quota almost full. A refund then
// often reaches the store before the report of the tokens that it refunds.
func TestNoRefundToAnAlmostFullQuotaVanishes(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.quota(), pick(h.dice, roomy, h.anyLimit()))
		f.stormOf([]verb{allow, allow, allowAll, refund, refund, refund, refund}, nil)
		f.stopAndBalance()
	}, leased, lapsed, balancedExactly)
}

func TestFaultsCostNoMoreThanTheirRefill(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.slowLimit(), pick(h.dice, roomy, h.anyLimit()))
		f.storm(nil)
		f.stopAndBalance()
	}, append(stormStates, waited, partlySpent)...)
}

func TestACrashLosesLittle(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, pick(h.dice, h.quota(), h.slowLimit()), roomy)
		crashes := spread(h.dice, 1, 3)
		f.storm(func(busy *node) {
			if crashes > 0 && busy.main.Stats().Leases > 0 {
				crashes--
				f.crash(busy)
			}
		})
		f.stopAndBalance()
	}, crashed, partlySpent)
}

// stopAndBalance lets the fleet idle or closes it, and compares the store with the central bucket.
func (f *fleet) stopAndBalance() {
	if f.oneIn(2) {
		time.Sleep(quiet)
		f.balance()
	}
	f.stop()
	if slices.ContainsFunc(f.nodes, func(n *node) bool { return n.crashed }) {
		time.Sleep(quiet)
	}
	f.balance()
}

func (f *fleet) balance() {
	central := f.central(f.now())
	loss := central.refill(f.troubledFor() + 2*ttl)
	gain := loss
	for _, c := range f.calls {
		// A charge or refund that returned an error may have been booked all the same.
		if c.err != nil && c.verb == charge {
			loss += float64(c.n)
		} else if c.err != nil && c.verb == refund {
			gain += float64(c.n)
		}
	}
	for _, n := range slices.Concat(f.nodes, f.gone) {
		if n.crashed {
			lost, gained := f.crashAllowance(n)
			loss, gain = loss+lost, gain+gained
		}
	}
	if loss == 0 && gain == 0 {
		f.reach(balancedExactly)
	}
	want := central.levelAt(f.now())
	if 0 < want && want < central.burst {
		f.reach(partlySpent)
	}
	got, _ := f.stored(f.limit)
	if got < want-loss-central.rounding() {
		f.failf("tokens vanished: %.3f left, want %.3f less at most %.3f", got, want, loss)
	} else if got > want+gain+central.rounding() {
		f.failf("tokens appeared: %.3f left, want %.3f and at most %.3f more", got, want, gain)
	}
}

// crashAllowance returns the most that a node's crash may lose, and the most of
// its charges that the store may never hear of.
func (f *fleet) crashAllowance(n *node) (loss, gain float64) {
	// What a node learns from one reply it settles in its next sync, so calls stay
	// in flight until two syncs have been answered.
	var lastSync, settled time.Duration
	for _, sent := range n.answered {
		lastSync, settled = sent, lastSync
	}
	central := f.central(lastSync)
	loss = max(0, central.levelAt(lastSync))/20 + central.refill(2*ttl)
	for _, c := range f.calls {
		switch {
		case c.node != n || c.end < settled || c.admitted():
		case c.verb == charge:
			gain += float64(c.n)
		case c.verb != inspect && (c.verb != allow || c.err != nil):
			loss += float64(c.n)
		}
	}
	return loss, gain
}
