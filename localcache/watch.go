package localcache

import (
	"slices"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// watch is a recall that a sync has brought, on its way through the roster. The entry makes
// it, and from then on its fields are under the membership's lock.
type watch struct {
	entry             *entry
	id                protocol.RecallID
	endsAt            Time
	standingCap, rate float64
	urgent            bool

	// sent says that the roster has it. awaited says that callers are parked for it.
	sent, awaited bool
	// complete says that every member has acknowledged it, and used is what their shares lacked.
	complete bool
	used     float64
}

// pressing says that the next heartbeat should not wait for its usual time.
func (w *watch) pressing() bool { return w.awaited || w.urgent && !w.sent }

func (w *watch) message(now Time) protocol.Watch {
	return protocol.Watch{Key: w.entry.key, Recall: w.id, For: until(now, w.endsAt), Cap: w.standingCap, Rate: w.rate, Urgent: w.urgent}
}

// addWatch reports false if the node has too many already. The key's next sync brings the recall again.
func (m *membership) addWatch(w *watch) (added bool) {
	m.change(func() {
		if added = len(m.watches) < m.cache.config.MaxKeys+maxWatchesInHeartbeat; added {
			m.watches = append(m.watches, w)
			m.recalls++
		}
	})
	return added
}

// nextWatches returns the watches for a heartbeat. If they do not all fit, they take turns.
func (m *membership) nextWatches(now Time) []*watch {
	m.watches = slices.DeleteFunc(m.watches, func(w *watch) bool { return w.endsAt <= now })
	n := min(len(m.watches), maxWatchesInHeartbeat)
	next := slices.Clone(m.watches[:n])
	if n < len(m.watches) {
		m.watches, m.hurry = append(m.watches[n:], next...), true
	}
	return next
}

// settleWatches takes in the roster's answers, and returns the watches that are complete.
// A node that is closing only passes its recalls on.
func (m *membership) settleWatches(watches []*watch, results []protocol.WatchResult) (complete []*watch) {
	for i, w := range watches {
		if w.sent, w.complete, w.used = true, results[i].Complete, results[i].Used; w.complete {
			complete = append(complete, w)
		}
	}
	m.watches = slices.DeleteFunc(m.watches, func(w *watch) bool { return w.complete || m.closing && w.sent })
	return complete
}
