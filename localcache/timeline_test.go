package localcache_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
	"github.com/tokenlease/tokenlease/redisstore"
)

// This file runs the timelines in testdata, whose README.md lists the events.

var update = flag.Bool("update", false, "rewrite the expected results of the timelines")

const (
	limiterName, key = "timeline", "key"
	indent           = "    " // marks a line as a result
	callsToHeat      = 4      // make a key hot if they come at once
)

func TestTimelines(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			got := newFleet(t).play(string(want))
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
				return
			}
			require.Equal(t, string(want), got)
		})
	}
}

// fleet is some nodes and a store that share one key and one virtual clock.
type fleet struct {
	t     *testing.T
	store *redisstore.Store
	limit protocol.Limit
	nodes []*node
	// now counts from the start of the timeline, and shown is the last time that the results gave.
	now, shown time.Duration
	results    []string
}

type node struct {
	name   string
	cache  *localcache.Cache
	tickAt localcache.Time
	// sync is the one in flight. While the node is held, only an event moves it.
	sync    *localcache.Sync
	held    bool
	calls   []*localcache.Call // that are unanswered, or are claims to resolve
	closing <-chan struct{}
}

func newFleet(t *testing.T) *fleet {
	f, start := &fleet{t: t}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f.store = redisstore.New(luaredis.New(func() time.Time { return start.Add(f.now) }))
	return f
}

// origin is what the nodes' clocks read at the start, since a cache needs a positive time.
const origin = time.Hour

func (f *fleet) addNode(name string, leaseSize int) {
	n := &node{name: name, tickAt: localcache.Never}
	n.cache = localcache.New(localcache.Config{
		Name: limiterName, Node: protocol.NewNodeID(uint64(name[0])), LeaseSize: leaseSize,
		TTL: localcache.DefaultTTL, Timeout: localcache.DefaultTimeout, MaxKeys: localcache.DefaultMaxKeys,
		Limit: func(string) (protocol.Limit, localcache.Time, error) { return f.limit, origin, nil },
		Now:   func() localcache.Time { return origin + f.now },
		Send:  func(s *localcache.Sync) { f.send(n, s) },
		Wake:  func(at localcache.Time) { n.tickAt = min(n.tickAt, at) },
	})
	f.nodes = append(f.nodes, n)
}

// play runs a timeline's events, and returns its text with the results that they had.
func (f *fleet) play(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		out.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && line[0] != '#' {
			f.run(words[0], words[1:])
			f.sleep(0)
			for _, result := range countRuns(f.results) {
				out.WriteString(indent + result + "\n")
			}
			f.results = nil
		}
	}
	return out.String()
}

func (f *fleet) run(event string, args []string) {
	switch event {
	case "limit":
		f.limit = f.parseLimit(args)
	case "node":
		f.addNode(args[0], f.optional(args[1:], "lease", 0))
	case "sleep":
		f.sleep(f.duration(args[0]))
	case "flood":
		f.flood(f.duration(args[0]))
	case "override":
		limit := f.parseLimit(args)
		change := lease.Change{Op: lease.OpOverride, For: f.duration(args[4])}
		change.Limit = lease.Limit{Rate: rate.Limit(limit.Rate), Burst: limit.Burst}
		require.NoError(f.t, f.store.Apply(f.t.Context(), limiterName, key, change))
	case "state":
		f.showState()
	default:
		i := slices.IndexFunc(f.nodes, func(n *node) bool { return len(args) > 0 && n.name == args[0] })
		require.GreaterOrEqual(f.t, i, 0, "%s %v names no node", event, args)
		f.runOnNode(f.nodes[i], event, args[1:])
	}
}

var kinds = map[string]localcache.Kind{
	"allow": localcache.Take, "wait": localcache.Wait, "claim": localcache.Claim,
	"charge": localcache.Charge, "refund": localcache.Refund,
}

func (f *fleet) runOnNode(n *node, event string, args []string) {
	switch event {
	case "allow", "wait", "claim", "charge", "refund":
		for range f.optional(args[1:], "times", 1) {
			f.call(n, event, f.number(args[0]))
			f.sleep(0)
		}
	case "heat":
		for range callsToHeat {
			f.results = nil // only the last call is shown
			f.call(n, "allow", 1)
			f.sleep(0)
		}
	case "cancel":
		require.True(f.t, f.oldestCall(n).Cancel(), "the call has its answer already")
	case "spend", "unclaim":
		f.oldestCall(n).Resolve(event == "spend")
	case "close":
		n.closing = n.cache.Close()
	case "hold":
		n.held = true
	case "deliver":
		f.deliver(n)
	case "lose-reply":
		f.say("%s <- (lost) %s", n.name, describeReply(f.execute(n)))
	case "timeout":
		f.takeSync(n).Fail(errors.New("no reply in time"))
	default:
		f.t.Fatalf("unknown event %q", event)
	}
}

