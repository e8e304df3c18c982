package localcache

// This file decides whether a share of the standing lease is worth its heartbeats. A mistake
// here costs round trips, and cannot break a promise.

const (
	// A node joins once its syncs that a share might have spared come at joinFactor times
	// the rate of heartbeats. It judges that on joinEvidence of them.
	joinFactor, joinEvidence = 6, 25
	// It leaves when its share admits under stayFactor calls for each heartbeat.
	stayFactor = 1.5
)

// benefit is what a node has seen of how much a share saves, or would.
type benefit struct {
	wanted bool
	// leastShare is the fraction of the standing lease that an average call needs.
	leastShare float64

	// An outsider has made this many syncs since a time, and may join from joinFrom.
	syncs           int
	since, joinFrom Time
	least           float64

	// At a member's last review its share had admitted this many calls. hadShare says that it had one then.
	reviewAt Time
	admitted uint64
	hadShare bool
}

// noteSync counts a sync for a call that needed this fraction of the standing lease.
func (b *benefit) noteSync(now Time, needed float64, t *timing) {
	if b.syncs == 0 {
		b.since, b.least = now, 0
	}
	b.least += needed / joinEvidence
	if b.syncs++; b.syncs < joinEvidence {
		return
	}
	if busy := now-b.since <= t.heartbeat*joinEvidence/joinFactor; busy && now >= b.joinFrom && !b.wanted {
		b.wanted, b.reviewAt, b.hadShare = true, now+t.shareReview, false
	}
	b.syncs, b.leastShare = 0, b.least
}

func (b *benefit) reviewDue(now Time) bool { return now >= b.reviewAt }

// review judges the time since the last. A member that is still waiting for a share stays
// for as long as it has calls for one.
func (b *benefit) review(now Time, admitted uint64, hasShare bool, t *timing) {
	heartbeats := float64(t.shareReview) / float64(t.heartbeat)
	pays := float64(admitted-b.admitted) >= stayFactor*heartbeats
	waits := (!b.hadShare || !hasShare) && now-b.since < t.shareReview
	b.wanted = b.wanted && (pays || waits)
	if !b.wanted {
		b.joinFrom = now + t.shareReview
	}
	b.reviewAt, b.admitted, b.hadShare = now+t.shareReview, admitted, hasShare
}

// giveUp notes that the node has left, or was turned away.
func (b *benefit) giveUp(now Time, t *timing) { b.wanted, b.joinFrom = false, now+t.shareReview }
