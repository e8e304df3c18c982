package localcache

import "time"

// timing is every duration that follows from the lease TTL. Nearly all scale with it,
// so that the user has one setting for how quickly a fleet learns of a change.
type timing struct {
	ttl time.Duration

	// snapshotLife is how long the node trusts what the store last said. It is why an
	// override or a pause reaches every node within a TTL.
	snapshotLife time.Duration
	// recheck is the longest that a node refuses by itself while leases are out. They
	// can go back at any time, and the node would not know.
	recheck time.Duration
	// fastPathLife is the longest that the fast path runs unattended. The meter and the
	// limit function hear of a busy key only when it ends.
	fastPathLife time.Duration

	// idleAfter with no call, a lease is not renewed. A key at the least rate that is
	// worth a lease would have had two calls by then.
	idleAfter time.Duration
	// silence with no call ends a run of traffic: the lease goes back at once, and the
	// meter starts afresh.
	silence time.Duration
	// leasesBack is how long after a key's last call all its leases have gone back: the
	// silence, the fast path's delay in telling of that call, and time for the sync.
	leasesBack time.Duration

	// pressedFor is how long callers count as pressing after one has come back too soon,
	// unless a silence comes first. Steady traffic near the limit is refused only now and
	// then, and a shorter time would have it give up its lease each time.
	pressedFor time.Duration

	// A node answers a change in demand within its reaction time, which lies between
	// these two. The lower keeps it above a round trip, and the upper keeps a surge on a
	// deep bucket from going to the store for long.
	fastestReaction, slowestReaction time.Duration

	// meterMemory is the most history that the meter keeps across a sync.
	meterMemory time.Duration
	// shortestSample is the least time over which a handful of calls are taken to have
	// come, since they may have come together by chance.
	shortestSample time.Duration

	// A failed sync is retried at once, and then after firstBackoff, which doubles up to
	// longestBackoff. That still leaves two tries within the life of a lease.
	firstBackoff, longestBackoff time.Duration
	// turnsAhead is how much of the refill one node holds as turns at a time. The store gives
	// turns up to a TTL ahead, so that many nodes fit, and they are served in rotation.
	turnsAhead time.Duration
	// fastestPoll is the least time between two syncs for the same waiter.
	fastestPoll time.Duration

	// An entry is forgotten after forgetAfter with no call. One that knows of an override
	// or a pause stays for forgetOverrideAfter, so that an outage policy can obey it.
	forgetAfter, forgetOverrideAfter time.Duration
	sweepEvery                       time.Duration

	// A member of the roster sends a heartbeat this often, or quickHeartbeat after the last
	// if somebody is waiting for it. A recall takes one of the first and two of the second, and
	// a few round trips. A call waits for it for recallWait, which leaves time for a last sync.
	heartbeat, quickHeartbeat, recallWait time.Duration
	// longestRecall is enough for an extension too, which members acknowledge at their usual pace.
	longestRecall time.Duration
	// shareReview is the time over which a node judges whether its share is worth the heartbeats.
	shareReview time.Duration
}

func newTiming(ttl, timeout time.Duration) timing {
	heartbeat := min(ttl/8, timeout/2)
	return timing{
		ttl:                 ttl,
		snapshotLife:        ttl,
		recheck:             ttl / 4,
		fastPathLife:        ttl / 4,
		idleAfter:           ttl * 2 / 3,
		silence:             ttl,
		leasesBack:          ttl + ttl/4 + ttl/20,
		pressedFor:          10 * ttl,
		fastestReaction:     ttl / 250,
		slowestReaction:     ttl / 40,
		meterMemory:         3 * ttl,
		shortestSample:      ttl / 50,
		firstBackoff:        ttl / 16,
		longestBackoff:      ttl / 2,
		turnsAhead:          ttl / 16,
		fastestPoll:         ttl / 1000,
		forgetAfter:         2 * ttl,
		forgetOverrideAfter: 60 * ttl,
		sweepEvery:          ttl,
		heartbeat:           heartbeat,
		quickHeartbeat:      heartbeat / 12,
		recallWait:          timeout * 9 / 10,
		longestRecall:       4 * heartbeat,
		shareReview:         80 * heartbeat,
	}
}
