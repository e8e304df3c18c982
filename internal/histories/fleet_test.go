package histories

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// The checks are about one key of the main limiter. The second limiter is there for AllowAll.
const (
	mainName   = "api"
	secondName = "second"
	key        = "user:42"
)

const (
	leased      state = "leased"
	neverLeased state = "never leased"
	lapsed      state = "lease lapsed"
	evicted     state = "key evicted"
	crashed     state = "crash"
	restarted   state = "clean restart"
)

// roomy is a second limit that no history can use up.
var roomy = lease.Limit{Rate: 1e12, Burst: 1e13}

// A fleet is the nodes of one history, and the record of their calls.
type fleet struct {
	*network
	limit, secondLimit lease.Limit
	// byFunc says that nodes take their limit from WithLimitFunc, and not from SetLimit.
	byFunc bool
	// maxKeys is 0 for the default.
	maxKeys int
	// options are given to every main limiter.
	options []lease.Option
	// With standing, other users keep the nodes busy until a while after lastCall.
	standing bool
	lastCall atomic.Int64

	// nodes has the process that now runs in each slot, and gone those before them.
	nodes, gone []*node
	sawLease    bool
	running     sync.WaitGroup
	ledger
}

// A node is one process.
type node struct {
	*link
	main, second *lease.Limiter
	limit        atomic.Pointer[lease.Limit]
	// crashed is also set by a Close that could not give everything back.
	crashed   bool
	stoppedAt time.Duration
	stopped   chan struct{}
}

func newFleet(h *history, limit, secondLimit lease.Limit, options ...lease.Option) *fleet {
	f := newEmptyFleet(h, limit, secondLimit, options...)
	f.start(spread(h.dice, 1, pick(h.dice, 8, 50)))
	return f
}

func newEmptyFleet(h *history, limit, secondLimit lease.Limit, options ...lease.Option) *fleet {
	f := &fleet{
		network: &network{history: h, store: leasetest.NewStore(), roundTrip: spread(h.dice, 200*time.Microsecond, 5*time.Millisecond)},
		limit:   limit, secondLimit: secondLimit, byFunc: h.oneIn(4), options: options,
		ledger: ledger{unrefunded: fullBucket(limit)},
	}
	if h.oneIn(6) {
		f.maxKeys = spread(h.dice, 1, 4)
	}
	return f
}

func (f *fleet) start(nodes int) {
	for slot := range nodes {
		f.nodes = append(f.nodes, f.boot(slot, f.limit))
	}
	f.describe("limit %v, second limit %v, %d nodes, round trip %v, by function %t, max keys %d",
		f.limit, f.secondLimit, len(f.nodes), f.roundTrip, f.byFunc, f.maxKeys)
}

func (f *fleet) boot(slot int, limit lease.Limit) *node {
	n := &node{link: &link{net: f.network, slot: slot, dice: newDice(f.Uint64())}, stopped: make(chan struct{})}
	n.limit.Store(&limit)
	silent := lease.WithLogger(slog.New(slog.DiscardHandler))
	options := append([]lease.Option{silent}, f.options...)
	if f.byFunc {
		options = append(options, lease.WithLimitFunc(func(string) lease.Limit { return *n.limit.Load() }))
	}
	if f.maxKeys > 0 {
		options = append(options, lease.WithMaxKeys(f.maxKeys))
	}
	var err error
	n.main, err = lease.New(n.link, mainName, limit, options...)
	f.must("New", err)
	n.second, err = lease.New(n.link, secondName, f.secondLimit, silent)
	f.must("New", err)
	if f.standing {
		f.inFlight.Go(func() { f.visit(n) })
	}
	return n
}

func (f *fleet) anyNode() *node { return pick(f.dice, f.nodes...) }

func (f *fleet) setLimit(nodes []*node, limit lease.Limit) {
	f.logf("%d nodes now have the limit %v", len(nodes), limit)
	for _, n := range nodes {
		n.limit.Store(&limit)
		if !f.byFunc {
			f.must("SetLimit", n.main.SetLimit(limit))
		}
	}
}

// crash cuts a node off before it stops, so that it gives nothing back.
func (f *fleet) crash(n *node) {
	f.reach(crashed)
	f.logf("slot %d crashes", n.slot)
	n.sever()
	n.crashed = true
	f.restart(n)
}

// restart closes a node and starts another in its slot.
func (f *fleet) restart(n *node) {
	if f.close(n); !n.crashed {
		f.reach(restarted)
	}
	f.gone = append(f.gone, n)
	f.nodes[n.slot] = f.boot(n.slot, *n.limit.Load())
}

func (f *fleet) close(n *node) {
	n.stoppedAt = f.now()
	close(n.stopped)
	err := n.main.Close()
	f.logf("slot %d closed: %v", n.slot, err)
	if since := n.stoppedAt - quiet; !n.crashed && !slices.ContainsFunc(f.troubles, func(t trouble) bool { return t.over() > since }) {
		f.must("Close on a healthy network", err)
	}
	n.crashed = n.crashed || err != nil
	_ = n.second.Close() // No check that allows faults looks at this limiter's tokens.
}

// calm waits for every call to return, and for every fault to end.
func (f *fleet) calm() {
	f.running.Wait()
	f.sleepUntil(f.clearAt(f.now()))
}

// stop ends the history, and notes the states that the nodes went through.
func (f *fleet) stop() {
	f.calm()
	if f.everLeased() {
		f.reach(leased)
	} else {
		f.reach(neverLeased)
	}
	for _, n := range f.nodes {
		f.close(n)
	}
	for _, n := range slices.Concat(f.nodes, f.gone) {
		stats := n.main.Stats()
		if stats.TokensLapsed > 0 && !n.crashed {
			f.reach(lapsed)
		}
		if stats.Evictions > 0 {
			f.reach(evicted)
		}
	}
	f.inFlight.Wait()
}

// everLeased reports whether any node has held a lease, of either limiter.
func (f *fleet) everLeased() bool {
	f.sawLease = f.sawLease || slices.ContainsFunc(slices.Concat(f.nodes, f.gone), func(n *node) bool {
		return hasLeased(n.main.Stats()) || f.secondLimit != roomy && hasLeased(n.second.Stats())
	})
	return f.sawLease
}

func hasLeased(s lease.Stats) bool { return s.Leases > 0 || s.TokensLeased > 0 }

// stored reads the key's bucket, with no delay and no fault. It returns the
// tokens that no node has leased, and the total of the leases' caps.
func (f *fleet) stored(limit lease.Limit) (level, caps float64) {
	b, err := f.store.Inspect(context.Background(), mainName, key)
	f.must("Inspect", err)
	f.logf("the store holds %+v", b)
	if !b.Stored {
		return float64(limit.Burst), 0
	}
	for _, l := range b.Leases {
		caps += l.Cap
	}
	return b.Level, caps
}
