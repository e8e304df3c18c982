package histories

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const (
	heldHere      state = "held on the calling node"
	heldElsewhere state = "held on another node"
)

// A block is a Pause or an Override(Blocked) that returned no error.
type block struct {
	node            *node
	asked, returned time.Duration
}

func TestPauseAndBlockedHold(t *testing.T) {
	explore(t, func(h *history) { blocksHold(newFleet(h, h.anyLimit(), roomy)) }, append(stormStates, waited, heldHere, heldElsewhere)...)
}

func blocksHold(f *fleet) {
	h := f.history
	defer f.stop()
	var blocks []block
	f.storm(func(busy *node) {
		ctx, d := context.Background(), spread(h.dice, ttl/10, 4*ttl)
		b := block{node: pick(h.dice, busy, f.anyNode()), asked: h.now()}
		var err error
		switch h.IntN(5) {
		case 0:
			_ = b.node.main.ClearOverride(ctx, key)
			return
		case 1, 2:
			err = b.node.main.Pause(ctx, key, d)
		default:
			err = b.node.main.Override(ctx, key, lease.Blocked, d)
		}
		h.logf("slot %d has blocked the key: error %v", b.node.slot, err)
		if b.returned = h.now(); err == nil {
			blocks = append(blocks, b)
		}
	})
	for _, s := range slices.Concat(f.spansOf(lease.OpPause), f.spansOf(lease.OpOverride)) {
		f.checkHeld(s.from+ttl, s.to, nil, heldElsewhere)
		for _, b := range blocks {
			if b.asked <= s.from && s.from <= b.returned {
				f.checkHeld(b.returned, s.to, b.node, heldHere)
			}
		}
	}
}

// checkHeld checks that a node, or with nil the fleet, admitted nothing between two times.
func (f *fleet) checkHeld(from, to time.Duration, on *node, held state) {
	for _, c := range f.calls {
		earliest := c.start
		if c.verb == wait { // A waiter is admitted when its wait ends, give or take a slow reply.
			earliest = max(earliest, c.end-storeTimeout)
		}
		if earliest <= from || c.end >= to || on != nil && c.node != on {
			continue
		}
		if f.reach(held); c.admitted() {
			f.failAt(c.end, "not %s from %v to %v: %v", held, from, to, c)
		}
	}
}
