package histories

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const (
	shareUsed state = "key admitted from a share"
	recalled  state = "key recalled"
)

// newStandingFleet returns a few nodes with the standing lease, which have their shares.
func newStandingFleet(h *history, secondLimit lease.Limit) *fleet {
	limit := per(spread(h.dice, 100, 1_000_000), pick(h.dice, time.Second, time.Minute, time.Minute, time.Hour))
	f := newEmptyFleet(h, limit.WithBurst(pick(h.dice, limit.Burst, spread(h.dice, 40, limit.Burst))), secondLimit, lease.WithStandingLease())
	f.standing, f.maxKeys = true, pick(h.dice, 0, 0, 0, 30)
	f.start(spread(h.dice, 1, 4))
	time.Sleep(5 * time.Second)
	return f
}

// visit keeps a node on the roster while the history makes calls: with a wave of new users
// that go to the store, or once it has a share with a trickle that does not.
func (f *fleet) visit(n *node) {
	var visitors atomic.Int64
	visitor := func() error {
		_, err := n.main.Allow(context.Background(), "visitor:"+strconv.Itoa(n.slot)+":"+strconv.FormatInt(visitors.Add(1), 10))
		return err
	}
	for waveAt := time.Duration(0); ; {
		pause := storeTimeout / 2
		switch idle := f.now() - time.Duration(f.lastCall.Load()); {
		case idle > 2*quiet:
			pause = idle / 4 // heartbeats through an idle hour would take too long to play
		case n.main.Stats().Standing.Share > 0:
			_, _ = visitor(), visitor()
		case f.now() >= waveAt:
			waveAt = f.now() + 2*quiet
			for i := 0; i < 50 && !errors.Is(visitor(), lease.ErrClosed); i++ {
			}
		}
		select {
		case <-n.stopped:
			return
		case <-time.After(pause):
		}
	}
}

// noteStanding notes whether the key met shares and recalls.
func (f *fleet) noteStanding() {
	for _, c := range f.calls {
		if c.admitted() && c.start == c.end && c.node.main.Stats().TokensLeased == 0 {
			f.reach(shareUsed)
		}
	}
	for _, n := range f.nodes {
		if n.main.Stats().Standing.Recalls > 0 {
			f.reach(recalled)
		}
	}
}

func TestNeverOverWithTheStandingLease(t *testing.T) {
	explore(t, func(h *history) {
		f := newStandingFleet(h, pick(h.dice, roomy, h.anyLimit()))
		defer f.noteStanding()
		neverOver(newOperator(f))
	}, admitted, refused, crashed, restarted, shareUsed, recalled, nearTheLimit)
}

// A storm soon has its key recalled. Here the changes meet a key whose shares are partly spent.
func TestAChangeToALightKeyGivesItNothingExtra(t *testing.T) {
	explore(t, func(h *history) {
		f := newStandingFleet(h, roomy)
		defer f.noteStanding()
		defer f.stop()
		o := newOperator(f)
		for range spread(h.dice, 1, 3) {
			for range 20 + h.IntN(45) {
				f.do(&call{verb: allow, node: f.anyNode(), n: max(1, f.limit.Burst/100)})
			}
			for range spread(h.dice, 1, 3) {
				o.meddle(f.anyNode())
				time.Sleep(spread(h.dice, time.Millisecond, 3*ttl))
			}
		}
		for range 3 {
			f.stampede()
			f.calm()
		}
		o.checkWindows()
	}, shareUsed, recalled, nearTheLimit)
}

func TestPauseAndBlockedHoldWithTheStandingLease(t *testing.T) {
	explore(t, func(h *history) {
		f := newStandingFleet(h, roomy)
		defer f.noteStanding()
		blocksHold(f)
	}, shareUsed, heldHere, heldElsewhere)
}

func TestNeverEarlyWithTheStandingLease(t *testing.T) {
	explore(t, func(h *history) {
		f := newStandingFleet(h, roomy)
		defer f.noteStanding()
		whole := fullBucket(f.limit)
		promised := lease.Limit{Rate: 0.9 * f.limit.Rate, Burst: int(0.8*whole.burst - whole.refill(ttl))}
		if promised.Burst < 1 || h.oneIn(4) && f.limit.Burst <= smallBurst {
			promised = lease.Limit{Burst: min(f.limit.Burst, smallBurst)}
		}
		f.hug(promised, h.oneIn(3))
	}, shareUsed, recalled)
}
