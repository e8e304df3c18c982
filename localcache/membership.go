package localcache

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// This file is the node's conversation with its limiter's roster. A member sends heartbeats,
// which renew its share of the standing lease and bring it news of recalls. Any node, member
// or not, also uses them to pass on the recalls that its syncs bring, and to learn when
// they are complete. One heartbeat is in flight at a time.

// maxWatchesInHeartbeat bounds the script's work.
const maxWatchesInHeartbeat = 256

// membership is the node's place on the roster.
type membership struct {
	cache  *Cache
	shares *shareTable

	// spared counts the calls that the share has answered through Do.
	spared atomic.Uint64

	mu      sync.Mutex
	benefit benefit
	// role is what the next heartbeat asks for, and roster is 0 until one has made the node a member.
	role   protocol.Role
	roster protocol.RosterID

	seq      int64
	inFlight bool
	sentAt   Time
	// failures counts the heartbeats in a row that got no reply, and cause is why the last did not.
	failures int
	cause    error

	// heard is the number of the last news. Of the news up to it that asks for a count, toCount
	// has yet to be counted and acks has yet to be confirmed.
	heard   int64
	toCount []countRequest
	acks    []protocol.Ack
	// hurry says that the roster or another node is waiting for the next heartbeat.
	hurry bool

	// held is the share that the node answers for. It comes down to the one in use at lowerAt,
	// when every key's share has refilled what it admitted under the larger.
	held    float64
	lowerAt Time

	watches []*watch
	// surveying is the roster for which a survey is running, and surveyed the one for which it is done.
	surveying, surveyed protocol.RosterID

	// After Close, this many last top-ups are under way, and those of toTopUp have yet to start.
	// holdsClose says that Close is waiting for the membership.
	closing, holdsClose bool
	toTopUp             []string
	lastTopUps          int

	heartbeats, recalls uint64
}

type countRequest struct {
	news int64
	key  string
}

// due is when the next heartbeat should go.
func (m *membership) due() Time {
	t := &m.cache.timing
	switch {
	case m.inFlight || m.role == protocol.Outsider && len(m.watches) == 0:
		return Never
	case m.closing && m.role == protocol.Leaver || m.failures == 1: // one lost reply is no outage
		return 0
	case m.failures == 0 && (m.hurry || slices.ContainsFunc(m.watches, (*watch).pressing)):
		return m.sentAt + t.quickHeartbeat
	}
	return m.sentAt + t.heartbeat
}

// step applies op under the lock, sends a heartbeat if one is due, and returns when the next will be.
func (m *membership) step(op func(now Time)) Time {
	m.mu.Lock()
	now := m.cache.config.Now()
	op(now)
	m.dropOldWatches(now)
	var s *Sync
	if m.due() <= now {
		s = m.newHeartbeat(now)
	}
	due := m.due()
	m.updateHoldOnClose()
	m.mu.Unlock()
	if s != nil {
		m.cache.config.Send(s)
	}
	return due
}

// change applies op for a caller that holds an entry's lock, and so may send nothing.
func (m *membership) change(op func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.due()
	op()
	m.updateHoldOnClose()
	if due := m.due(); due < before {
		m.cache.config.Wake(due)
	}
}

func (m *membership) newHeartbeat(now Time) *Sync {
	c := m.cache
	m.review(now)
	for _, request := range m.toCount {
		if used, fullIn := m.shares.count(request.key); used > 0 {
			m.acks = append(m.acks, protocol.Ack{News: request.news, Used: used, FullIn: fullIn})
		}
	}
	m.toCount, m.hurry, m.inFlight, m.sentAt = nil, false, true, now
	m.seq++
	m.heartbeats++
	h := &protocol.Heartbeat{
		Role: m.role, Roster: m.roster, Heard: m.heard, Acks: m.acks,
		Keep: m.held, Least: m.benefit.leastShare, Surveyed: m.roster != 0 && m.surveyed == m.roster,
	}
	if m.role == protocol.Leaver {
		h.FullIn = until(now, m.shares.fullAt(false))
	}
	watches := m.nextWatches()
	for _, w := range watches {
		h.Watches = append(h.Watches, w.message(now))
	}
	s := &Sync{sentAt: now}
	s.Request = protocol.Request{Key: protocol.RosterKey(c.config.Name), TTL: c.timing.ttl, Node: c.config.Node, Seq: m.seq, Heartbeat: h}
	s.ended = func(cause error) { m.ended(s, watches, cause) }
	c.unfinished.Add(1)
	return s
}

