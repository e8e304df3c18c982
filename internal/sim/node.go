package sim

import (
	"context"
	"errors"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
)

// limiterName is the one limiter that a fleet runs.
const limiterName = "sim"

var errTimeout = errors.New("no reply in time")

// node is one process.
type node struct {
	*Fleet
	cache       *localcache.Cache
	limit       protocol.Limit
	origin      time.Duration // each node's clock has its own
	tickAt      time.Duration
	pausedUntil time.Duration
	cutUntil    time.Duration
	crashed     bool
}

func (f *Fleet) newNode() *node {
	n := &node{
		Fleet: f, limit: protocol.Limit{Rate: float64(f.Limit.Rate), Burst: f.Limit.Burst},
		origin: f.now - 1 - f.upTo(time.Hour), tickAt: localcache.Never,
	}
	n.cache = localcache.New(localcache.Config{
		Name: limiterName, Node: protocol.NewNodeID(f.random.Uint64()), Timeout: f.timeout,
		LeaseSize: f.LeaseSize, TTL: f.LeaseTTL, WarmUp: f.WarmUp, MaxKeys: f.MaxKeys, Standing: f.Standing,
		Limit: func(string) (protocol.Limit, localcache.Time, error) { return n.limit, 1, nil },
		Now:   n.now,
		Send:  n.send,
		Wake:  n.wake,
	})
	return n
}

func (n *node) now() localcache.Time { return n.clock.now - n.origin }

// awake runs a step of the node at a time, or after its pause.
func (n *node) awake(at time.Duration, run func()) {
	n.at(at, func() {
		if n.clock.now < n.pausedUntil {
			n.awake(n.pausedUntil, run)
		} else {
			run()
		}
	})
}

func (n *node) wake(at localcache.Time) {
	at = max(at, n.now())
	if at >= n.tickAt {
		return
	}
	n.tickAt = at
	n.awake(at+n.origin, func() {
		if n.tickAt == at && !n.crashed {
			n.tickAt = 0 // the tick itself says when the next is due
			next := n.cache.Tick()
			n.tickAt = localcache.Never
			n.wake(next)
		}
	})
}

// send carries a sync to the store and back. Of the replies to its copies, the
// node takes the first, if that is in time.
func (n *node) send(s *localcache.Sync) {
	open := true
	end := func(reply *protocol.Exchange) {
		if !open {
			return
		}
		open = false
		if reply == nil || n.crashed {
			s.Fail(errTimeout)
			return
		}
		s.Reply, s.Err = reply.Reply, reply.Err
		if n.onReply != nil {
			n.onReply(n, s)
		}
		if s.Request.Heartbeat != nil { // a crash costs any key the node's share
			n.result.CrashLoss = max(n.result.CrashLoss, s.Reply.Roster.Share*StandingCap(n.Limit))
		}
		calls := n.result.Calls
		s.Finish()
		if s.Reply.Lease.Cap > 0 && calls == n.result.Calls {
			n.result.CrashLoss = max(n.result.CrashLoss, n.cache.CrashLoss(s.Request.Key))
		}
	}
	if n.crashed || n.Faults.touchMessages() {
		n.awake(n.clock.now+n.timeout, func() { end(nil) })
	}
	if n.crashed || n.clock.now < n.cutUntil {
		return
	}
	if n.clock.now < StartUp {
		n.result.StartUpCalls++
	}
	n.result.Calls++
	if n.OnSync != nil && s.Request.Heartbeat == nil && !s.Request.Survey {
		n.OnSync(s.Request.Key)
	}
	n.transmit(n.Faults.LoseRequests, func() {
		reply := &protocol.Exchange{Request: s.Request}
		n.store.Sync(context.Background(), []*protocol.Exchange{reply})
		if reply.Err != nil {
			panic(reply.Err) // this store fails only if the script is wrong
		}
		n.transmit(n.Faults.LoseReplies, func() { n.awake(n.clock.now, func() { end(reply) }) })
	})
}
