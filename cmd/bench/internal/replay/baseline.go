package replay

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/trace"
	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
)

// shownKeys is how many of the busiest keys a report lists, and of the most refused.
const shownKeys = 5

// runBaselines scores pure Redis and textbook prefetching, and picks the keys
// to report. It goes through one key after another. In time order it would have
// to remember every key, because prefetched tokens never expire.
func (r *Report) runBaselines(ctx context.Context, t *trace.Trace, c Config) error {
	var total sim.Result
	var busiest, refused []Key
	var b *baseline
	finishKey := func() {
		score := b.judge.Score()
		total.Score = total.Add(score)
		total.Calls += b.calls
		total.CrashLoss = max(total.CrashLoss, float64(b.mostHeld))
		key := Key{Key: b.key, Requests: score.Requests, IdealAdmitted: score.IdealAdmitted}
		busiest = rank(busiest, key, func(k Key) int64 { return k.Requests })
		refused = rank(refused, key, func(k Key) int64 { return k.Requests - k.IdealAdmitted })
	}
	for a := range t.ByKey() {
		if b != nil && a.Key != b.key {
			finishKey()
			b = nil
		}
		if b == nil {
			b = newBaseline(a.Key, c)
		}
		calls := b.calls
		if b.offer(a); a.At < sim.StartUp {
			total.StartUpRequests++
			total.StartUpCalls += b.calls - calls
		}
		if a.N > c.Fleet.Limit.Burst {
			r.Oversize++
		}
	}
	if err := cmp.Or(ctx.Err(), t.Err()); err != nil {
		return err
	}
	finishKey()

	r.Keys = slices.Concat(refused, busiest)
	r.Followed = r.Keys[0].Key
	slices.SortFunc(r.Keys, func(a, b Key) int { return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Key, b.Key)) })
	r.Keys = slices.Compact(r.Keys)

	// Pure Redis is the ideal, at one call for each request.
	pure := Result{Name: "pure-redis", Result: sim.Result{Score: total.Score, Calls: total.Requests}}
	pure.StartUpRequests, pure.StartUpCalls = total.StartUpRequests, total.StartUpRequests
	pure.Admitted, pure.Tokens, pure.Over = total.IdealAdmitted, total.IdealTokens, 0
	prefetch := Result{Name: "prefetch-" + strconv.Itoa(c.Batch), Result: total}
	r.follow(t, c, &pure, &prefetch)
	r.Results = []Result{pure, prefetch}
	return nil
}

// follow replays the key that the picture shows, to record when its tokens were
// admitted. That key is known only once all keys have been scored.
func (r *Report) follow(t *trace.Trace, c Config, pure, prefetch *Result) {
	b := newBaseline(r.Followed, c)
	r.Offered = report.AddTokens(nil, r.Step, t.Duration, 0)
	for a := range t.ByKey() {
		if a.Key != r.Followed {
			continue
		}
		r.Offered = report.AddTokens(r.Offered, r.Step, a.At, a.N)
		ideal, prefetched := b.offer(a)
		if ideal {
			pure.Followed = report.AddTokens(pure.Followed, r.Step, a.At, a.N)
		}
		if prefetched {
			prefetch.Followed = report.AddTokens(prefetch.Followed, r.Step, a.At, a.N)
		}
	}
}

// rank adds key to the leaders, if its measure is among the largest and above 0.
func rank(leaders []Key, key Key, measure func(Key) int64) []Key {
	i := len(leaders)
	for i > 0 && measure(leaders[i-1]) < measure(key) {
		i--
	}
	if i == shownKeys || measure(key) == 0 {
		return leaders
	}
	leaders = slices.Insert(leaders, i, key)
	return leaders[:min(len(leaders), shownKeys)]
}

// A baseline is one key under textbook prefetching, beside the ideal. A node that
// runs short takes a batch from a central bucket, or whatever is left there, and
// keeps it for ever. Its round trips take no time, which flatters it.
type baseline struct {
	key         string
	rate, burst float64
	batch       int
	judge       *oracle.Judge

	level    float64
	at       time.Duration
	held     map[int]int // by node
	mostHeld int
	calls    int64
}

func newBaseline(key string, c Config) *baseline {
	rate, burst := float64(c.Fleet.Limit.Rate), float64(c.Fleet.Limit.Burst)
	return &baseline{
		key: key, rate: rate, burst: burst, batch: c.Batch,
		judge: oracle.NewJudge(rate, burst, 0), level: burst, held: map[int]int{},
	}
}

func (b *baseline) offer(a traffic.Arrival) (ideal, prefetched bool) {
	ideal = b.judge.Offer(a)
	held := b.held[a.Node]
	if held < a.N {
		b.calls++
		b.level, b.at = min(b.burst, b.level+b.rate*(a.At-b.at).Seconds()), a.At
		taken := min(math.Floor(b.level), float64(max(b.batch, a.N-held)))
		b.level -= taken
		held += int(taken)
	}
	if prefetched = held >= a.N; prefetched {
		held -= a.N
		b.judge.Admit(a, a.At)
	}
	b.held[a.Node], b.mostHeld = held, max(b.mostHeld, held)
	return ideal, prefetched
}
