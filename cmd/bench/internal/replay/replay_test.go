package replay

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

// A diary is a CSV log under construction.
type diary struct{ strings.Builder }

// add logs count requests, gap seconds apart.
func (d *diary) add(key string, from, gap float64, count, cost int) {
	for i := range count {
		fmt.Fprintf(d, "%.6f,%s,%d\n", from+float64(i)*gap, key, cost)
	}
}

func (d *diary) read(t *testing.T, nodes int) *trace.Trace {
	t.Helper()
	log, err := trace.Read(t.Context(), strings.NewReader("time,key,cost\n"+d.String()), trace.Options{Nodes: nodes, Speed: 1})
	require.NoError(t, err)
	t.Cleanup(log.Close)
	return log
}

func config(nodes int, limit lease.Limit) Config {
	return Config{
		Fleet:      sim.Config{Nodes: nodes, Limit: limit, RoundTrip: time.Millisecond},
		Contenders: []Contender{{LeaseSize: 10}, Default}, Batch: 100, Progress: func(int) {},
	}
}

func sum(steps []float64) (total float64) {
	for _, tokens := range steps {
		total += tokens
	}
	return total
}

func TestQuietThenFlood(t *testing.T) {
	var d diary
	d.add("a", 0, 0.1, 100, 1)      // each of the 4 nodes takes a batch, and spends a quarter of it
	d.add("a", 10, 0.0002, 5000, 1) // five times the rate
	c := config(4, lease.PerSecond(1000).WithBurst(500))
	var progress atomic.Int64
	c.Progress = func(n int) { progress.Add(int64(n)) }

	r, err := Run(t.Context(), d.read(t, 4), c)
	require.NoError(t, err)
	require.Len(t, r.Results, 4)
	pure, prefetch, fixed, adaptive := r.Results[0], r.Results[1], r.Results[2], r.Results[3]
	assert.Equal(t, []string{"pure-redis", "prefetch-100", "tokenlease-10", "tokenlease"}, []string{pure.Name, prefetch.Name, fixed.Name, adaptive.Name})

	assert.EqualValues(t, 100+500+999, pure.Admitted)
	assert.EqualValues(t, 5100, pure.Calls)
	assert.InDelta(t, 250, prefetch.Over, 20, "the 300 held, less the refill that is lost while they are spent")
	assert.InDelta(t, 99, prefetch.CrashLoss, 0)
	assert.InDelta(t, 10, fixed.CrashLoss, 0.5)
	assert.InDelta(t, 300, adaptive.Calls, 200)
	for _, result := range r.Results {
		assert.Equal(t, pure.Admitted, result.IdealAdmitted, result.Name)
		assert.InDelta(t, result.Tokens, sum(result.Followed), 0, result.Name)
		if result.Name != prefetch.Name {
			assert.Zero(t, result.Over, result.Name)
			assert.InDelta(t, 0.9, result.ShareOfIdeal(), 0.101, result.Name)
		}
	}
	assert.InDelta(t, 5100, sum(r.Offered), 0)
	assert.Equal(t, []Key{{"a", 5100, pure.Admitted, adaptive.Admitted, adaptive.Calls}}, r.Keys)
	assert.EqualValues(t, 5100*len(c.Contenders), progress.Load())
}

// The rule for a quiet visit repeats what the limiter does, so this fails if the limiter changes under it.
func TestAQuietVisitIsOneCallForEachRequest(t *testing.T) {
	for _, limit := range []lease.Limit{lease.PerSecond(2).WithBurst(4), lease.PerSecond(1000), lease.PerMinute(30)} {
		var d diary
		for a := range (traffic.Spec{Rate: 60, Duration: 40 * time.Second, Keys: 300, Zipf: 1.1, MaxCost: 2}).Arrivals() {
			d.add(a.Key, a.At.Seconds(), 0, 1, a.N)
		}
		log, c := d.read(t, 2), config(2, limit)
		var counted sim.Result
		simulated := map[traffic.Arrival]bool{}
		for a := range new(Report).withoutQuietVisits(log.ByKey(), c.Fleet, &counted) {
			simulated[a] = true
		}
		assert.InDelta(t, 0.45, float64(counted.Requests)/float64(log.Requests), 0.25, limit)

		got := sim.Run(c.Fleet, func(yield func(traffic.Arrival) bool) {
			for a := range log.ByTime() {
				if !simulated[a] && !yield(a) {
					return
				}
			}
		})
		assert.InDelta(t, counted.StartUpCalls, got.StartUpCalls, 1, limit)
		got.StartUpCalls = counted.StartUpCalls
		assert.Equal(t, counted, got, limit)

		c.Contenders = []Contender{Default}
		exact, err := Run(t.Context(), log, c)
		require.NoError(t, err)
		c.Shortcuts = true
		quick, err := Run(t.Context(), log, c)
		require.NoError(t, err)
		assert.Equal(t, exact.Results[2].IdealTokens, quick.Results[2].IdealTokens, limit)
		assert.InEpsilon(t, exact.Results[2].Calls, quick.Results[2].Calls, 0.01, limit)
		assert.InEpsilon(t, exact.Results[2].Admitted, quick.Results[2].Admitted, 0.01, limit)
		assert.InEpsilon(t, sum(exact.Results[2].Followed), sum(quick.Results[2].Followed), 0.02, limit)
	}
}

func TestTheKeysThatMatter(t *testing.T) {
	var d diary
	for i := range 8 {
		d.add(fmt.Sprint("calm", i), 0, 1, 10+i, 1)
	}
	d.add("spiky", 0.5, 0, 9, 1)
	d.add("greedy", 0.5, 1, 2, 6)

	r, err := Run(t.Context(), d.read(t, 2), config(2, lease.PerSecond(5)))
	require.NoError(t, err)
	var keys []string
	for _, k := range r.Keys {
		keys = append(keys, k.Key)
	}
	assert.Equal(t, []string{"calm7", "calm6", "calm5", "calm4", "calm3", "spiky", "greedy"}, keys)
	assert.Equal(t, "spiky", r.Followed)
	assert.EqualValues(t, 5, r.Keys[5].IdealAdmitted)
	assert.EqualValues(t, 2, r.Oversize)
}

func TestPrefetchingAsksRedisForEachRefusal(t *testing.T) {
	b := newBaseline("", config(2, lease.Limit{Rate: 1, Burst: 250}))
	for _, step := range []struct {
		node, n  int
		admitted bool
		calls    int64
	}{
		{0, 1, true, 1}, {0, 99, true, 1}, // one batch
		{1, 120, true, 2},                   // a large request takes what it needs
		{0, 40, false, 3}, {0, 30, true, 3}, // the last 30 stay on the node that was refused
		{1, 1, false, 4}, {1, 1, false, 5},
	} {
		_, admitted := b.offer(traffic.Arrival{Node: step.node, N: step.n})
		require.Equal(t, step.admitted, admitted, step)
		require.Equal(t, step.calls, b.calls, step)
	}
}

func TestRunStopsWhenCancelled(t *testing.T) {
	var d diary
	d.add("a", 0, 0.001, 2000, 1)
	ctx, cancel := context.WithCancel(t.Context())
	c := config(1, lease.PerSecond(1000))
	c.Progress = func(int) { cancel() }
	_, err := Run(ctx, d.read(t, 1), c)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestStep(t *testing.T) {
	for span, want := range map[time.Duration]time.Duration{
		0: time.Millisecond, 35 * time.Second: 500 * time.Millisecond, time.Hour: 30 * time.Second, 1500 * time.Hour: 11 * time.Hour,
	} {
		assert.Equal(t, want, step(span))
	}
}
