// Package protocol has the plain messages that a node and a store exchange.
//
// There is one kind of exchange, the sync. In it a node reports what has become of
// the tokens that it holds, passes on the calls that it cannot decide alone, and
// says what lease it would like. The store answers all three in one reply.
package protocol

import (
	"errors"
	"time"
)

// ErrBadBucket says that the store answered, but what it holds under one key is
// not a bucket that this release can read. Other keys are not affected.
var ErrBadBucket = errors.New("unreadable bucket")

// Exchange is one key's request and what came of it. A store reads Request, and
// sets Reply or Err.
type Exchange struct {
	Request Request
	Reply   Reply
	Err     error
}

// StoreTime is an instant on a bucket's own clock, in microseconds. A node never
// compares it with its own clock: it only counts on from one that a reply gave it.
type StoreTime int64

// Limit is a refill rate in tokens a second, and a burst. An infinite rate
// admits everything.
type Limit struct {
	Rate  float64
	Burst int
}

// Request is all that a node tells the store in one sync.
type Request struct {
	Name, Key string
	// Limit is the node's own for the key, and LimitAge how long it has been that.
	Limit    Limit
	LimitAge time.Duration
	TTL      time.Duration
	WarmUp   time.Duration
	// Calendar is nil unless the limiter's quotas are filled at set times.
	Calendar *Calendar
	// Peek asks how the bucket stands with all its leases counted in, and changes nothing.
	// Report.Tokens is then what the node holds, if Seq is its last sync.
	Peek bool

	// Node names the sender, and Seq rises with each of its syncs for the key. A
	// request with no Node is a probe: it moves no token, but needs a server that can write.
	Node NodeID
	Seq  int64

	Report Report

	// Take lists the sizes of the calls that wait for this sync.
	Take []int

	// Waiters are the first of those that have no tokens yet. With Reserve the store
	// may give them turns in the future; otherwise only tokens that are there will do.
	Waiters []Waiter
	Reserve bool

	Wish     Wish
	Standing StandingRequest

	// Heartbeat is set in a request to a roster, which has no name.
	Heartbeat *Heartbeat
	// Survey asks the store to tell a limiter's roster of the recalls and overrides in all
	// its buckets. Only Name is set beside it, and it may take far longer than a sync.
	Survey bool
	// NodeReport is set, with nothing beside it, in a report for the console.
	NodeReport *NodeReport
}

// NodeID is a random number that names one limiter of one process.
type NodeID uint64

// NewNodeID makes an ID of 42 random bits, so that among a thousand nodes two match
// about once in ten million fleets. In hex it has 11 digits and starts with a letter,
// which lets the script find it in a string of decimal numbers.
func NewNodeID(random uint64) NodeID { return NodeID(0b11<<42 | random&(1<<42-1)) }

// Report is what has become of a node's tokens since its last report. The node
// repeats a report unchanged until a reply comes, and the store books it once.
type Report struct {
	// FirstSeq is the first sync that carried the report, and Age is how long ago
	// that was sent. Both are zero in that sync itself.
	FirstSeq int64
	Age      time.Duration
	// At is no later than the moment of the report. It is set with Stamp or Unused.
	At StoreTime

	// Stamp names the node's lease, and is 0 if it has none. Cap and Rate are what the
	// pool obeys from now on, and Tokens what it holds.
	Stamp             StoreTime
	Cap, Rate, Tokens float64
	// Given left the pool for the store, and Admitted left it for good.
	Given, Admitted float64

	// Owed is what was charged, less what was refunded.
	Owed float64
	// OwedUntil, unless it is 0, is the reset from which Owed no longer counts.
	OwedUntil StoreTime
	// Unused tokens were booked as spent, no earlier than UnusedAt, and nobody got them.
	Unused   float64
	UnusedAt StoreTime
}

// Waiter is a call that waits for N tokens.
type Waiter struct {
	N int
	// Waited is how long it has waited, and Patience how much longer it may.
	Waited, Patience time.Duration
}

// Wish is the lease that a node would like. The zero value asks for none.
type Wish struct {
	// Demand is in tokens a second, and Cost is the tokens of an average call.
	Demand, Cost float64
	// A cap under LeastCap is of no use to the node.
	Cap, LeastCap, Rate float64
	// Fixed says that the user chose the lease size. Fill asks for tokens up to the cap.
	Fixed, Fill bool
	// Pressed says that callers want more than they get: they wait, or they come back
	// before they were told to.
	Pressed bool
}

// Reply is the store's answer to a Request.
type Reply struct {
	// Repeat says that the request had run before, because a client sent it again when
	// the first reply was lost. Nothing else is set, and the node must sync again.
	Repeat bool
	Now    StoreTime

	// Spent is the total of the calls in Take that fitted, tried in order.
	Spent int
	// RefusedAgain says that the bucket refused a call in this sync, and in the last one with calls.
	RefusedAgain bool
	// Turns has a delay for each of the first Waiters, whose tokens are now spent. The
	// node should ask again for the rest after Retry.
	Turns []time.Duration
	Retry time.Duration

	// Limit is the one in force. The unleased slice holds Level tokens, and refills at
	// Free tokens a second up to Room.
	Limit             Limit
	Level, Free, Room float64
	Conditions        Conditions
	Reset             Reset

	Lease    Lease
	Standing StandingReply

	// Roster answers a Heartbeat.
	Roster *RosterReply
}

// Conditions are what else bears on a bucket. They are all zero on most keys.
type Conditions struct {
	// Override, Pause and WarmUp are the time that each has left.
	Override, Pause, WarmUp time.Duration
	// Withheld tokens join the level evenly until the warm-up ends.
	Withheld float64
	// Queued is the tokens that the bucket is saving up for waiters.
	Queued float64
	// Credit is the tokens that an operator has granted, and that are not in the level yet.
	Credit float64
	// Aside is the part of the level that this node must leave for nodes with no lease.
	Aside float64
	// OtherLeases counts the leases of other nodes, and OtherCaps is the sum of their
	// caps. None of them has a rate under Slowest.
	OtherLeases        int
	OtherCaps, Slowest float64
}

// Lease is a node's slice of the bucket, as the store has recorded it.
type Lease struct {
	// Stamp is when the lease began, and is 0 if none is recorded.
	Stamp              StoreTime
	Cap, Rate, Granted float64
	// Life counts from when the node sent the request.
	Life time.Duration
	// FairCap and FairRate are the most that the node should keep next time.
	FairCap, FairRate float64
}
