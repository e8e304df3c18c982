package speed

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"time"
)

// A Side makes one call for each key, on behalf of the numbered caller, and
// counts the results in the tally.
type Side func(caller int, keys []string, tally *Tally)

// Each makes a Side of a single call. The indirection costs about 2 ns, so the
// fastest calls write their own loop.
func Each(call func(key string) (admitted bool, err error)) Side {
	return func(_ int, keys []string, tally *Tally) {
		for _, key := range keys {
			tally.Count(call(key))
		}
	}
}

// A Tally counts calls by result.
type Tally struct {
	Admitted, Refused, Failed int64
	Err                       error // one of the failures
}

// Count adds the result of one call.
func (t *Tally) Count(admitted bool, err error) {
	switch {
	case err != nil:
		t.Failed++
		t.Err = err
	case admitted:
		t.Admitted++
	default:
		t.Refused++
	}
}

// Add adds the counts of another tally.
func (t *Tally) Add(other Tally) {
	t.Admitted += other.Admitted
	t.Refused += other.Refused
	t.Failed += other.Failed
	t.Err = cmp.Or(t.Err, other.Err)
}

// Decided is the number of calls that did not fail.
func (t *Tally) Decided() int64 { return t.Admitted + t.Refused }

// A Plan times several implementations of one call side by side.
//
// The sides take turns in short rounds, so that a change in the machine's speed
// affects them all alike, and results are medians over the rounds. Each side gets
// whole batches of keys, so the timing adds nothing to a single call.
type Plan struct {
	Callers int
	Keys    Keys
	Rounds  int
	Round   time.Duration
}

// A Timing is what one side did in the timed rounds.
type Timing struct {
	Tally
	rates, allocs []float64 // one of each a round
}

func (r *Timing) addRound(tally Tally, took time.Duration, mallocs uint64) {
	r.Add(tally)
	r.rates = append(r.rates, float64(tally.Decided())/took.Seconds())
	r.allocs = append(r.allocs, float64(mallocs)/float64(max(1, tally.Decided()+tally.Failed)))
}

// PerSecond is the median of the calls decided a second, by all callers.
func (r *Timing) PerSecond() float64 { return Median(r.rates) }

// Allocs is the median of the whole process's allocations per call.
func (r *Timing) Allocs() float64 { return Median(r.allocs) }

// Times is how many times as fast as the other side this one was: the median
// of the ratios of neighbouring rounds. It is 0 if the other decided nothing.
func (r *Timing) Times(other *Timing) float64 {
	var ratios []float64
	for i, rate := range other.rates {
		if rate > 0 {
			ratios = append(ratios, r.rates[i]/rate)
		}
	}
	return Median(ratios)
}

// Median returns the middle value, or 0 if there is none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Run times the sides in turn, and returns a result for each by the same name.
// In a CPU profile the name is the label "side".
func (p Plan) Run(ctx context.Context, sides map[string]Side) (map[string]*Timing, error) {
	// A caller keeps its keys for the whole run, so fresh keys never recur.
	keys := make([]func(int) []string, p.Callers)
	for caller := range keys {
		keys[caller] = p.Keys(caller)
	}
	names, results := slices.Sorted(maps.Keys(sides)), map[string]*Timing{}
	for _, name := range names {
		results[name] = new(Timing)
	}
	for round := range p.Rounds {
		for turn := range names {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			name := names[(round+turn)%len(names)] // no side always goes first
			pprof.Do(ctx, pprof.Labels("side", name), func(context.Context) {
				// Leases and connections went idle during the other sides' turns.
				spin(sides[name], keys, p.Round/3)
				results[name].addRound(spin(sides[name], keys, p.Round))
			})
		}
	}
	return results, nil
}

const (
	// maxBatch is large enough that reading the clock between batches costs about
	// a thousandth of the fastest call.
	maxBatch = 1024
	// A batch grows until it lasts about maxTurn. With many callers it stays shorter,
	// so that a limiter's own goroutines wait at most maxCycle for a core.
	maxTurn  = 100 * time.Microsecond
	maxCycle = 50 * time.Millisecond
)

// spin has every caller call the side for d, and times them until the last returns.
func spin(side Side, keys []func(int) []string, d time.Duration) (total Tally, took time.Duration, mallocs uint64) {
	var (
		turn    = min(maxTurn, maxCycle/time.Duration(len(keys)))
		crowded = len(keys) >= runtime.GOMAXPROCS(0)
		gate    = make(chan struct{})
		start   time.Time
		wg      sync.WaitGroup
	)
	tallies := make([]struct {
		Tally
		_ [128]byte // callers share no cache line
	}, len(keys))
	for caller, next := range keys {
		wg.Go(func() {
			<-gate
			for batch, at := 1, time.Since(start); at < d; {
				side(caller, next(batch), &tallies[caller].Tally)
				if time.Since(start)-at < turn/2 {
					batch = min(2*batch, maxBatch)
				} else {
					batch = max(batch/2, 1)
				}
				// A batch above 1 means that the calls do not block. Such callers
				// would keep every core, so they yield as real request handlers do.
				if crowded && batch > 1 {
					runtime.Gosched()
				}
				at = time.Since(start)
			}
		})
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start = time.Now()
	close(gate)
	wg.Wait()
	took = time.Since(start)
	runtime.ReadMemStats(&after)
	for i := range tallies {
		total.Add(tallies[i].Tally)
	}
	return total, took, after.Mallocs - before.Mallocs
}

// LiveHeap collects the garbage and returns the bytes left on the heap.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool is emptied only by the second collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
