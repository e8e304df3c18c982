package localcache

import (
	"container/heap"
	"sync"
)

// slot is an entry's place in the schedule.
type slot struct {
	at    Time
	index int // counted from 1; 0 if the entry is not scheduled
}

// schedule orders the entries that have something to do at a known time, so
// that one timer serves them all.
type schedule struct {
	mu      sync.Mutex
	entries byTime
	wake    func(at Time)
}

func (s *schedule) set(e *entry, at Time) {
	s.mu.Lock()
	e.slot.at = at
	if e.slot.index == 0 {
		heap.Push(&s.entries, e)
	} else {
		heap.Fix(&s.entries, e.slot.index-1)
	}
	earliest := s.entries[0] == e
	s.mu.Unlock()
	if earliest {
		s.wake(at)
	}
}

// pop returns an entry that is due, or else when the next will be.
func (s *schedule) pop(now Time) (*entry, Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.entries) == 0 {
		return nil, Never
	}
	if at := s.entries[0].slot.at; at > now {
		return nil, at
	}
	return heap.Pop(&s.entries).(*entry), now
}

type byTime []*entry

func (h byTime) Len() int           { return len(h) }
func (h byTime) Less(i, j int) bool { return h[i].slot.at < h[j].slot.at }

func (h byTime) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot.index, h[j].slot.index = i+1, j+1
}

func (h *byTime) Push(x any) {
	e := x.(*entry)
	*h = append(*h, e)
	e.slot.index = len(*h)
}

func (h *byTime) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h, e.slot.index = nil, (*h)[:last], 0
	return e
}