// review lowers the share that the node answers for once it may, and leaves when a share no longer pays.
func (m *membership) review(now Time) {
	if m.role != protocol.Member || m.closing {
		return
	}
	if m.benefit.reviewDue(now) {
		m.benefit.review(now, m.shares.tidy().admitted+m.spared.Load(), m.shares.terms.Load().fraction > 0, &m.cache.timing)
	}
	if !m.benefit.wanted {
		m.use(now, shareTerms{})
	}
	if now < m.lowerAt {
		return
	}
	if m.held = m.shares.terms.Load().fraction; !m.benefit.wanted {
		m.role = protocol.Leaver
	}
}

// use sets the terms on which calls may use the share.
func (m *membership) use(now Time, terms shareTerms) {
	if old := m.shares.terms.Swap(&terms); terms.fraction < old.fraction {
		m.lowerAt = max(now, m.shares.fullAt(true))
	}
}

// ended takes in the end of a heartbeat. The cause is nil if it has a reply.
func (m *membership) ended(s *Sync, watches []*watch, cause error) {
	var settled []*watch
	var survey *Sync
	due := m.step(func(now Time) {
		m.inFlight = false
		if cause == nil && (s.Reply.Repeat || len(s.Reply.Roster.Results) != len(watches)) {
			cause = errRepeated
		}
		if cause != nil {
			settled = m.failed(cause)
			return
		}
		m.failures, m.cause, m.acks = 0, nil, nil
		settled = m.applyResults(watches, s.Reply.Roster.Results)
		survey = m.replied(now, s)
	})
	m.cache.config.Wake(due)
	if survey != nil {
		m.cache.config.Send(survey)
	}
	for _, w := range settled {
		w.entry.run(func(now Time, _ error) { w.entry.hearOfWatch(now, w) })
	}
	m.cache.finished()
}

// failed returns the watches whose callers should stop waiting.
func (m *membership) failed(cause error) []*watch {
	if m.failures++; m.failures == 1 {
		return nil
	}
	m.cause = cause
	watches := slices.Clone(m.watches)
	if m.closing {
		if m.held > 0 {
			m.cache.unreturned.Store(new(errors.Join(ErrUnavailable, cause)))
		}
		m.role, m.watches = protocol.Outsider, nil
	}
	return watches
}

// replied applies a reply, and returns the survey to start, if any.
func (m *membership) replied(now Time, s *Sync) (survey *Sync) {
	r, asked := s.Reply.Roster, s.Request.Heartbeat.Role
	if asked == protocol.Outsider {
		return nil
	}
	if r.Roster == 0 { // it has left, or was turned away
		m.use(now, shareTerms{})
		m.role, m.roster, m.held, m.toCount = protocol.Outsider, 0, 0, nil
		m.benefit.giveUp(now, &m.cache.timing)
		m.shares.expireRecalls()
		return nil
	}
	m.hear(r, s.sentAt)
	terms := shareTerms{fraction: min(r.Share, r.Fair), from: after(now, r.AllRecalledFor), until: s.sentAt + m.cache.timing.ttl}
	if m.held = r.Share; r.More { // an override may be among the news that is left
		terms.until = min(terms.until, m.shares.terms.Load().until)
	}
	if m.benefit.wanted && !m.closing {
		m.use(now, terms)
	}
	if r.Survey && m.surveying == 0 && m.surveyed != r.Roster && m.benefit.wanted && !m.closing {
		return m.newSurvey(r.Roster)
	}
	return nil
}

// hear takes in a reply's news.
func (m *membership) hear(r *protocol.RosterReply, sentAt Time) {
	if r.Complete {
		m.shares.expireRecalls()
	}
	for i, news := range r.News {
		m.shares.recall(news.Key, news.For, false)
		if news.Reset {
			m.shares.reset(news.Key, sentAt-news.Age)
		}
		if news.Count {
			m.toCount = append(m.toCount, countRequest{news: r.Last - int64(len(r.News)-1-i), key: news.Key})
		}
		m.hurry = m.hurry || news.Urgent
	}
	m.roster, m.heard, m.hurry = r.Roster, r.Last, m.hurry || r.More
}

// newSurvey returns the request that fills a new roster from the buckets. A node that
// cannot make it leaves, so that another may try.
func (m *membership) newSurvey(roster protocol.RosterID) *Sync {
	m.surveying = roster
	s := &Sync{}
	s.Request = protocol.Request{Name: m.cache.config.Name, Survey: true}
	s.ended = func(cause error) {
		m.change(func() {
			if m.surveying = 0; cause == nil {
				m.surveyed, m.hurry = roster, true
			} else {
				m.benefit.wanted = false
			}
		})
	}
	return s
}
