package upgrade_test

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/lease"
)

// In a flood each node makes callsPerBeat calls in every beat.
const (
	beat          = 2 * time.Millisecond
	callsPerBeat  = 2
	floodPerNode  = callsPerBeat * float64(time.Second/beat)
	releasedSide  = 0
	upgradedSide  = 1
	nodesEachSide = 2
)

// fleet is half way through the upgrade.
type fleet struct {
	site
	limit lease.Limit
	ttl   time.Duration
	sides [2][]node

	window   *oracle.Window
	admitted [2]int
	leased   [2]bool
}

func (s site) fleet(limit lease.Limit, ttl time.Duration) *fleet {
	f := &fleet{site: s, limit: limit, ttl: ttl, window: oracle.NewWindow(float64(limit.Rate), float64(limit.Burst), patience)}
	for range nodesEachSide {
		old := s.releasedNode(limit, ttl)
		old.demand = floodPerNode
		if ttl > time.Second { // Or its leases would leave the other side too little to lease.
			old.demand /= 2 * ttl.Seconds()
		}
		f.sides[releasedSide] = append(f.sides[releasedSide], old)
		f.sides[upgradedSide] = append(f.sides[upgradedSide], s.newNode(limit, lease.WithLeaseTTL(ttl)))
	}
	return f
}

// floodBeats calls on every node for so many beats, and counts the admissions.
func (f *fleet) floodBeats(beats int) (admitted int) {
	for range beats {
		for side, nodes := range f.sides {
			for _, n := range nodes {
				for range callsPerBeat {
					if start := time.Since(f.start); n.allow() {
						f.window.Admit(start, time.Since(f.start), 1)
						f.admitted[side]++
						admitted++
					}
				}
				f.leased[side] = f.leased[side] || n.holdsLease()
			}
		}
		time.Sleep(beat)
	}
	return admitted
}

// flood ends with a beat after d, so that a stalled machine still offers calls once tokens are due.
func (f *fleet) flood(d time.Duration) (admitted int) {
	for start := time.Now(); time.Since(start) < d; {
		admitted += f.floodBeats(1)
	}
	return admitted + f.floodBeats(1)
}

// floodAndCheck floods for d, and checks the admissions against a limit that is already in force.
func (f *fleet) floodAndCheck(limit lease.Limit, d time.Duration) {
	f.Helper()
	start := time.Now()
	admitted := f.flood(d)
	least := min(1, limit.Burst)
	if f.virtual {
		least = yield(limit, d) * 8 / 10
	}
	f.between(least, admitted, limit.Burst+yield(limit, time.Since(start)), "admitted under "+limit.String())
}

// finish stops every node, and returns all that was admitted plus what is left.
func (f *fleet) finish() int {
	for _, nodes := range f.sides {
		for _, n := range nodes {
			n.leave()
		}
	}
	if f.virtual {
		assert.Equal(f, [2]bool{true, true}, f.leased, "both sides should have held leases")
	}
	return f.admitted[releasedSide] + f.admitted[upgradedSide] + f.newNode(f.limit, lease.WithLeaseSize(1)).takeAll()
}
