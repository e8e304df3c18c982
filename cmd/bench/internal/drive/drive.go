// Package drive offers traffic to a fleet of limiters in real time,
// breaks the fleet's network if asked, and has the oracle judge the result.
package drive

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

// Patience is how long a request waits for a free caller before it is shed.
// It bounds the backlog of a contender that cannot keep up.
const Patience = 250 * time.Millisecond

// key is the one key of a load that is not for many users.
var key = traffic.Key(0)

// A Node is a limiter and its network to Redis.
type Node struct {
	testbed.Node
	Network *faultnet.Network
}

// A Load is what a fleet is offered.
type Load struct {
	Limit    lease.Limit
	Duration time.Duration
	Callers  int // goroutines on each node
	// Arrivals come at their times, whether or not the fleet keeps up.
	Arrivals []traffic.Arrival
	// FlatOut takes the place of Arrivals: callers never rest.
	FlatOut bool
	Fault   Fault
	// ManyKeys says that the Arrivals are for many keys, so that one script call on the wire may sync several.
	ManyKeys bool
	// StartUp is the first part of Duration. Its calls are judged, but are neither counted nor timed.
	StartUp time.Duration
}

// An Admission is a call that the fleet admitted.
type Admission struct {
	Node       int
	Key        string
	Start, End time.Duration
}

// A Result is what a fleet did with a load.
type Result struct {
	oracle.Score
	Wire           faultnet.Counts // of all nodes, during the run; Scripts has one for each key synced
	StartUpScripts int64           // those that Wire leaves out
	Elapsed        time.Duration
	Latency        *hdrhistogram.Histogram // nanoseconds from call to return, of every call
	Failed         int64                   // calls that returned an error
	Err            error                   // one of those
	Shed           int64                   // requests that never reached the limiter
	Admissions     []Admission             // in order of End
	Ideal          []time.Duration         // when one central bucket admits; nil if flat out
	Loss           Loss                    // of a crash
}

// Decisions is the number of calls that were admitted or refused.
func (r *Result) Decisions() int64 { return r.Latency.TotalCount() - r.Failed }

func newResult() *Result {
	return &Result{Latency: hdrhistogram.New(1, int64(time.Hour), 2)}
}

// Run offers the load to the nodes, which must not have seen the key.
func (l Load) Run(ctx context.Context, nodes []Node) (*Result, error) {
	queues := make([]queue, len(nodes))
	for i, a := range l.Arrivals {
		node := a.Node
		if l.crashed(node, a.At) { // a load balancer moves its requests to the others
			node = 1 + i%(len(nodes)-1)
		}
		queues[node].due = append(queues[node].due, a)
	}
	parts := make([]*Result, len(nodes)*l.Callers)
	for i := range parts {
		parts[i] = newResult()
	}
	runtime.GC() // so that no contender pays for the one before

	atStart, total, start := l.wire(nodes), newResult(), time.Now()
	var wg sync.WaitGroup
	for i, part := range parts {
		node := i % len(nodes)
		c := caller{node: node, allow: nodes[node].Allow, start: start, startUp: l.StartUp, result: part}
		if l.FlatOut {
			wg.Go(func() { c.flatOut(ctx, l.Duration) })
		} else {
			wg.Go(func() { c.serve(ctx, &queues[node]) })
		}
	}
	before := atStart
	if l.StartUp > 0 && sleepUntil(ctx, start.Add(l.StartUp)) {
		before = l.wire(nodes)
		total.StartUpScripts = before.Scripts - atStart.Scripts
	}
	total.Loss = l.injectFault(ctx, nodes, start)
	sleepUntil(ctx, start.Add(l.Duration))
	wg.Wait()
	total.Elapsed = time.Since(start)
	after := l.wire(nodes)
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	total.Wire = faultnet.Counts{RoundTrips: after.RoundTrips - before.RoundTrips, Scripts: after.Scripts - before.Scripts}
	for _, part := range parts {
		total.Latency.Merge(part.Latency)
		total.Failed += part.Failed
		total.Err = cmp.Or(total.Err, part.Err)
		total.Shed += part.Shed
		total.Admissions = append(total.Admissions, part.Admissions...)
	}
	l.judge(total)
	return total, nil
}

func (l Load) judge(r *Result) {
	rate, burst := float64(l.Limit.Rate), float64(l.Limit.Burst)
	judge := oracle.NewJudge(rate, burst, r.Elapsed)
	for _, a := range l.Arrivals {
		if judge.Offer(a) {
			r.Ideal = append(r.Ideal, a.At)
		}
	}
	slices.SortFunc(r.Admissions, func(a, b Admission) int { return cmp.Compare(a.End, b.End) })
	for _, a := range r.Admissions {
		judge.Admit(traffic.Arrival{At: a.Start, Key: a.Key, N: 1}, a.End)
	}
	r.Score = judge.Score()
	if l.FlatOut { // such callers would have taken every token of a central bucket
		r.Requests = r.Decisions() + r.Failed
		r.IdealTokens = min(r.Requests, int64(burst+rate*r.Elapsed.Seconds()))
		r.IdealAdmitted = r.IdealTokens
	}
}

func (l Load) wire(nodes []Node) (sum faultnet.Counts) {
	for _, node := range nodes {
		counts := node.Network.Counts()
		if l.ManyKeys && node.Syncs != nil {
			counts.Scripts = node.Syncs()
		}
		sum.RoundTrips += counts.RoundTrips
		sum.Scripts += counts.Scripts
	}
	return sum
}

// A queue is one node's requests. Its callers take them in turn.
type queue struct {
	due   []traffic.Arrival
	taken atomic.Int64
}

type caller struct {
	node    int
	allow   func(context.Context, string) (bool, error)
	start   time.Time
	startUp time.Duration
	result  *Result
}

func (c caller) serve(ctx context.Context, q *queue) {
	for {
		i := int(q.taken.Add(1)) - 1
		if i >= len(q.due) || !sleepUntil(ctx, c.start.Add(q.due[i].At)) {
			return
		}
		if now := time.Since(c.start); now-q.due[i].At > Patience {
			c.result.Shed++
		} else {
			c.decide(ctx, q.due[i].Key, now)
		}
	}
}

func (c caller) flatOut(ctx context.Context, d time.Duration) {
	// Callers that never yielded would keep a limiter's own goroutines off the CPU.
	const callsPerTurn = 32
	for ctx.Err() == nil {
		now := time.Since(c.start)
		for range callsPerTurn {
			if now >= d {
				return
			}
			now = c.decide(ctx, key, now)
		}
		runtime.Gosched()
	}
}

// decide makes one call, and returns when it ended.
func (c caller) decide(ctx context.Context, key string, start time.Duration) (end time.Duration) {
	admitted, err := c.allow(ctx, key)
	end = time.Since(c.start)
	if admitted && err == nil {
		c.result.Admissions = append(c.result.Admissions, Admission{Node: c.node, Key: key, Start: start, End: end})
	}
	if start < c.startUp {
		return end
	}
	_ = c.result.Latency.RecordValue(int64(min(end-start, time.Hour))) // fails only out of range
	if err != nil {
		c.result.Failed++
		c.result.Err = err
	}
	return end
}

// sleepUntil reports false if the context ended first.
func sleepUntil(ctx context.Context, t time.Time) bool {
	if wait := time.Until(t); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
