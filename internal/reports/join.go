package reports

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Store is the part of a lease.Store that carries reports, so a wrapper around one passes them on.
type Store interface {
	Sync(ctx context.Context, exchanges []*protocol.Exchange)
}

// A Source is something that a node reports on. It has Limiter and Tally, or else Rules.
// Its functions must be quick.
type Source struct {
	// Limiter returns the limiter without its Keys, and its counts since it began.
	Limiter func() (Limiter, Counts)
	Tally   *Tally
	Rules   func() Rules
}

// nodes has the node of each store that some source has joined.
var nodes = struct {
	sync.Mutex
	byStore map[Store]*node
}{byStore: map[Store]*node{}}

// Join adds a source to the reports that go to a store, until leave is called. The last
// source to leave sends what has not been reported yet, and waits for that until ctx ends.
func Join(store Store, source Source) (leave func(ctx context.Context)) {
	nodes.Lock()
	defer nodes.Unlock()
	var n *node
	shared := reflect.ValueOf(store).Comparable() // a map would panic on any other
	if shared {
		n = nodes.byStore[store]
	}
	if n == nil {
		if n = startNode(store); shared {
			nodes.byStore[store] = n
		}
	}
	m := &member{Source: source}
	n.add(m)

	return func(ctx context.Context) {
		nodes.Lock()
		last := n.remove(m)
		if last && shared {
			delete(nodes.byStore, store)
		}
		nodes.Unlock()
		if last {
			n.stop(ctx)
		}
	}
}

// member is a source, and what the node remembers of it.
type member struct {
	Source
	counted Counts
	keys    keyRates
}

func (n *node) add(m *member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.members = append(n.members, m)
}

// remove reports whether the member was the last.
func (n *node) remove(m *member) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if m.Limiter != nil {
		n.count(m)
	}
	n.members = slices.DeleteFunc(n.members, func(other *member) bool { return other == m })
	return len(n.members) == 0
}