// call goes straight to Do. The fast path only hands out the same pool without a lock, and
// has no part in the protocol.
func (f *fleet) call(n *node, verb string, tokens int) {
	c := &localcache.Call{Kind: kinds[verb], N: tokens, Deadline: localcache.Never}
	c.Notify = func() {
		f.say("%s: %s %d %s", n.name, verb, tokens, describeAnswer(c))
		if c.Kind != localcache.Claim || !c.Verdict.Admitted {
			n.calls = slices.DeleteFunc(n.calls, func(other *localcache.Call) bool { return other == c })
		}
	}
	n.calls = append(n.calls, c)
	s, done := n.cache.Do(key, c)
	if done {
		c.Notify()
	}
	if s != nil {
		f.send(n, s)
	}
}

// flood has every node ask for a token each millisecond, and shows only the totals.
func (f *fleet) flood(d time.Duration) {
	admitted, syncs, shown := map[*node]int{}, 0, f.shown
	for range d / time.Millisecond {
		f.sleep(time.Millisecond)
		for _, n := range f.nodes {
			c := &localcache.Call{Kind: localcache.Take, N: 1, Notify: func() {}}
			if s, _ := n.cache.Do(key, c); s != nil {
				f.send(n, s)
			}
			if f.sleep(0); c.Verdict.Admitted {
				admitted[n]++
			}
		}
	}
	for _, result := range f.results {
		syncs += strings.Count(result, " -> ")
	}
	f.results, f.shown = nil, shown
	for _, n := range f.nodes {
		f.say("%s: %d of %d calls admitted", n.name, admitted[n], d/time.Millisecond)
	}
	f.say("%d syncs in all", syncs)
}

func (f *fleet) oldestCall(n *node) *localcache.Call {
	require.NotEmpty(f.t, n.calls, "%s has no open call", n.name)
	c := n.calls[0]
	n.calls = n.calls[1:]
	return c
}

func (f *fleet) send(n *node, s *localcache.Sync) {
	require.Nil(f.t, n.sync, "a key has one sync in flight at a time")
	n.sync = s
	f.say("%s -> %s", n.name, describeRequest(&s.Request))
}

// execute runs the node's sync in the store, and leaves it in flight.
func (f *fleet) execute(n *node) *protocol.Reply {
	require.NotNil(f.t, n.sync, "%s has no sync in flight", n.name)
	exchange := &protocol.Exchange{Request: n.sync.Request}
	f.store.Sync(f.t.Context(), []*protocol.Exchange{exchange})
	require.NoError(f.t, exchange.Err)
	return &exchange.Reply
}

func (f *fleet) takeSync(n *node) (s *localcache.Sync) {
	require.NotNil(f.t, n.sync, "%s has no sync in flight", n.name)
	s, n.sync = n.sync, nil
	return s
}

func (f *fleet) deliver(n *node) {
	reply, s := f.execute(n), f.takeSync(n)
	f.say("%s <- %s", n.name, describeReply(reply))
	s.Reply = *reply
	s.Finish()
}

// sleep moves the clock on, and does all that falls due on the way.
func (f *fleet) sleep(d time.Duration) {
	for end := f.now + d; ; {
		next := localcache.Never
		for _, n := range f.nodes {
			f.catchUp(n)
			next = min(next, n.tickAt-origin)
		}
		if f.now = min(next, end); next > end {
			return
		}
	}
}

func (f *fleet) catchUp(n *node) {
	for {
		select {
		case <-n.closing:
			n.closing = nil
			f.say("%s: closed", n.name)
		default:
		}
		switch {
		case n.sync != nil && !n.held:
			f.deliver(n)
		case n.tickAt <= origin+f.now:
			n.tickAt = localcache.Never
			next := n.cache.Tick()
			n.tickAt = min(n.tickAt, next)
		default:
			return
		}
	}
}

func (f *fleet) showState() {
	bucket, err := f.store.Inspect(f.t.Context(), limiterName, key)
	require.NoError(f.t, err)
	f.say("bucket: %s", describeBucket(bucket))
	for _, n := range f.nodes {
		if pool := describePool(n.cache.PoolNow(key)); pool != "" {
			f.say("%s's pool: %s", n.name, pool)
		}
	}
}

func (f *fleet) say(format string, args ...any) {
	if f.now != f.shown {
		f.shown, f.results = f.now, append(f.results, fmt.Sprintf("at %v", f.now))
	}
	f.results = append(f.results, fmt.Sprintf(format, args...))
}

// parseLimit reads "10/s burst 20".
func (f *fleet) parseLimit(args []string) protocol.Limit {
	return protocol.Limit{Rate: float64(f.number(strings.TrimSuffix(args[0], "/s"))), Burst: f.number(args[2])}
}

// optional reads a name and a number, if there are any words left.
func (f *fleet) optional(args []string, name string, otherwise int) int {
	if len(args) == 0 {
		return otherwise
	}
	require.Equal(f.t, name, args[0])
	return f.number(args[1])
}

func (f *fleet) number(word string) int {
	n, err := strconv.Atoi(word)
	require.NoError(f.t, err)
	return n
}

func (f *fleet) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	require.NoError(f.t, err)
	return d
}
