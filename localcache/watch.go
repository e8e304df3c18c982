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
	since, endsAt     Time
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

// dropOldWatches drops the recalls that have ended. A closing node also gives up on those that
// a stalled member holds up, and leaves them to the key's next sync on another node.
func (m *membership) dropOldWatches(now Time) {
	m.watches = slices.DeleteFunc(m.watches, func(w *watch) bool {
		return w.endsAt <= now || m.closing && w.sent && now >= w.since+m.cache.timing.longestRecall
	})
	if m.role == protocol.Outsider && len(m.watches) == 0 && !m.inFlight {
		m.failures, m.cause = 0, nil // no heartbeat will come to show that the roster is back
	}
}

// nextWatches returns the watches for a heartbeat. If they do not all fit, they take turns.
func (m *membership) nextWatches() []*watch {
	n := min(len(m.watches), maxWatchesInHeartbeat)
	next := slices.Clone(m.watches[:n])
	if n < len(m.watches) {
		m.watches, m.hurry = append(m.watches[n:], next...), true
	}
	return next
}

// applyResults takes in the roster's answers, and returns the watches that are complete.
func (m *membership) applyResults(watches []*watch, results []protocol.WatchResult) (complete []*watch) {
	for i, w := range watches {
		if w.sent, w.complete, w.used = true, results[i].Complete, results[i].Used; w.complete {
			complete = append(complete, w)
		}
	}
	m.watches = slices.DeleteFunc(m.watches, func(w *watch) bool { return w.complete })
	return complete
}
