package reports

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// sketchSize is the most keys that a sketch holds.
	sketchSize = 256
	// A sketch's stride grows by one with each samplesPerStride samples. So the first calls
	// of each second all count, and of ten million calls about one in 400 takes the lock.
	samplesPerStride = 32
)

// A Tally finds the keys with the most admissions and the most refusals, in bounded memory.
// It is safe for concurrent use.
type Tally struct{ admitted, refused sketch }

// Add counts a key's decisions.
func (t *Tally) Add(key string, admitted, refused uint64) {
	t.admitted.add(key, admitted)
	t.refused.add(key, refused)
}

// Stride is for a caller that cannot afford an Add for each admission. It may instead pick
// one in every Stride at random, and add that with a count of Stride.
func (t *Tally) Stride() uint64 { return t.admitted.stride() }

// A sketch counts a sample of the calls, and when it is full forgets the keys with the fewest.
type sketch struct {
	samples atomic.Uint64 // since the last drain

	mu     sync.Mutex
	counts map[string]*uint64
}

func (s *sketch) stride() uint64 { return 1 + s.samples.Load()/samplesPerStride }

func (s *sketch) add(key string, calls uint64) {
	// Fewer calls than a stride count as a whole one, with the chance that makes the average right.
	stride := s.stride()
	if calls == 0 || calls < stride && rand.Uint64N(stride) >= calls {
		return
	}
	s.samples.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.counts[key]
	if count == nil {
		s.makeRoom()
		count = new(uint64)
		s.counts[strings.Clone(key)] = count // the caller's string may be a part of something much larger
	}
	*count += max(calls, stride)
}

// makeRoom frees half of a full sketch.
func (s *sketch) makeRoom() {
	if s.counts == nil {
		s.counts = map[string]*uint64{}
	}
	if len(s.counts) < sketchSize {
		return
	}
	counts := make([]uint64, 0, sketchSize)
	for _, count := range s.counts {
		counts = append(counts, *count)
	}
	slices.Sort(counts)
	median := counts[sketchSize/2]
	maps.DeleteFunc(s.counts, func(_ string, count *uint64) bool { return *count <= median })
}

// drain returns the counts, and starts again.
func (s *sketch) drain() map[string]*uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := s.counts
	s.counts = nil
	s.samples.Store(0)
	return counts
}
