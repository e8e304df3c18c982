package localcache

import (
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Change is what an operator has just done to a bucket through this node. The zero value
// changes only its tokens.
type Change struct {
	// Limit is in force for Override, unless that is 0.
	Limit           protocol.Limit
	Override, Pause time.Duration
	// Clear ends the override and the pause.
	Clear bool
}

// Holds says that the node has a lease, waiters or an open account for a key. Only a Refresh
// can then bring it up to date with a change.
func (c *Cache) Holds(key string) (holds bool) {
	if e := c.lookUp(key); e != nil {
		e.run(func(now Time, _ error) {
			holds = e.pool.cap > 0 || now < e.terms.recordedUntil || e.syncer.unanswered != nil ||
				e.waiters.any() || e.waiters.hasTurns() || e.owes()
		})
	}
	return holds
}

// Learn makes the key's next call go to the store, with no sync of its own. It remembers the
// override and the pause, so that an outage policy can obey them. A sync from before the change
// would undo that, so none may be in flight.
func (c *Cache) Learn(key string, change Change) {
	e := c.lookUp(key)
	if e == nil {
		return
	}
	e.run(func(now Time, _ error) {
		old := &e.snapshot
		if change.Clear {
			e.snapshot = noSnapshot
			return
		}
		s := snapshot{sentAt: old.sentAt + now - old.at, at: now, staleAt: now, limit: e.limit(), level: old.levelAt(now), free: old.free, room: old.room}
		s.conditions = &protocol.Conditions{Override: until(now, old.overrideUntil()), Pause: max(until(now, old.pausedUntil()), change.Pause)}
		if change.Override > 0 {
			s.limit, s.conditions.Override = change.Limit, change.Override
		}
		e.snapshot = s
	})
}
