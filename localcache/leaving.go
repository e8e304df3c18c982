package localcache

import "github.com/tokenlease/tokenlease/internal/protocol"

// This file takes a closing node off the roster. Until a leaver's shares are full, each recall
// must count all of them as lacking what the emptiest does. So the node first tops up every
// key's share from its bucket, and stays a member meanwhile.

// closingTopUps is how many are under way at once. More would keep heartbeats waiting behind them.
const closingTopUps = 512

// close stops the use of the share, and starts the top-ups.
func (m *membership) close() {
	m.change(func() {
		m.use(m.cache.config.Now(), shareTerms{})
		if m.closing = true; m.role != protocol.Outsider {
			m.toSettle = m.shares.lacking(m.cache.timing.quickHeartbeat)
		}
		m.settling = closingTopUps
	})
	for range closingTopUps {
		m.closeOn(true, nil)
	}
}

// closeOn sends what a closing node has become ready to, since no timer does that any more.
// settled says that a top-up has ended, with this cause if it failed. The node then gives up the rest.
func (m *membership) closeOn(settled bool, cause error) {
	for again := true; again; {
		key, ok := m.nextToSettle(settled, cause)
		if again = false; ok {
			m.cache.run(key, func(e *entry, _ Time, badLimit error) {
				// A key that has no limit any more has no bucket to ask.
				again = badLimit != nil || e.unlimited
				e.ownRecall().settling = !again
			})
		}
	}
}

func (m *membership) nextToSettle(settled bool, cause error) (key string, ok bool) {
	m.step(func(Time) {
		if ok = settled && cause == nil && len(m.toSettle) > 0; ok {
			key, m.toSettle = m.toSettle[0], m.toSettle[1:]
		} else if settled {
			m.toSettle, m.settling = nil, m.settling-1
		}
		if m.closing && m.settling == 0 && m.role == protocol.Member {
			m.role = protocol.Leaver
		}
	})
	return key, ok
}
