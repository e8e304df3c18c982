package harness

import (
	"slices"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/lease"
)

// A Call is one decision, as its caller saw it.
type Call struct {
	lease.Decision
	Err        error
	node       *Node
	Key        string
	Cost       int
	Start, End time.Time
}

func (c Call) Took() time.Duration { return c.End.Sub(c.Start) }

// Calls is a list in order of end.
type Calls []Call

func (cs Calls) Where(keep func(Call) bool) Calls {
	var kept Calls
	for _, c := range cs {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

func (cs Calls) By(n *Node) Calls    { return cs.Where(func(c Call) bool { return c.node == n }) }
func (cs Calls) On(key string) Calls { return cs.Where(func(c Call) bool { return c.Key == key }) }
func (cs Calls) Failed() Calls       { return cs.Where(func(c Call) bool { return c.Err != nil }) }

func (cs Calls) Admitted() (tokens int) {
	for _, c := range cs {
		if c.Allowed {
			tokens += c.Cost
		}
	}
	return tokens
}

func (cs Calls) Longest() (took time.Duration) {
	for _, c := range cs {
		took = max(took, c.Took())
	}
	return took
}

// Over returns the most by which any window on any key exceeds the limit.
func (cs Calls) Over(limit lease.Limit) (worst float64) {
	horizon := cs.Longest()
	windows := map[string]*oracle.Window{}
	for _, c := range cs {
		if !c.Allowed {
			continue
		}
		if windows[c.Key] == nil {
			windows[c.Key] = oracle.NewWindow(float64(limit.Rate), float64(limit.Burst), horizon)
		}
		origin := cs[0].End.Add(-horizon)
		windows[c.Key].Admit(c.Start.Sub(origin), c.End.Sub(origin), c.Cost)
		worst = max(worst, windows[c.Key].Over())
	}
	return worst
}

// A ledger collects calls from many goroutines.
type ledger struct {
	mu    sync.Mutex
	calls Calls
}

func (l *ledger) enter(c Call) Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.End = time.Now() // under the lock, which keeps the list in order
	l.calls = append(l.calls, c)
	return c
}

// Since returns the calls that started at or after t and have returned.
func (l *ledger) Since(t time.Time) Calls {
	all := l.All()
	first, _ := slices.BinarySearchFunc(all, t, func(c Call, t time.Time) int { return c.End.Compare(t) })
	return all[first:].Where(func(c Call) bool { return !c.Start.Before(t) })
}

func (l *ledger) All() Calls {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls
}

// During waits for d and returns the calls made meanwhile.
func (l *ledger) During(d time.Duration) Calls {
	start := time.Now()
	time.Sleep(d)
	return l.Since(start)
}
