package harness

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// Offer has each node call each key once per interval, until stop or the end of
// the test. A node has one caller per key, so a slow call delays the next.
func (f *Fleet) Offer(nodes []*Node, interval time.Duration, keys ...string) (stop func()) {
	done := make(chan struct{})
	var callers sync.WaitGroup
	for _, n := range nodes {
		for _, key := range keys {
			callers.Go(func() {
				for tick := time.Tick(interval); ; {
					select {
					case <-done:
						return
					case <-tick:
						n.Call(key, 1)
					}
				}
			})
		}
	}
	stop = sync.OnceFunc(func() {
		close(done)
		callers.Wait()
	})
	f.t.Cleanup(stop)
	return stop
}

// AtOnce runs work on each item in a goroutine of its own, and waits for all.
func AtOnce[T any](items []T, work func(T)) {
	var workers sync.WaitGroup
	for _, item := range items {
		workers.Go(func() { work(item) })
	}
	workers.Wait()
}

// ManyKeys returns distinct keys, the same ones each time.
func ManyKeys(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = "key:" + strconv.Itoa(i)
	}
	return keys
}

// Loaded starts three nodes that together offer each key more than its limit,
// and waits until they lease.
func Loaded(t testing.TB, s Site, keys ...string) (*Fleet, []*Node) {
	f := NewFleet(t, s, lease.PerSecond(200).WithBurst(100))
	nodes := f.JoinMany(3)
	f.Offer(nodes, 5*time.Millisecond, keys...)
	AwaitLeased(nodes, keys...)
	return f, nodes
}

// AwaitLeased waits until nodes under load are well: for each key, Redis has
// granted or renewed a lease for each since the wait began, and each admits.
func AwaitLeased(nodes []*Node, keys ...string) {
	f, start := nodes[0].Fleet, time.Now()
	f.t.Helper()
	for _, key := range keys {
		Eventually(f.t, "every node renews a lease on "+key, func() bool {
			age := time.Since(start)
			b, err := f.Store.Inspect(f.t.Context(), FleetName, key)
			fresh := slices.DeleteFunc(b.Leases, func(l lease.Lease) bool { return l.ExpiresIn+age <= DefaultTTL })
			return err == nil && len(fresh) == len(nodes)
		})
		for _, n := range nodes {
			renewed := time.Now()
			Eventually(f.t, "every node admits "+key, func() bool {
				return !n.Stats().Outage && f.Since(renewed).By(n).On(key).Admitted() >= 3
			})
		}
	}
}

var visitors atomic.Int64

// Visit makes a call for a key that nobody has used, and leaves it out of the ledger.
func (n *Node) Visit() {
	_, _ = n.Allow(context.Background(), "visitor:"+strconv.FormatInt(visitors.Add(1), 10))
}

// AwaitShares sends new users to the nodes until each admits one from its share of the standing lease.
func AwaitShares(nodes []*Node) {
	AtOnce(nodes, func(n *Node) {
		before := n.Stats().Standing.Admitted
		Eventually(n.Fleet.t, "the node has a share", func() bool {
			n.Visit()
			time.Sleep(20 * time.Millisecond)
			return n.Stats().Standing.Admitted > before
		})
	})
}
