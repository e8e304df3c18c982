package upgrade_test

import (
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/lease"
)

// In a flood each node makes callsPerBeat calls in every beat.
const (
	beat         = 2 * time.Millisecond
	callsPerBeat = 2
)

const releasedSide, upgradedSide = 0, 1

// fleet is half way through the upgrade, with two nodes of each release.
type fleet struct {
	site
	limit lease.Limit
	sides [2][]node

	window     *oracle.Window
	admitted   [2]int
	bothLeased bool
}

// fleet starts the nodes. The released ones ask for leases of releasedCap tokens.
func (s site) fleet(limit lease.Limit, ttl time.Duration, releasedCap int) *fleet {
	f := &fleet{site: s, limit: limit, window: oracle.NewWindow(float64(limit.Rate), float64(limit.Burst), patience)}
	for range 2 {
		f.sides[upgradedSide] = append(f.sides[upgradedSide], s.newNode(limit, lease.WithLeaseTTL(ttl)))
	}
	// This release takes no lease beside large ones, so its nodes get a head start.
	f.floodBeats(10)
	for range 2 {
		old := s.releasedNode(limit, ttl)
		old.wantCap, old.demand = float64(releasedCap), callsPerBeat/beat.Seconds()
		f.sides[releasedSide] = append(f.sides[releasedSide], old)
	}
	return f
}

func (f *fleet) total() int { return f.admitted[releasedSide] + f.admitted[upgradedSide] }

// floodBeats calls on every node for so many beats, and counts the admissions.
func (f *fleet) floodBeats(beats int) int {
	before := f.total()
	for range beats {
		for side, nodes := range f.sides {
			for _, n := range slices.Repeat(nodes, callsPerBeat) {
				if start := time.Since(f.start); n.allow() {
					f.window.Admit(start, time.Since(f.start), 1)
					f.admitted[side]++
				}
			}
		}
		f.bothLeased = f.bothLeased || f.holdsLease(releasedSide) && f.holdsLease(upgradedSide)
		time.Sleep(beat)
	}
	return f.total() - before
}

func (f *fleet) holdsLease(side int) bool { return slices.ContainsFunc(f.sides[side], node.holdsLease) }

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
		assert.True(f, f.bothLeased, "both sides should have held leases at once")
	}
	return f.total() + f.newNode(f.limit, lease.WithLeaseSize(1)).takeAll()
}
