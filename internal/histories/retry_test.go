package histories

import (
	"context"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const (
	retriedExact  state = "retry where no node has leased"
	retriedLeased state = "retry beside leases"
	toldNever     state = "told Never"
	bothRefused   state = "both limits of AllowAll refused"
	toldPaused    state = "told of a pause"
)

// A retrier is a lone client, with a central bucket for each of its limits.
type retrier struct {
	*fleet
	main, second bucket
	pausedUntil  time.Duration
}

func TestRetryAfter(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.anyLimit(), pick(h.dice, roomy, h.slowLimit(), per(spread(h.dice, 1, 100), time.Minute)))
		defer f.stop()
		r := &retrier{fleet: f, main: fullBucket(f.limit), second: fullBucket(f.secondLimit)}
		// A client that ignores some advice keeps its leases and cached refusals warm.
		verbs, obeyEvery := f.mix(allowAll, charge), pick(h.dice, 1, 1, 3, 20)
		for on, n := range f.traffic(150) {
			if h.oneIn(300) {
				r.pause()
			}
			if c := r.try(f.newCall(pick(h.dice, verbs...), on, n)); c.decided() && !c.Allowed && h.oneIn(obeyEvery) {
				r.obey(c)
			}
		}
	}, retriedExact, retriedLeased, toldNever, bothRefused, toldPaused)
}

// pause returns once every node must know of the pause.
func (r *retrier) pause() {
	d := spread(r.dice, 2*ttl, time.Minute)
	r.must("Pause", r.anyNode().main.Pause(context.Background(), key, d))
	r.pausedUntil = max(r.pausedUntil, r.now()+d)
	time.Sleep(ttl)
}

// try makes a call, and checks that a refusal does not advise too long a wait.
func (r *retrier) try(c *call) *call {
	r.must(string(c.verb), r.do(c).err)
	r.main.take(c.end, c.spent())
	if c.admitted() {
		r.second.take(c.end, c.secondN)
	}
	if !c.decided() || c.Allowed {
		return c
	}
	if c.Reason == lease.Paused {
		r.reach(toldPaused)
	}
	if c.secondN > 0 && r.main.wait(c.end, c.n) > 0 && r.second.wait(c.end, c.secondN) > 0 {
		r.reach(bothRefused)
	}
	if c.RetryAfter == lease.Never {
		if r.reach(toldNever); r.main.wait(c.end, c.n) != lease.Never {
			r.failf("told Never, though the central bucket has %.3f: %v", r.main.levelAt(c.end), c)
		}
		return c
	}
	pressed := r.pressedBefore(c)
	longest := max(r.longestWait(r.main, c.n, pressed), r.pausedUntil-c.start+r.roundTrip)
	if c.verb == allowAll {
		longest = max(longest, r.longestWait(r.second, c.secondN, pressed))
	}
	if c.RetryAfter > longest {
		r.failf("told to wait too long: want at most %v: %v", longest, c)
	}
	return c
}

// longestWait returns the most that a client may be told to wait for n tokens of a bucket.
func (r *retrier) longestWait(b bucket, n int, pressed bool) time.Duration {
	ideal := b.wait(r.now(), n)
	switch {
	case ideal == lease.Never, b.rate == 0 && (r.everLeased() || pressed):
		return lease.Never
	case r.everLeased(), pressed:
		return ideal + time.Duration(b.slack()/b.rate*float64(time.Second)) + 3*ttl/2
	}
	// A wait of days is a float of microseconds, and loses its last digits.
	return ideal + 4*r.roundTrip + ideal/1e9
}

// obey sleeps as a refusal advises, and repeats the call on any node.
func (r *retrier) obey(refusal *call) {
	if refusal.RetryAfter == lease.Never {
		return // The central bucket has confirmed it.
	}
	beside := retriedExact
	if r.everLeased() {
		beside = retriedLeased
	}
	promised := !r.pressedBefore(refusal)
	if promised {
		r.reach(beside)
	}
	time.Sleep(refusal.RetryAfter)
	c := r.try(&call{
		verb: refusal.verb, node: pick(r.dice, refusal.node, r.anyNode()),
		n: refusal.n, secondN: refusal.secondN, secondFirst: refusal.secondFirst,
	})
	// On a quota, a node cannot know what other nodes' leases hold until they return.
	excused := c.RetryAfter == lease.Never && beside == retriedLeased
	if !c.Allowed && !excused && promised {
		r.failf("refused after sleeping %v as told (%s): %v", refusal.RetryAfter, beside, c)
	}
}
