package lease

import (
	"math/rand/v2"
	"time"

	"github.com/tokenlease/tokenlease/localcache"
)

const (
	// One lost reply is not an outage; this many failed round trips in a row are.
	failuresForOutage = 3
	// Probes go every one to two of these, at random so that a fleet's do not line up.
	probeInterval = 100 * time.Millisecond
)

// breaker keeps calls off a shard that is away. It is under its lane's lock.
type breaker struct {
	failures int
	cause    error // not nil during an outage
	// The probe is a sync that takes nothing, on a key of this shard. It writes, so
	// a server that can only be read does not pass.
	probe   localcache.Request
	probeAt localcache.Time
}

// judgeShard notes how a round trip ended. It returns whether there is a change
// to announce, and the jobs to fail at once because of an outage.
func (n *lane) judgeShard(f *flight, answered bool, cause error) (changed bool, shed []job) {
	b := &n.breaker
	wasAway := b.cause != nil
	if answered {
		b.failures, b.cause = 0, nil
	} else if b.failures++; b.failures >= failuresForOutage && !n.closed() {
		r := &f.jobs[0].sync.Request
		b.cause, b.probe = cause, localcache.Request{Name: r.Name, Key: r.Key, Limit: r.Limit, TTL: r.TTL, WarmUp: r.WarmUp}
		b.probeAt = nextProbe(n.now())
		n.watch(b.probeAt)
		shed = n.drop()
	}
	return wasAway != (b.cause != nil), shed
}

// announce tells the link how the shard is now, not how it changed: two workers
// may get here in the opposite order to their changes. Call it without the lock.
func (n *lane) announce() {
	n.announcing.Lock()
	defer n.announcing.Unlock()
	n.mu.Lock()
	cause := n.breaker.cause
	n.mu.Unlock()
	if away := cause != nil; away != n.announcedAway {
		n.announcedAway = away
		n.shardChanged(cause)
	}
}

func nextProbe(now localcache.Time) localcache.Time {
	return now + probeInterval + rand.N(probeInterval)
}

func (n *lane) probe(now localcache.Time) {
	b := &n.breaker
	if b.cause == nil {
		return
	}
	if now >= b.probeAt {
		b.probeAt = nextProbe(now)
		if len(n.flights)+len(n.queue) == 0 {
			n.push(&localcache.Sync{Exchange: Exchange{Request: b.probe}})
		}
	}
	n.watch(b.probeAt)
}
