package localcache

import (
	"math/rand/v2"

	"github.com/tokenlease/tokenlease/internal/reports"
)

// This file feeds Config.Tally, which finds the top keys for the console. The fast path gives
// it each batch of calls, in catchUp. Shares have no batches, so they give it a sample.

// shareSample says which of a shard's admissions is the next to be tallied, and for how many
// it stands. The zero value picks none.
type shareSample struct{ at, weight uint64 }

// sample tallies an admission, and picks the next. The gap is random, so that it cannot fall
// in step with a pattern in the traffic.
func (s *shareShard) sample(tally *reports.Tally, key string) {
	tally.Add(key, s.nextSample.weight, 0)
	stride := tally.Stride()
	s.nextSample = shareSample{at: s.admitted + 1 + rand.Uint64N(2*stride-1), weight: stride}
}

// restartSamples has each shard tally its next admission, and returns how many there have been.
func (t *shareTable) restartSamples() (admitted uint64) {
	t.each(func(s *shareShard, _ Time) {
		admitted += s.admitted
		s.nextSample = shareSample{at: s.admitted + 1, weight: 1}
	})
	return admitted
}

// Tallied returns the Admitted and Refused of Stats without visiting any key, so it lacks what the
// fast paths have decided since their last step. Call it for each report, and only with a Tally.
func (c *Cache) Tallied() (admitted, refused uint64) {
	admitted, refused = c.counters.admitted.Load(), c.counters.refused.Load()
	if c.standing != nil {
		admitted += c.standing.shares.restartSamples()
	}
	return admitted, refused
}
