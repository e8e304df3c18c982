package localcache

import (
	"container/list"
	"iter"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// exactTotal is where a float stops holding whole numbers exactly. A larger total is
// counted anew, so that its rounding does not outlast it.
const exactTotal = 1 << 53

// turn is tokens that the store has spent for this node's waiters.
type turn struct {
	tokens int
	// The tokens may be used from readyAt, by a waiter that arrived by arriveBy.
	readyAt, arriveBy Time
	bookedAt          protocol.StoreTime
}

// waitQueue is a key's waiters and their turns, each in order. The first waiters are
// those that the turns will serve. A nil queue is empty, and can be read.
type waitQueue struct {
	calls  list.List
	tokens float64 // the total of calls

	turns      []turn
	turnTokens float64

	// The store said to ask again at askAt for the waiter askFor.
	askAt  Time
	askFor *Call
	// draining says that the store may be saving up for a waiter of this node.
	draining bool
}

func (q *waitQueue) any() bool      { return q != nil && q.calls.Len() > 0 }
func (q *waitQueue) hasTurns() bool { return q != nil && len(q.turns) > 0 }
func (q *waitQueue) first() *Call   { return q.calls.Front().Value.(*Call) }

// shortfall is the waiters' tokens less the turns'. It is negative while a turn has no waiter.
func (q *waitQueue) shortfall() float64 {
	if q == nil {
		return 0
	}
	return q.tokens - q.turnTokens
}

// withoutTurn is the tokens that the waiters want beyond their turns.
func (q *waitQueue) withoutTurn() float64 { return max(0, q.shortfall()) }

// drainAbandoned says that the store saves up for a waiter that needs it no longer.
func (q *waitQueue) drainAbandoned() bool { return q != nil && q.draining && q.withoutTurn() == 0 }

func (q *waitQueue) push(c *Call) {
	c.element = q.calls.PushBack(c)
	q.tokens += float64(c.N)
}

func (q *waitQueue) remove(c *Call) {
	q.calls.Remove(c.element)
	if q.tokens < exactTotal {
		q.tokens -= float64(c.N)
	} else {
		q.tokens = 0
		for other := range q.all() {
			q.tokens += float64(other.N)
		}
	}
	if c == q.askFor {
		q.askAgain()
	}
}

func (q *waitQueue) pushTurn(t turn) {
	q.turns = append(q.turns, t)
	q.turnTokens += float64(t.tokens)
	q.askAgain()
}

func (q *waitQueue) popTurn() turn {
	t := q.turns[0]
	if q.turns, q.turnTokens = q.turns[1:], q.turnTokens-float64(t.tokens); len(q.turns) == 0 {
		q.turnTokens = 0
	}
	return t
}

func (q *waitQueue) askLater(c *Call, at Time) { q.askFor, q.askAt = c, at }

func (q *waitQueue) askAgain() {
	if q != nil {
		q.askLater(nil, 0)
	}
}

// all yields the waiters in order. The loop may remove the one that it is given.
func (q *waitQueue) all() iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		for element := q.calls.Front(); element != nil; {
			c := element.Value.(*Call)
			if element = element.Next(); !yield(c) {
				return
			}
		}
	}
}

// turnless yields the waiters that the turns do not cover.
func (q *waitQueue) turnless() iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		covered := q.turnTokens
		for c := range q.all() {
			if covered -= float64(c.N); covered < 0 && !yield(c) {
				return
			}
		}
	}
}
