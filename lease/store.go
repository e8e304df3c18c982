package lease

import (
	"context"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Store holds the global buckets. Package redisstore has one on Redis, and
// package leasetest one for tests. Its methods must be safe for concurrent use.
// They should end with their context, but a Limiter does not count on it.
//
// A Store may also have the method Obstacle(name, key string) error. It is asked
// when a request times out, must not block, and returns what keeps the key's
// requests from reaching the server, or nil. That becomes part of the error. With the
// method SharesBuckets(other Store) bool, AllowAll finds limiters that clash across stores.
type Store interface {
	// Shard names the server that holds a key, without I/O. Each shard has its own
	// queue and breaker, so that a slow one delays no other.
	Shard(name, key string) string
	// Sync carries out the exchanges in one round trip, and sets each one's Reply or Err.
	Sync(ctx context.Context, exchanges []*Exchange)
	// Apply changes a bucket for the whole fleet.
	Apply(ctx context.Context, name, key string, change Change) error
	// Inspect reads a bucket, and changes nothing.
	Inspect(ctx context.Context, name, key string) (Bucket, error)
}

// Exchange is one key's request to a Store, and its reply or error. A Store that
// wraps another passes it on. What the messages hold is not a stable API.
type Exchange = protocol.Exchange

// ErrBadBucket says that the store answered, but what it holds under one key is
// not a bucket that this release can read. Other keys are not affected.
var ErrBadBucket = protocol.ErrBadBucket

// Change is an operator's change to one bucket.
type Change struct {
	Op     Op
	Limit  Limit         // of OpOverride
	For    time.Duration // of OpOverride and OpPause; may be Never
	Tokens int           // of OpGrant
}

// Op is the kind of a Change.
type Op string

// The changes, one for each of the Limiter's methods of the like name.
const (
	OpOverride Op = "override"
	OpClear    Op = "clear"
	OpPause    Op = "pause"
	OpReset    Op = "reset"
	OpGrant    Op = "grant"
)

// Bucket is a key's state in the store.
type Bucket struct {
	// Stored is false for a key that is unused, or idle long enough to be full.
	Stored bool
	// Limit is the one in force.
	Limit Limit
	// Level is the tokens that no node has leased. A negative one is debt.
	Level float64
	// OverrideFor is Never for an override that lasts until it is cleared.
	Overridden  bool
	OverrideFor time.Duration
	PausedFor   time.Duration
	Leases      []Lease
	// ResetIn is the time to the next reset of WithReset. It is 0 unless a node has used the key since the last.
	ResetIn time.Duration
	// Granted is the tokens from Grant that wait beside the bucket, and are not in Level yet.
	Granted float64
	// Refused says that the store refused a call the last time that it decided any. RefusedAgo is
	// then the time since the bucket was last written, which is mostly that refusal.
	Refused    bool
	RefusedAgo time.Duration

	// Standing says that the key's last sync came from a node with WithStandingLease. Level
	// then includes what the nodes have admitted from their shares, unless the key is recalled.
	Standing bool
	// RecalledFor is how much longer the store alone decides the key.
	RecalledFor time.Duration
	// Shares are those of the limiter's standing lease, and are the same for all its keys.
	Shares []Share
}

// Share is one node's fraction of a limiter's standing lease.
type Share struct {
	ID       string
	Fraction float64
	// Live is false for a node that has left or lapsed, and whose share is still refilling.
	Live bool
}

// Lease is one node's slice of a bucket.
type Lease struct {
	ID string
	// Cap is in tokens; Rate and Demand are in tokens a second.
	Cap, Rate, Demand float64
	ExpiresIn         time.Duration
}
