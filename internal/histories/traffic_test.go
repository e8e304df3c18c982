package histories

import (
	"iter"
	"time"
)

// traffic yields a node and a cost for each call, and sleeps between them. It
// runs in phases, each with its own routing, pace and costs.
func (f *fleet) traffic(calls int) iter.Seq2[*node, int] {
	return func(yield func(*node, int) bool) {
		for calls > 0 {
			gap, length := f.pace()
			route, cost := f.routing(), f.costs(gap)
			for range min(calls, length) {
				if calls--; !yield(route(), cost()) {
					return
				}
				time.Sleep(1 + time.Duration(f.ExpFloat64()*float64(gap)))
			}
		}
	}
}

// pace returns a phase's mean gap between calls, and how many calls it has.
// Sparse phases are short, because every call in them costs a run of the script.
func (f *fleet) pace() (gap time.Duration, calls int) {
	switch f.IntN(8) {
	case 0:
		return spread(f.dice, ttl/4, pick(f.dice, 10*ttl, time.Hour)), spread(f.dice, 1, 8)
	case 1:
		return time.Microsecond, spread(f.dice, 10, 80)
	}
	return spread(f.dice, time.Millisecond, ttl/8), spread(f.dice, 20, 100)
}

// routing returns a way to choose each call's node.
func (f *fleet) routing() func() *node {
	slot, few := f.IntN(len(f.nodes)), spread(f.dice, 1, len(f.nodes))
	turn := 0
	return pick(f.dice,
		func() *node { return f.nodes[slot] },
		func() *node { turn++; return f.nodes[(slot+turn%few)%len(f.nodes)] },
		func() *node { return f.nodes[f.IntN(few)] },
		func() *node { // The hot node moves, and the others see a trickle.
			if f.oneIn(20) {
				slot = f.IntN(len(f.nodes))
			}
			return pick(f.dice, f.nodes[slot], f.nodes[slot], f.nodes[slot], f.anyNode())
		},
	)
}

// costs returns a way to choose each call's cost. Costs scale with the limit, so
// that a few hundred calls can drain the largest.
func (f *fleet) costs(gap time.Duration) func() int {
	burst := f.limit.Burst
	nearTheRate := int(fullBucket(f.limit).refill(gap) * pick(f.dice, 0.3, 0.9, 2))
	usual := max(1, min(burst, pick(f.dice, nearTheRate, burst/spread(f.dice, 200, 5000), burst/spread(f.dice, 10, 200))))
	return pick(f.dice,
		func() int { return usual },
		func() int { return min(burst, 1+f.IntN(2*usual)) },
		func() int {
			if f.oneIn(25) {
				return 1 + f.IntN(burst)
			}
			return usual
		},
	)
}

// mix returns the verbs of a history, to pick from: AllowN, and about half of
// the others, so that some histories dwell on each and some are free of it.
func (f *fleet) mix(others ...verb) []verb {
	verbs := []verb{allow, allow, allow, allow}
	for _, v := range others {
		for range pick(f.dice, 0, 0, 0, 1, 1, 4) {
			verbs = append(verbs, v)
		}
	}
	f.describe("verbs %v", verbs)
	return verbs
}
