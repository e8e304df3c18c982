// Package traffic generates the requests that a fleet receives. A Spec always
// yields the same stream, so that contenders can be compared on equal terms and
// a failure can be repeated from its seed.
package traffic

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// An Arrival is one request for N tokens of a key, made to one node.
type Arrival struct {
	At   time.Duration // since the start of the run
	Node int
	Key  string
	N    int
}

// A Spec describes traffic. With only Rate and Duration set, it is a steady
// Poisson stream of one-token requests for one key on one node.
type Spec struct {
	Nodes    int
	Rate     float64 // requests a second to the whole fleet, where Shape is 1
	Duration time.Duration
	Seed     uint64

	Shape Shape // nil is steady
	// Paced spaces the requests evenly instead of at random, so that a steady
	// stream has exactly Rate x Duration of them.
	Paced bool

	Skew   float64       // the hot node's share of the requests; 0 spreads them evenly
	Rotate time.Duration // how often the next node becomes the hot one; 0 keeps node 0

	Keys int     // 0 is one key
	Zipf float64 // the key of rank r has the weight r^-Zipf; 0 is uniform

	MaxCost int // costs are uniform in 1..MaxCost
}

// MaxZipfKeys is the most Keys to give a Spec with a Zipf exponent, which keeps 8 bytes for each.
const MaxZipfKeys = 10_000_000

// MeanCost returns the tokens that a request asks for on average.
func (s Spec) MeanCost() float64 { return (1 + float64(max(1, s.MaxCost))) / 2 }

// Arrivals yields the requests in time order. It holds none of them in memory.
func (s Spec) Arrivals() iter.Seq[Arrival] {
	shape := s.Shape
	if shape == nil {
		shape = steady{}
	}
	return func(yield func(Arrival) bool) {
		peak := shape.Peak()
		if !(s.Rate > 0 && peak > 0) {
			return
		}
		rng := rand.New(rand.NewPCG(s.Seed, stream))
		key := s.keyPicker(rng)
		meanGap := float64(time.Second) / (s.Rate * peak)
		gap, first := rng.ExpFloat64, 0.5
		if s.Paced {
			gap = func() float64 { return 1 }
		} else {
			first = gap()
		}
		// The clock is a float so that gaps under a nanosecond still add up.
		for clock := first * meanGap; clock < float64(s.Duration); clock += gap() * meanGap {
			at := time.Duration(clock)
			// Thinning a Poisson stream at the peak rate leaves one that follows the shape.
			if load := shape.At(at); load < peak && rng.Float64()*peak >= load {
				continue
			}
			a := Arrival{At: at, Node: s.pickNode(rng, at), Key: key(), N: 1}
			if s.MaxCost > 1 {
				a.N += rng.IntN(s.MaxCost)
			}
			if !yield(a) {
				return
			}
		}
	}
}

// stream keeps these numbers apart from those of another generator that is
// given the same seed, such as the simulator's network.
const stream = 0x74726166666963

func (s Spec) pickNode(rng *rand.Rand, at time.Duration) int {
	if s.Nodes <= 1 {
		return 0
	}
	if s.Skew <= 0 {
		return rng.IntN(s.Nodes)
	}
	hot := 0
	if s.Rotate > 0 {
		hot = int(at / s.Rotate % time.Duration(s.Nodes))
	}
	if rng.Float64() < s.Skew {
		return hot
	}
	return (hot + 1 + rng.IntN(s.Nodes-1)) % s.Nodes
}

// Key returns the name of the key of the given rank, from 0 for the most popular.
func Key(rank int) string { return "key-" + strconv.Itoa(rank) }

func (s Spec) keyPicker(rng *rand.Rand) func() string {
	if s.Keys <= 1 {
		only := Key(0)
		return func() string { return only }
	}
	if s.Zipf == 0 {
		return func() string { return Key(rng.IntN(s.Keys)) }
	}
	// rand.Zipf cannot draw exponents of 1 or less, which are the usual ones on the web.
	cumulative := make([]float64, s.Keys)
	total := 0.0
	for rank := range cumulative {
		total += math.Pow(float64(rank+1), -s.Zipf)
		cumulative[rank] = total
	}
	return func() string {
		rank, _ := slices.BinarySearch(cumulative, rng.Float64()*total)
		return Key(rank)
	}
}
