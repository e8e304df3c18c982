package console

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
)

const (
	// After a scan the next waits for restFactor times as long as it took, so an open page keeps
	// Redis scanning for under 2% of the time, and for leastRest in any case.
	restFactor, leastRest = 60, 10 * time.Second
	// A request waits this long for a scan that it starts, which is enough for a small Redis.
	scanPatience = 300 * time.Millisecond

	// A scan remembers up to maxChanged keys that an operator has changed, and rankedKeys others of each limiter.
	maxChanged, rankedKeys = 10_000, 10
)

// scanner reads every bucket in the background. Only that finds the limiters that make no
// reports, and the overrides that programs have set.
type scanner struct {
	admin   *admin.Admin
	running context.Context
	redact  func(string) string

	mu       sync.Mutex
	last     *scan // nil until one has succeeded
	failure  error
	due      time.Time
	underWay bool
	read     atomic.Int64
}

// scan is what one pass over the buckets found. It never changes.
type scan struct {
	at      time.Time
	keys    map[string]int
	top     map[string][]admin.Entry
	changed []admin.ID
	// tooMany says that more keys were changed than it remembers.
	tooMany bool
}

// scanStatus tells the page how fresh a scan is.
type scanStatus struct {
	// At is missing until a scan has finished.
	At       time.Time `json:"at,omitzero"`
	UnderWay bool      `json:"underWay"`
	Read     int64     `json:"read"`
	Error    string    `json:"error,omitempty"`
}

// latest returns the last scan, which is empty if there has been none. It starts another if one is due or wanted.
func (s *scanner) latest(wanted bool) (*scan, scanStatus) {
	s.mu.Lock()
	if !s.underWay && (wanted || time.Now().After(s.due)) {
		s.underWay = true
		s.read.Store(0)
		s.mu.Unlock()
		done := make(chan struct{})
		go func() { s.run(); close(done) }()
		select {
		case <-done:
		case <-time.After(scanPatience):
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	status := scanStatus{UnderWay: s.underWay, Read: s.read.Load()}
	if s.failure != nil {
		status.Error = s.redact(s.failure.Error())
	}
	if s.last == nil {
		return &scan{}, status
	}
	status.At = s.last.at
	return s.last, status
}

func (s *scanner) run() {
	found := &scan{at: time.Now(), keys: map[string]int{}, top: map[string][]admin.Entry{}}
	rankings := map[string]*admin.Ranking{}
	err := s.admin.Survey(s.running, "", func(e admin.Entry) {
		s.read.Add(1)
		if found.keys[e.Limiter]++; rankings[e.Limiter] == nil {
			rankings[e.Limiter] = &admin.Ranking{Size: rankedKeys}
		}
		rankings[e.Limiter].Add(e)
		if e.Changed() && len(found.changed) < maxChanged {
			found.changed = append(found.changed, e.ID)
		} else if e.Changed() {
			found.tooMany = true
		}
	})
	for name, ranking := range rankings {
		found.top[name] = ranking.Entries()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.underWay, s.failure, s.due = false, err, time.Now().Add(leastRest)
	if err == nil {
		s.last, s.due = found, time.Now().Add(max(leastRest, restFactor*time.Since(found.at)))
	}
}
