package localcache

import "github.com/tokenlease/tokenlease/internal/protocol"

// This file takes a closing node off the roster. Until a leaver's shares are full, each recall
// must count all of them as lacking what the emptiest does. So the node first tops up every
// key's share from its bucket, and stays a member meanwhile.

// lastTopUpsAtOnce is how many are under way. More would keep heartbeats waiting behind them.
const lastTopUpsAtOnce = 512

// close stops the use of the share, and starts some chains of top-ups. When a top-up ends, it starts the next key's.
func (m *membership) close() {
	m.change(func() {
		m.use(m.cache.config.Now(), shareTerms{})
		if m.closing = true; m.role != protocol.Outsider {
			m.toTopUp = m.shares.lacking(m.cache.timing.quickHeartbeat)
		}
		m.lastTopUps = lastTopUpsAtOnce
	})
	for range lastTopUpsAtOnce {
		m.topUpNext(nil)
	}
}

// topUpNext goes on with a chain of last top-ups. If its last one failed, the node gives up the rest.
func (m *membership) topUpNext(failure error) {
	for again := true; again; {
		key, ok := m.nextToTopUp(failure)
		if again = false; ok {
			m.cache.run(key, func(e *entry, _ Time, badLimit error) {
				// A key that has no limit any more has no bucket to ask.
				again = badLimit != nil || e.unlimited
				e.ownRecall().needsLastTopUp = !again
			})
		}
	}
}

func (m *membership) nextToTopUp(failure error) (key string, ok bool) {
	m.change(func() {
		if ok = failure == nil && len(m.toTopUp) > 0; ok {
			key, m.toTopUp = m.toTopUp[0], m.toTopUp[1:]
			return
		}
		if m.toTopUp, m.lastTopUps = nil, m.lastTopUps-1; m.lastTopUps == 0 && m.role == protocol.Member {
			m.role = protocol.Leaver
		}
	})
	return key, ok
}

// updateHoldOnClose makes Close wait until the node has left, and its recalls are complete. A
// bucket that never heard of a completion would go on refilling slowly until its next sync.
func (m *membership) updateHoldOnClose() {
	m.cache.holdClose(&m.holdsClose, m.closing && (m.role != protocol.Outsider || len(m.watches) > 0))
}
