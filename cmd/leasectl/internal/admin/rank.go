package admin

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Pressure is how hard a key's callers are up against its limit.
type Pressure int

// The pressures, from the least.
const (
	// Relaxed is a key that has tokens.
	Relaxed Pressure = iota
	// Empty is a key that has no token for its next call.
	Empty
	// Refusing is a key whose callers are being refused.
	Refusing
)

func (p Pressure) String() string { return [...]string{"", "empty", "refusing"}[p] }

// lately is how long a key counts as refusing after its last refusal.
const lately = time.Minute

// Pressure judges the bucket.
func (e *Entry) Pressure() Pressure {
	rate, burst := float64(e.Limit.Rate), float64(e.Limit.Burst)
	switch {
	case e.Refused && e.RefusedAgo < lately:
		return Refusing
	case e.Granted >= 1:
		return Relaxed
	// Nodes with leases refuse from memory, so the store sees only their demand.
	case rate > 0 && e.Demand() > rate && e.Level < burst/2:
		return Refusing
	// Any call at all empties a burst of 1.
	case e.Level < 1 && len(e.Leases) == 0 && (burst > 1 || e.Refused):
		return Empty
	}
	return Relaxed
}

// Demand is the tokens a second that nodes ask for with their leases.
func (e *Entry) Demand() (total float64) {
	for _, l := range e.Leases {
		total += l.Demand
	}
	return total
}

// drained is the share of the burst that is not in Redis.
func (e *Entry) drained() float64 {
	if e.Limit.Burst == 0 {
		return 0
	}
	return 1 - e.Level/float64(e.Limit.Burst)
}

// A Ranking keeps the first Size of the buckets that it is given: by their pressure, then by
// their demand, and then by the share of the burst that is spent.
type Ranking struct {
	Size int
	// kept holds up to twice Size. Once it has been cut, last is the last that stayed.
	kept map[ID]Entry
	last *Entry
}

func rank(a, b *Entry) int {
	order := cmp.Or(cmp.Compare(b.Pressure(), a.Pressure()), cmp.Compare(b.Demand(), a.Demand()), cmp.Compare(b.drained(), a.drained()))
	if order != 0 {
		return order
	}
	return a.Compare(b.ID)
}

// Add takes in a bucket. One that is added twice is listed once.
func (r *Ranking) Add(e Entry) {
	if r.Size < 1 || r.last != nil && rank(&e, r.last) > 0 {
		return
	}
	if r.kept == nil {
		r.kept = map[ID]Entry{}
	}
	if r.kept[e.ID] = e; len(r.kept)/2 < r.Size {
		return
	}
	first := r.Entries()
	clear(r.kept)
	for _, entry := range first {
		r.kept[entry.ID] = entry
	}
	r.last = &first[len(first)-1]
}

// Entries returns the buckets in order.
func (r *Ranking) Entries() []Entry {
	all := slices.SortedFunc(maps.Values(r.kept), func(a, b Entry) int { return rank(&a, &b) })
	return all[:min(len(all), max(0, r.Size))]
}
