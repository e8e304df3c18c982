// Package sim runs a fleet in virtual time. The nodes are the product's own
// localcache and the store is its own script, so only the clock and the network
// are made up. A run depends on nothing but its Config and its arrivals.
package sim

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
	"github.com/tokenlease/tokenlease/redisstore"
)

// Config describes a fleet. Zero options mean the limiter's defaults.
type Config struct {
	Nodes     int
	Limit     lease.Limit
	RoundTrip time.Duration
	Seed      uint64

	LeaseSize int
	LeaseTTL  time.Duration
	MaxKeys   int
	WarmUp    time.Duration
	Standing  bool

	Faults Faults

	// OnDecision, if set, sees each request's answer, in order of decidedAt.
	OnDecision func(a traffic.Arrival, decidedAt time.Duration, admitted bool)
	// OnSync, if set, sees each sync of a key that a node sends.
	OnSync func(key string)
}

// Result is the score of a run.
type Result struct {
	oracle.Score
	// Calls counts the syncs and heartbeats sent, up to the end of the traffic.
	Calls int64
	// StartUpCalls and StartUpRequests are the parts of Calls and Requests that came within StartUp.
	StartUpCalls, StartUpRequests int64
	// CrashLoss is the largest bound that one node had for one key.
	CrashLoss float64
}

// Merge returns the result of two runs on different keys, taken together.
func (r Result) Merge(o Result) Result {
	return Result{
		Score: r.Add(o.Score), Calls: r.Calls + o.Calls, CrashLoss: max(r.CrashLoss, o.CrashLoss),
		StartUpCalls: r.StartUpCalls + o.StartUpCalls, StartUpRequests: r.StartUpRequests + o.StartUpRequests,
	}
}

// StartUp is how long a new fleet takes to share out a standing lease.
const StartUp = 5 * time.Second

// CallsPer1000 returns the calls for each 1,000 requests of the whole run.
func (r Result) CallsPer1000() float64 { return 1000 * float64(r.Calls) / float64(max(1, r.Requests)) }

// SteadyCallsPer1000 leaves out the StartUp, unless the run was no longer than that.
func (r Result) SteadyCallsPer1000() float64 {
	if r.Requests == r.StartUpRequests {
		return r.CallsPer1000()
	}
	return 1000 * float64(r.Calls-r.StartUpCalls) / float64(r.Requests-r.StartUpRequests)
}

// Fleet is a run in progress.
type Fleet struct {
	Config
	clock
	random  *rand.Rand
	store   *redisstore.Store
	judge   *oracle.Judge
	nodes   []*node
	timeout time.Duration
	pending int // requests that have no answer yet
	result  Result
	spare   *request
	onReply func(*node, *localcache.Sync)
}

// epoch is the store's time at the start of a run.
var epoch = time.Unix(1_800_000_000, 0)

// New returns a fleet at time 0, with full buckets.
func New(config Config) *Fleet {
	config.LeaseTTL = cmp.Or(config.LeaseTTL, localcache.DefaultTTL)
	config.MaxKeys = cmp.Or(config.MaxKeys, localcache.DefaultMaxKeys)
	f := &Fleet{Config: config, random: rand.New(rand.NewPCG(config.Seed, 1))}
	f.timeout = max(localcache.DefaultTimeout, 4*config.RoundTrip)
	f.store = redisstore.New(luaredis.New(func() time.Time { return epoch.Add(f.now) }))
	newJudge := oracle.NewJudge
	if config.Standing && StandingCap(config.Limit) > 0 {
		newJudge = oracle.NewStandingJudge
	}
	f.judge = newJudge(float64(config.Limit.Rate), float64(config.Limit.Burst), 10*(f.timeout+config.Faults.PauseFor))
	for range max(1, config.Nodes) {
		f.nodes = append(f.nodes, f.newNode())
	}
	f.startFaults()
	return f
}

// StandingCap returns the tokens in a limit's standing lease, or 0 if it has none.
func StandingCap(limit lease.Limit) float64 {
	standingCap, _ := protocol.Limit{Rate: float64(limit.Rate), Burst: limit.Burst}.Standing()
	return standingCap
}

// Run offers all the arrivals to a new fleet.
func Run(config Config, arrivals iter.Seq[traffic.Arrival]) Result {
	f := New(config)
	for a := range arrivals {
		f.Offer(a)
	}
	return f.Finish()
}

// Offer makes a request at its time, which must not be before the last one's.
func (f *Fleet) Offer(a traffic.Arrival) {
	f.runUntil(a.At)
	f.judge.Offer(a)
	if a.At < StartUp {
		f.result.StartUpRequests++
	}
	f.allow(a)
}

// Calls returns the syncs and heartbeats sent so far.
func (f *Fleet) Calls() int64 { return f.result.Calls }

// Finish waits for the last answers, and returns the score.
func (f *Fleet) Finish() Result {
	for f.pending > 0 && f.step() {
	}
	f.result.Score = f.judge.Score()
	return f.result
}

func (f *Fleet) allow(a traffic.Arrival) {
	n := f.nodes[a.Node]
	if f.now < n.pausedUntil {
		f.pending++
		f.at(n.pausedUntil, func() {
			f.pending--
			f.allow(a)
		})
		return
	}
	if fast := n.cache.FastPath(a.Key); fast != nil {
		if _, ok := fast.Take(n.now(), a.N); ok {
			f.decided(a, true)
			return
		}
		if _, _, ok := fast.Refuse(n.now(), a.N); ok {
			f.decided(a, false)
			return
		}
	}
	r := f.newRequest(a, localcache.Take)
	if r.start(n) {
		f.spare = r
	}
}

func (f *Fleet) decided(a traffic.Arrival, admitted bool) {
	if admitted {
		f.judge.Admit(a, f.now)
	} else {
		f.judge.Refuse(a)
	}
	if f.OnDecision != nil {
		f.OnDecision(a, f.now, admitted)
	}
}

// request is a call that has left the hot path.
type request struct {
	localcache.Call
	fleet   *Fleet
	arrival traffic.Arrival
	// then, if set, takes the answer in the judge's place.
	then func(*request)
}

func (f *Fleet) newRequest(a traffic.Arrival, kind localcache.Kind) *request {
	r := f.spare
	if f.spare = nil; r == nil {
		r = &request{fleet: f}
		r.Notify = func() { f.at(f.now, r.answered) } // outside the entry's lock
	}
	r.Call, r.arrival = localcache.Call{Kind: kind, N: a.N, Notify: r.Notify}, a
	return r
}

// start reports whether the request was answered at once.
func (r *request) start(n *node) bool {
	r.fleet.pending++
	s, done := n.cache.Do(r.arrival.Key, &r.Call)
	if s != nil {
		n.send(s)
	}
	if done {
		r.answered()
	}
	return done
}

func (r *request) answered() {
	r.fleet.pending--
	if r.then != nil {
		r.then(r)
	} else {
		r.fleet.decided(r.arrival, r.Verdict.Admitted)
	}
}
