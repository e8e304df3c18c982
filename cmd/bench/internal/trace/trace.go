// Package trace turns a log of requests into arrivals for the simulator.
//
// It reads CSV and the logs in lineFormats, in any order of time.
// The requests are sorted through temporary files, so a trace of any
// length can be gone through many times, in little memory.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

// Options say how to read a log and how to play it.
type Options struct {
	Fields     Fields
	TimeFormat string  // one of TimeFormats, or a Go time layout; empty is worked out from the values
	Nodes      int     // each request goes to one of them at random
	Sticky     bool    // or else all of a key's requests go to one node
	Speed      float64 // 60 plays an hour in a minute

	// A Scale above 1 plays that many copies of the log at once, each under new keys and
	// from a random point, for Duration. A Duration of 0 is chosen to suit.
	Scale    int
	Duration time.Duration
	Seed     uint64
}

// A Trace is a log that has been read. Its arrivals start at time 0, and may be
// iterated by several goroutines at once.
type Trace struct {
	Summary
	Keys     int64
	Duration time.Duration // up to the last arrival, at the chosen speed
	// BusyRate is the requests a second on a node that the busiest fifth of the requests meet there.
	BusyRate int
	Crowd    *Crowd // nil unless the log was scaled

	options       Options
	derived       bool // from another trace, so byKey has arrivals that are ready to play
	byKey, byTime *spool
}

// maxDuration leaves the simulator's clock room to run past the last arrival.
const maxDuration = 100 * year

// Read reads a whole log, which may be gzipped. The caller must close the Trace.
func Read(ctx context.Context, r io.Reader, options Options) (*Trace, error) {
	if options.Nodes < 1 || !(options.Speed > 0) {
		return nil, fmt.Errorf("nodes and speed must be positive, not %d and %g", options.Nodes, options.Speed)
	}
	t := newTrace(options)
	if err := t.load(ctx, r); err != nil {
		t.Close()
		return nil, err
	}
	if options.Scale > 1 {
		defer t.Close()
		return t.crowd(ctx)
	}
	return t, nil
}

func newTrace(options Options) *Trace {
	return &Trace{
		options: options,
		byKey: newSpool(func(a, b traffic.Arrival) int {
			return cmp.Or(strings.Compare(a.Key, b.Key), cmp.Compare(a.At, b.At))
		}),
		byTime: newSpool(func(a, b traffic.Arrival) int { return cmp.Compare(a.At, b.At) }),
	}
}

func (t *Trace) load(ctx context.Context, r io.Reader) (err error) {
	if t.Summary, err = scan(ctx, r, t.options, t.byKey.add); err != nil {
		return err
	}
	if span := t.last - t.first + time.Second; float64(span)/t.options.Speed > float64(maxDuration) {
		return fmt.Errorf("the requests span %.3g years: check --time-field, --time-format and --speed", float64(span)/t.options.Speed/float64(year))
	}
	err = t.sort(ctx)
	t.Warnings = t.warnings(t.Keys)
	return err
}

// sort completes a trace whose requests are all in byKey.
func (t *Trace) sort(ctx context.Context) error {
	t.byKey.seal()
	var key string
	for a := range t.ByKey() {
		if a.Key != key { // no key is empty
			key = a.Key
			t.Keys++
		}
		t.Duration = max(t.Duration, a.At)
		if err := cmp.Or(t.byTime.add(a), ctx.Err()); err != nil {
			return err
		}
	}
	t.byTime.seal()
	t.BusyRate = t.busyRate()
	return t.Err()
}

func (t *Trace) busyRate() int {
	requestsAt := map[int]int64{} // by the rate of their node in their second
	counts, second := map[int]int{}, time.Duration(0)
	endSecond := func() {
		for _, count := range counts {
			requestsAt[count] += int64(count)
		}
		clear(counts)
	}
	for a := range t.ByTime() {
		if a.At/time.Second != second {
			endSecond()
			second = a.At / time.Second
		}
		counts[a.Node]++
	}
	endSecond()
	var quieter int64
	for _, rate := range slices.Sorted(maps.Keys(requestsAt)) {
		if quieter += requestsAt[rate]; 5*quieter > 4*t.Requests {
			return rate
		}
	}
	return 0
}

// ByTime yields the arrivals in time order.
func (t *Trace) ByTime() iter.Seq[traffic.Arrival] { return t.byTime.all() }

// ByKey yields the same arrivals one key after another, each in time order.
func (t *Trace) ByKey() iter.Seq[traffic.Arrival] {
	logged := t.byKey.all()
	if t.derived {
		return logged
	}
	if t.WholeSeconds {
		logged = spread(logged)
	}
	return func(yield func(traffic.Arrival) bool) {
		var key string
		seed := new(rand.PCG)
		balancer := rand.New(seed)
		for a := range logged {
			a.At -= t.first
			if a.Key != key {
				// A key's nodes then depend on its own requests alone, whatever else is in the log.
				key = a.Key
				seed.Seed(uint64(a.At), 1)
			}
			if a.Node = balancer.IntN(t.options.Nodes); t.options.Sticky {
				a.Node = traffic.StickyNode(a.Key, t.options.Nodes)
			}
			a.At = time.Duration(float64(a.At) / t.options.Speed)
			if !yield(a) {
				return
			}
		}
	}
}

// spread spaces each key's requests evenly over their second. Left together they
// would be a burst that the log does not show.
func spread(byKey iter.Seq[traffic.Arrival]) iter.Seq[traffic.Arrival] {
	return func(yield func(traffic.Arrival) bool) {
		var second traffic.Arrival
		var costs []int
		flush := func() bool {
			for i, n := range costs {
				offset := time.Second * time.Duration(i) / time.Duration(len(costs))
				if !yield(traffic.Arrival{At: second.At + offset, Key: second.Key, N: n}) {
					return false
				}
			}
			costs = costs[:0]
			return true
		}
		for a := range byKey {
			if (a.At != second.At || a.Key != second.Key) && !flush() {
				return
			}
			second = a
			costs = append(costs, a.N)
		}
		flush()
	}
}

// Err reports whether an iteration ended early because a temporary file could
// not be read.
func (t *Trace) Err() error { return errors.Join(t.byKey.err(), t.byTime.err()) }

// Close removes the temporary files.
func (t *Trace) Close() {
	t.byKey.close()
	t.byTime.close()
}
