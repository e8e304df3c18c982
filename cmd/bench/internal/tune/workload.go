package tune

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

// A Workload is a service's traffic, cut down to what a sweep has time for. Without a
// standing lease keys hardly affect each other, so a few of each popularity stand for the rest.
type Workload struct {
	MeanCost float64 // of a request, in tokens

	Keys     int64
	BusyRate float64 // the requests a second on a node while it is busy

	whole     iter.Seq[traffic.Arrival] // all keys together
	parts     []part                    // least popular first
	effort    time.Duration             // that each setting may take, in estimated CPU time
	timeLimit time.Duration             // of a whole sweep, on the clock
}

// A part is a sample of keys of like popularity.
type part struct {
	arrivals iter.Seq[traffic.Arrival]
	rate     float64 // requests a second to all the keys that it stands for
}

// RequestsPerSecond returns the mean rate over all keys.
func (w Workload) RequestsPerSecond() (total float64) {
	for _, p := range w.parts {
		total += p.rate
	}
	return total
}

const (
	// classRatio is how much the keys of one part may differ in popularity, or in rank.
	classRatio = 4
	// A described key runs for leastSpan and leastRequests, whichever is longer.
	leastSpan     = 30 * time.Second
	leastRequests = 2000
	longestSpan   = 10 * 365 * 24 * time.Hour
)

// Described returns the workload of a spec whose shape averages 1. It chooses
// the spec's Duration itself.
func Described(spec traffic.Spec, limit lease.Limit) Workload {
	w := Workload{MeanCost: spec.MeanCost(), effort: 2 * time.Second, timeLimit: 22 * time.Second}
	keys := max(1, spec.Keys)
	w.Keys, w.BusyRate = int64(keys), spec.Rate*max(spec.Skew, 1/float64(max(1, spec.Nodes)))
	if spec.Shape != nil {
		w.BusyRate *= spec.Shape.Peak()
	}
	whole := spec
	if whole.Duration = span(limit, spec.Rate); spec.Zipf > 0 {
		whole.Keys = min(keys, traffic.MaxZipfKeys)
	}
	w.whole = whole.Arrivals()
	total := 0.0
	for first := 1; first <= keys; first *= classRatio {
		total += zipfWeight(first, min(keys, first*classRatio-1), spec.Zipf)
	}
	add := func(first, last int, rate float64) {
		key := spec
		key.Keys, key.Rate, key.Seed = 1, rate/float64(last-first+1), spec.Seed+uint64(first)
		key.Duration = span(limit, key.Rate)
		w.parts = slices.Insert(w.parts, 0, part{key.Arrivals(), rate})
	}
	if spec.Zipf == 0 {
		add(1, keys, spec.Rate)
		return w
	}
	// The most popular key sets the crash loss, so it gets a part of its own.
	add(1, 1, spec.Rate/total)
	for first := 1; first <= keys; first *= classRatio {
		if from, to := max(2, first), min(keys, first*classRatio-1); from <= to {
			add(from, to, spec.Rate*zipfWeight(from, to, spec.Zipf)/total)
		}
	}
	return w
}

// span returns how long to simulate so many requests a second. Overload shows only once the burst is spent.
func span(limit lease.Limit, requests float64) time.Duration {
	seconds := max(leastSpan.Seconds(), leastRequests/requests, 4*float64(limit.Burst)/float64(limit.Rate))
	return time.Duration(min(seconds, longestSpan.Seconds()) * float64(time.Second))
}

// zipfWeight returns the sum of rank^-exponent over a range of ranks. It samples
// a long range, whose terms differ little from their neighbours.
func zipfWeight(first, last int, exponent float64) (sum float64) {
	ranks := float64(last - first + 1)
	samples := min(ranks, 1000)
	for i := 0.5; i < samples; i++ {
		sum += math.Pow(float64(first)-0.5+i*ranks/samples, -exponent)
	}
	return sum * ranks / samples
}

const (
	// wholeTrace is the most requests that are all simulated.
	wholeTrace = 100_000
	// quota is how many requests are sampled from each class of keys in a longer trace.
	quota = 5000
)

// Logged returns the workload of a trace, which must stay open while it is used.
func Logged(t *trace.Trace) Workload {
	w := Workload{MeanCost: float64(t.Tokens) / float64(t.Requests), effort: 6 * time.Second, timeLimit: 80 * time.Second}
	w.Keys, w.BusyRate, w.whole = t.Keys, float64(t.BusyRate), t.ByTime()
	seconds := max(t.Duration.Seconds(), 1e-3)
	if t.Requests <= wholeTrace {
		w.parts = []part{{t.ByTime(), float64(t.Requests) / seconds}}
		return w
	}

	samples, requests := map[int][]traffic.Arrival{}, map[int]int{} // by class
	busy, busyRequests := map[string]bool{}, 0
	for first, count := range eachKey(t.ByKey(), quota) {
		if count > quota {
			busy[first[0].Key] = true
			busyRequests += count
			continue
		}
		class := bits.Len(uint(count)) / bits.Len(classRatio-1)
		requests[class] += count
		if len(samples[class]) < quota {
			samples[class] = append(samples[class], first...)
		}
	}
	for _, class := range slices.Sorted(maps.Keys(samples)) {
		slices.SortStableFunc(samples[class], func(a, b traffic.Arrival) int { return cmp.Compare(a.At, b.At) })
		w.parts = append(w.parts, part{slices.Values(samples[class]), float64(requests[class]) / seconds})
	}
	if busyRequests > 0 {
		w.parts = append(w.parts, part{only(busy, t.ByTime()), float64(busyRequests) / seconds})
	}
	return w
}

// eachKey yields each key's first arrivals, up to most of them, and its count of all.
func eachKey(byKey iter.Seq[traffic.Arrival], most int) iter.Seq2[[]traffic.Arrival, int] {
	return func(yield func([]traffic.Arrival, int) bool) {
		var first []traffic.Arrival
		count := 0
		for a := range byKey {
			if count > 0 && a.Key != first[0].Key {
				if !yield(first, count) {
					return
				}
				first, count = first[:0], 0
			}
			if count++; count <= most {
				first = append(first, a)
			}
		}
		if count > 0 {
			yield(first, count)
		}
	}
}

func only(keys map[string]bool, arrivals iter.Seq[traffic.Arrival]) iter.Seq[traffic.Arrival] {
	return func(yield func(traffic.Arrival) bool) {
		for a := range arrivals {
			if keys[a.Key] && !yield(a) {
				return
			}
		}
	}
}
