package transport

import (
	"math/rand/v2"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

const (
	// failuresForOutage is how many round trips must fail in a row. One broken
	// connection can fail both of the usual round trips, and is not an outage.
	failuresForOutage = usualRoundTrips + 1
	// probeInterval is the least time between probes: short enough that a node is back
	// soon after its store, and long enough that a fleet's probes are no load. Up to
	// as much again is added at random, so that the nodes do not probe in step.
	probeInterval = 100 * time.Millisecond
)

// breaker knows whether a shard is away, and when to probe it.
type breaker struct {
	failures int   // in a row
	cause    error // nil unless the shard is away
	probe    protocol.Request
	probeAt  time.Duration
}

func (b *breaker) succeed() { b.failures, b.cause = 0, nil }

// fail counts a failed round trip that carried the request, and reports whether
// the shard is away.
func (b *breaker) fail(now time.Duration, cause error, r *protocol.Request) bool {
	if b.failures++; b.failures < failuresForOutage {
		return false
	}
	b.cause = cause
	b.probe = protocol.Request{Name: r.Name, Key: r.Key, Limit: r.Limit, TTL: r.TTL, WarmUp: r.WarmUp}
	b.scheduleProbe(now)
	return true
}

func (b *breaker) scheduleProbe(now time.Duration) {
	b.probeAt = now + probeInterval + rand.N(probeInterval)
}

// probeDue reports whether it is time for a probe, and if so schedules the next.
func (b *breaker) probeDue(now time.Duration) bool {
	due := now >= b.probeAt
	if due {
		b.scheduleProbe(now)
	}
	return due
}

func (b *breaker) newProbe() Sync { return &probe{Request: b.probe} }

// probe is a sync that takes nothing, on a key of the shard. Like every sync it
// writes, so a server that can only be read does not pass. Nobody waits for its
// answer: the breaker learns the result of its round trip as of any other.
type probe protocol.Exchange

func (p *probe) Message() *protocol.Exchange { return (*protocol.Exchange)(p) }
func (*probe) Finish()                       {}
func (*probe) Fail(error)                    {}
func (*probe) Reject(error)                  {}
