package protocol

import "time"

// This file has the messages of the standing lease: the slice of every key's bucket that
// the fleet holds without asking. docs/standing.md describes it for users, and
// ARCHITECTURE.md has its rules.

// The standing lease has StandingRate of a limit's rate. Its cap is StandingBurst of the
// burst, or what that rate yields in LongestRefill if that is less. The script has the
// same three numbers.
const (
	StandingRate  = 0.75
	StandingBurst = 0.5
	LongestRefill = time.Minute
)

// Standing returns the cap and the rate of the limit's standing lease. A limit whose cap
// would hold less than a token, such as a quota, has none. Nor has one with a burst under
// leastBurst, on which a single call would already make a key heavy enough to be recalled.
func (l Limit) Standing() (standingCap, rate float64) {
	const leastBurst = 8
	rate = StandingRate * l.Rate
	if standingCap = min(StandingBurst*float64(l.Burst), rate*LongestRefill.Seconds()); standingCap < 1 || l.Burst < leastBurst {
		return 0, 0
	}
	return standingCap, rate
}

// RecallID names a recall of one key. It is the time at which the recall ends, on the
// bucket's clock, so a recall with a higher ID covers one with a lower.
type RecallID StoreTime

// StandingRequest is the part of a sync that concerns the standing lease.
type StandingRequest struct {
	// On says that the node has the option.
	On bool
	// TopUp is how many tokens the node's share of the key lacks. With Insist the store
	// should give them all, even if that brings on a recall: the share has lacked them for
	// long, or the node is closing.
	TopUp  float64
	Insist bool
	// Completed is a recall that every member has acknowledged, and Used is how many
	// tokens their shares of the key lacked.
	Completed RecallID
	Used      float64
}

// StandingReply answers a StandingRequest.
type StandingReply struct {
	// Reserved says that the bucket keeps the standing lease's cap from callers. The
	// reply's Level then counts every share as full.
	Reserved bool
	ToppedUp float64
	// Recall is one that the bucket has issued, and of whose completion it has yet to hear.
	Recall RecallID
	// Disagrees says that the bucket's last sync came from a node with the other setting of the option.
	Disagrees bool
}

// RosterKey is the key under which a limiter's roster is kept. It goes with an empty
// limiter name, which no bucket has, so the two cannot clash.
func RosterKey(limiter string) string { return "roster:" + limiter }

// RosterID tells a roster from an earlier one of the same limiter, which the store has lost or let expire.
type RosterID int64

// Heartbeat is a node's message to the roster. It goes in a Request with the roster's key,
// and the node's ID, number and TTL. A node that is no member sends one only for its Watches.
type Heartbeat struct {
	Role Role
	// Roster is the one that last answered the node as a member, and Heard is the number of the last News from it.
	Roster RosterID
	Heard  int64
	// Acks has one for each News that asks for a count, where that is not zero. The node
	// repeats them until a reply comes.
	Acks []Ack

	// Keep is the share that the node answers for. A share under Least is of no use to it.
	Keep, Least float64
	// FullIn is how long a leaving node's shares of all keys take to refill.
	FullIn time.Duration
	// Surveyed says that the node has made the survey that this roster asked it for.
	Surveyed bool

	Watches []Watch
}

// Role is what a node wants to be on the roster.
type Role string

// The roles.
const (
	Outsider Role = ""
	Member   Role = "member"
	Leaver   Role = "leaver"
)

// Ack is what a member's share of a recalled key lacked, and how long that takes to refill.
type Ack struct {
	News   int64
	Used   float64
	FullIn time.Duration
}

// Watch passes a bucket's recall on to the roster, and asks whether it is complete.
type Watch struct {
	Key    string
	Recall RecallID
	// For is no less than the time that the recall has left.
	For time.Duration
	// Cap and Rate are those of the key's standing lease.
	Cap, Rate float64
	// Urgent says that callers may come to wait for it. An extension is not urgent.
	Urgent bool
}

// RosterReply answers a Heartbeat.
type RosterReply struct {
	// Roster is 0 unless the node is now a member, for one TTL from when it sent.
	Roster RosterID
	// Share is the fraction of the standing lease that is recorded for the node, and Fair the most that it should use.
	Share, Fair float64

	// News follows on from the heartbeat's Heard, and the last has the number Last. With
	// Complete it lists every recall in force instead, for a node that joins or has missed some.
	News           []News
	Last           int64
	Complete, More bool
	// AllRecalledFor is how long no share of any key may be used, because the roster is full.
	AllRecalledFor time.Duration
	// Survey asks the node to read the limiter's buckets, and to tell the roster of the recalls and overrides in them.
	Survey bool

	// Results has one for each of the heartbeat's Watches.
	Results []WatchResult
}

// News tells a member for how long, from now, it may not use its share of a key.
type News struct {
	Key string
	For time.Duration
	// Count asks for an Ack, and Urgent for one at once. Reset says that the bucket was filled, Age ago.
	Count, Urgent, Reset bool
	Age                  time.Duration
}

// WatchResult says whether a recall is complete, and if so how many tokens the shares lacked.
type WatchResult struct {
	Complete bool
	Used     float64
}
