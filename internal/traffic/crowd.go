package traffic

import (
	"cmp"
	"container/heap"
	"hash/fnv"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// A Crowd is a recording's clients, copied under new keys and shifted in time. It is what
// a service with that kind of client, and many more of them, would receive.
type Crowd struct {
	// Recording is in time order, and lasts for Span. Its nodes are ignored.
	Recording []Arrival
	Span      time.Duration
	// Each of the Copies starts at a random point of the recording. At the end it starts
	// over, with new keys again.
	Copies   int
	Duration time.Duration

	Nodes  int
	Sticky bool // each client goes to one node
	Seed   uint64
}

// StickyNode returns the node that a load balancer with sticky clients would choose for a key.
func StickyNode(key string, nodes int) int {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(key)) // it cannot fail
	// The low bits of this hash follow the key's last bytes too closely.
	return int(hash.Sum64() * 0x9E3779B97F4A7C15 >> 32 % uint64(max(1, nodes)))
}

// Arrivals yields the requests in time order.
func (c Crowd) Arrivals() iter.Seq[Arrival] {
	return func(yield func(Arrival) bool) {
		if len(c.Recording) == 0 {
			return
		}
		rng := rand.New(rand.NewPCG(c.Seed, stream))
		playing, named := make(copies, c.Copies), 0
		seek := func(p *playback, index int) {
			if index == len(c.Recording) {
				index, p.start, p.suffix = 0, p.start+c.Span, ""
			}
			if p.suffix == "" {
				named++
				p.suffix = "#" + strconv.Itoa(named)
			}
			p.index, p.at = index, p.start+c.Recording[index].At
		}
		for i := range playing {
			offset := time.Duration(rng.Int64N(int64(c.Span)))
			first, _ := slices.BinarySearchFunc(c.Recording, offset, func(a Arrival, t time.Duration) int { return cmp.Compare(a.At, t) })
			playing[i] = &playback{start: -offset}
			seek(playing[i], first)
		}
		heap.Init(&playing)
		for len(playing) > 0 && playing[0].at < c.Duration {
			p := playing[0]
			a := c.Recording[p.index]
			a.At, a.Key, a.Node = p.at, a.Key+p.suffix, rng.IntN(max(1, c.Nodes))
			if c.Sticky {
				a.Node = StickyNode(a.Key, c.Nodes)
			}
			if !yield(a) {
				return
			}
			seek(p, p.index+1)
			heap.Fix(&playing, 0)
		}
	}
}

// playback is one copy of a recording, which began at start. Its next request is due at a time.
type playback struct {
	start, at time.Duration
	index     int
	suffix    string
}

// copies is a heap by the time of the next request. Its size never changes.
type copies []*playback

func (h copies) Len() int           { return len(h) }
func (h copies) Less(i, j int) bool { return h[i].at < h[j].at }
func (h copies) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (copies) Push(any)             {}
func (copies) Pop() any             { return nil }
