// Package protocol has the plain messages that a node and a store exchange.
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

// Limit is a refill rate in tokens a second, and a burst. An infinite rate
// admits everything.
type Limit struct {
	Rate  float64
	Burst int
}

// Request is all that a node tells the global bucket in one sync.
type Request struct {
	Name, Key string
	Limit     Limit
	TTL       time.Duration
	WarmUp    time.Duration

	// Take lists the sizes of the calls that block on this sync. With Hold their
	// tokens come as part of the lease, so that they can still go back.
	Take []int
	Hold bool
	// Owed is what was charged, less what was refunded.
	Owed float64

	// Wait lists the sizes of the first waiters, Patience how long each may
	// wait, and Waited how long each has. Without Reserve, only tokens that
	// are there now will do.
	Wait     []int
	Patience []time.Duration
	Waited   []time.Duration
	Reserve  bool

	// ID names the lease, and is 0 on a cold key. Seq numbers this sync. Ack and
	// Stamp come from the last reply that the node accepted.
	ID, Seq, Ack, Stamp int64
	// Keep and KeptRate are what the pool obeys until a reply comes. Give is what
	// left it since the last accepted reply.
	Keep, KeptRate, Give float64
	// Demand is in tokens a second. A cap under LeastCap is of no use, and a
	// WantRate of 0 asks for a plain batch. Fill asks for tokens up to the cap.
	Demand, WantCap, LeastCap, WantRate float64
	Fill                                bool
}

// Reply is the global bucket's answer to a Request.
type Reply struct {
	// Spent is the total of the calls in Take that fitted, tried in order.
	Spent int
	// Delays has an entry for each leading waiter whose tokens are reserved. The
	// rest should ask again after Retry.
	Delays []time.Duration
	Retry  time.Duration

	// Limit is the one in force. The unleased slice holds Level tokens and
	// refills at Free, up to Room.
	Limit             Limit
	Level, Free, Room float64
	// Override and Pause are the time that each has left.
	Override, Pause time.Duration
	// Draining says that the bucket is saving up for a waiter.
	Draining bool

	// Stamp is 0 if no lease is recorded. Life counts from when the node sent.
	Stamp              int64
	Cap, Rate, Granted float64
	Life               time.Duration
	// FairCap and FairRate are the most that the node should keep next time.
	FairCap, FairRate float64
}
