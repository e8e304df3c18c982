package redisstore

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// micros is the script's unit of time.
type micros int64

func toMicros(d time.Duration) micros { return micros(d / time.Microsecond) }

// toMicrosUp is for a time that must not come out shorter than it is.
func toMicrosUp(d time.Duration) micros { return toMicros(d) + micros(min(1, d%time.Microsecond)) }

// request is a request as the script reads it. A missing field means none.
// Package protocol says what the fields of a sync mean.
type request struct {
	// Plain says that the script's cold path can answer it.
	Plain    bool    `json:"plain,omitempty"`
	Rate     float64 `json:"rate"`
	Burst    int     `json:"burst"`
	LimitAge micros  `json:"limitAge,omitempty"`
	TTL      micros  `json:"ttl,omitempty"`
	Warm     micros  `json:"warm,omitempty"`
	Node     string  `json:"node,omitempty"`
	Seq      int64   `json:"seq,omitempty"`

	Resets    []int64            `json:"resets,omitempty"`
	OwedUntil protocol.StoreTime `json:"owedUntil,omitempty"`
	Peek      bool               `json:"peek,omitempty"`

	ReportSeq  int64              `json:"reportSeq,omitempty"`
	ReportAge  micros             `json:"reportAge,omitempty"`
	ReportedAt protocol.StoreTime `json:"reportedAt,omitempty"`
	Stamp      protocol.StoreTime `json:"stamp,omitempty"`
	KeptCap    float64            `json:"keptCap,omitempty"`
	KeptRate   float64            `json:"keptRate,omitempty"`
	KeptTokens float64            `json:"keptTokens,omitempty"`
	Given      float64            `json:"given,omitempty"`
	Admitted   float64            `json:"admitted,omitempty"`
	Owed       float64            `json:"owed,omitempty"`
	Unused     float64            `json:"unused,omitempty"`
	UnusedAt   protocol.StoreTime `json:"unusedAt,omitempty"`

	Take    []int    `json:"take,omitempty"`
	Wait    []waiter `json:"wait,omitempty"`
	Reserve bool     `json:"reserve,omitempty"`

	Demand   float64 `json:"demand,omitempty"`
	Cost     float64 `json:"cost,omitempty"`
	WantCap  float64 `json:"wantCap,omitempty"`
	LeastCap float64 `json:"leastCap,omitempty"`
	WantRate float64 `json:"wantRate,omitempty"`
	Fixed    bool    `json:"fixed,omitempty"`
	Fill     bool    `json:"fill,omitempty"`
	Pressed  bool    `json:"pressed,omitempty"`

	Standing  bool              `json:"standing,omitempty"`
	TopUp     float64           `json:"topUp,omitempty"`
	Insist    bool              `json:"insist,omitempty"`
	Completed protocol.RecallID `json:"completed,omitempty"`
	Used      float64           `json:"used,omitempty"`

	// Op makes it an operator's request. Bucket is the text that an import takes in.
	Op     lease.Op `json:"op,omitempty"`
	Period micros   `json:"period,omitempty"`
	Bucket string   `json:"bucket,omitempty"`
	Tokens int      `json:"tokens,omitempty"`
}

type waiter struct {
	N        int    `json:"n"`
	Waited   micros `json:"waited"`
	Patience micros `json:"patience"`
}

// The script's operations that are not changes.
const (
	opInspect lease.Op = "inspect"
	opExport  lease.Op = "export"
	opImport  lease.Op = "import"
)

// encode fails only on a number that is not finite. The script then rejects the
// empty request for its key alone.
func (q *request) encode() string {
	text, _ := json.Marshal(q)
	return string(text)
}

func spellNode(id protocol.NodeID) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(id), 16)
}

// plain says that a request involves no lease and no earlier try.
func plain(r *protocol.Request) bool {
	return r.Node != 0 && r.Limit.Burst > 0 && r.WarmUp == 0 && !r.Peek && r.Standing.Completed == 0 &&
		r.Wish == protocol.Wish{} && r.Report == protocol.Report{Owed: r.Report.Owed, OwedUntil: r.Report.OwedUntil}
}

// encodeAlike says that two requests have the same text, as most in a batch do.
func encodeAlike(a, b *protocol.Request) bool {
	return a.Node == b.Node && a.Seq == b.Seq && a.Limit == b.Limit && a.LimitAge == b.LimitAge && a.TTL == b.TTL &&
		a.WarmUp == b.WarmUp && a.Calendar == b.Calendar && a.Peek == b.Peek && a.Name != "" && b.Name != "" &&
		a.Report == b.Report && a.Wish == b.Wish && a.Standing == b.Standing &&
		a.Reserve == b.Reserve && slices.Equal(a.Take, b.Take) && slices.Equal(a.Waiters, b.Waiters)
}

func encodeSync(r *protocol.Request, resets []int64) string {
	if r.Name == "" {
		return encodeHeartbeat(r)
	}
	report, wish := &r.Report, &r.Wish
	q := request{
		Plain: plain(r), Rate: r.Limit.Rate, Burst: r.Limit.Burst, LimitAge: toMicros(r.LimitAge),
		TTL: toMicros(r.TTL), Warm: toMicros(r.WarmUp), Node: spellNode(r.Node), Seq: r.Seq,

		Resets: resets, OwedUntil: report.OwedUntil, Peek: r.Peek,

		ReportSeq: report.FirstSeq, ReportAge: toMicros(report.Age), ReportedAt: report.At,
		Stamp: report.Stamp, KeptCap: report.Cap, KeptRate: report.Rate, KeptTokens: report.Tokens,
		Given: report.Given, Admitted: report.Admitted, Owed: report.Owed, Unused: report.Unused, UnusedAt: report.UnusedAt,

		Take: r.Take, Reserve: r.Reserve,

		Demand: wish.Demand, Cost: wish.Cost, WantCap: wish.Cap, LeastCap: wish.LeastCap, WantRate: wish.Rate,
		Fixed: wish.Fixed, Fill: wish.Fill, Pressed: wish.Pressed,

		Standing: r.Standing.On, TopUp: r.Standing.TopUp, Insist: r.Standing.Insist, Completed: r.Standing.Completed, Used: r.Standing.Used,
	}
	for _, w := range r.Waiters {
		q.Wait = append(q.Wait, waiter{N: w.N, Waited: toMicros(w.Waited), Patience: toMicros(w.Patience)})
	}
	return q.encode()
}

// changeRequest checks an operator's change, and turns it into a request.
func changeRequest(c lease.Change) (request, error) {
	q := request{Op: c.Op, Period: toMicros(c.For)}
	switch c.Op {
	case lease.OpClear, lease.OpReset:
		return q, nil
	case lease.OpGrant:
		if q.Tokens = c.Tokens; c.Tokens < 1 {
			return q, fmt.Errorf("invalid change: it grants %d tokens, and must grant at least 1", c.Tokens)
		}
		return q, nil
	case lease.OpOverride, lease.OpPause:
		if c.For <= 0 {
			return q, fmt.Errorf("invalid change: it lasts %v, and must last more than 0; use lease.Never for no end", c.For)
		}
	default:
		return q, fmt.Errorf("invalid change: the operation %q is unknown", c.Op)
	}
	// The script counts in finite numbers, so Unlimited is the largest limit.
	q.Rate, q.Burst = float64(c.Limit.Rate), c.Limit.Burst
	if c.Limit.Rate >= lease.Unlimited.Rate {
		q.Rate, q.Burst = lease.MaxTokens, unlimitedBurst
	}
	return q, c.Limit.Validate()
}
