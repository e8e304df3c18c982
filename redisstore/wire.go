package redisstore

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

// micros is the script's unit of time.
type micros int64

func toMicros(d time.Duration) micros { return micros(d / time.Microsecond) }

// duration reads the script's "forever", which is some centuries, as Never.
func (m micros) duration() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	if m > toMicros(century) {
		return lease.Never
	}
	return time.Duration(m) * time.Microsecond
}

// request is what sync.lua calls q. To the script a missing field means none.
type request struct {
	Rate     float64  `json:"rate"`
	Burst    int      `json:"burst"`
	TTL      micros   `json:"ttl"`
	Warm     micros   `json:"warm,omitempty"`
	Op       lease.Op `json:"op,omitempty"`
	Period   micros   `json:"period,omitempty"`
	Take     []int    `json:"take,omitempty"`
	Hold     bool     `json:"hold,omitempty"`
	Owed     float64  `json:"owed,omitempty"`
	Wait     []int    `json:"wait,omitempty"`
	Patience []micros `json:"patience,omitempty"`
	Waited   []micros `json:"waited,omitempty"`
	Reserve  bool     `json:"reserve,omitempty"`
	ID       int64    `json:"id,omitempty"`
	Seq      int64    `json:"seq,omitempty"`
	Ack      int64    `json:"ack,omitempty"`
	Stamp    int64    `json:"stamp,omitempty"`
	Keep     float64  `json:"keep,omitempty"`
	KeptRate float64  `json:"keptRate,omitempty"`
	Give     float64  `json:"give,omitempty"`
	Demand   float64  `json:"demand,omitempty"`
	WantCap  float64  `json:"wantCap,omitempty"`
	LeastCap float64  `json:"leastCap,omitempty"`
	WantRate float64  `json:"wantRate,omitempty"`
	Fill     bool     `json:"fill,omitempty"`
}

// encode fails only on a number that is not finite. The script then rejects the
// empty request for its key alone.
func (q *request) encode() string {
	text, _ := json.Marshal(q)
	return string(text)
}

func encodeSync(r *protocol.Request) string {
	q := request{
		Rate: r.Limit.Rate, Burst: r.Limit.Burst, TTL: toMicros(r.TTL), Warm: toMicros(r.WarmUp),
		Take: r.Take, Hold: r.Hold, Owed: r.Owed, Wait: r.Wait, Reserve: r.Reserve,
		ID: r.ID, Seq: r.Seq, Ack: r.Ack, Stamp: r.Stamp, Keep: r.Keep, KeptRate: r.KeptRate, Give: r.Give,
		Demand: r.Demand, WantCap: r.WantCap, LeastCap: r.LeastCap, WantRate: r.WantRate, Fill: r.Fill,
	}
	for i := range r.Wait {
		q.Patience, q.Waited = append(q.Patience, toMicros(r.Patience[i])), append(q.Waited, toMicros(r.Waited[i]))
	}
	return q.encode()
}

// sameCold says that two requests without leases encode alike, as most in a batch do.
func sameCold(a, b *protocol.Request) bool {
	return a.ID == 0 && b.ID == 0 && a.Limit == b.Limit && a.TTL == b.TTL && a.WarmUp == b.WarmUp &&
		a.Owed == b.Owed && slices.Equal(a.Take, b.Take)
}

func encodeChange(c lease.Change) string {
	q := request{
		Op: c.Op, Rate: float64(c.Limit.Rate), Burst: c.Limit.Burst, Period: toMicros(c.For), TTL: toMicros(localcache.DefaultTTL),
	}
	return q.encode()
}

// A reply is a row of numbers: two for a cold key with no call left waiting, and otherwise all that are
// read below, then the waiters' delays.
const coldFields, fullFields = 2, 17

func decodeReply(text string, s *protocol.Exchange) error {
	v := make([]float64, 0, fullFields)
	for field := range strings.SplitSeq(text, " ") {
		x, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return fmt.Errorf("the script's reply is malformed: %w", err)
		}
		v = append(v, x)
	}
	if len(v) == coldFields {
		limit := s.Request.Limit
		s.Reply = protocol.Reply{Spent: int(v[0]), Level: v[1], Limit: limit, Free: limit.Rate, Room: float64(limit.Burst)}
		s.Reply.Delays = make([]time.Duration, len(s.Request.Wait))
		return nil
	}
	if len(v) < fullFields {
		return fmt.Errorf("the script's reply is malformed: it has %d fields", len(v))
	}
	s.Reply = protocol.Reply{
		Spent: int(v[0]), Level: v[1], Limit: protocol.Limit{Rate: v[2], Burst: int(v[3])}, Free: v[4], Room: v[5],
		Override: micros(v[6]).duration(), Pause: micros(v[7]).duration(), Draining: v[8] != 0, Retry: micros(v[9]).duration(),
		Stamp: int64(v[10]), Cap: v[11], Rate: v[12], Granted: v[13], Life: micros(v[14]).duration(),
		FairCap: v[15], FairRate: v[16],
	}
	for _, delay := range v[fullFields:] {
		s.Reply.Delays = append(s.Reply.Delays, micros(delay).duration())
	}
	return nil
}

func decodeBucket(text string) (lease.Bucket, error) {
	var v struct {
		Level, Rate     float64
		Burst           int
		Override, Pause micros
		Leases          []struct {
			ID                string
			Cap, Rate, Demand float64
			Life              micros
		}
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return lease.Bucket{}, fmt.Errorf("the script's reply is malformed: %w", err)
	}
	b := lease.Bucket{
		Stored: true, Limit: lease.Limit{Rate: rate.Limit(v.Rate), Burst: v.Burst}, Level: v.Level,
		Overridden: v.Override > 0, OverrideFor: v.Override.duration(), PausedFor: v.Pause.duration(),
	}
	if v.Rate >= lease.MaxTokens {
		b.Limit = lease.Unlimited
	}
	for _, l := range v.Leases {
		b.Leases = append(b.Leases, lease.Lease{ID: l.ID, Cap: l.Cap, Rate: l.Rate, Demand: l.Demand, ExpiresIn: l.Life.duration()})
	}
	slices.SortFunc(b.Leases, func(x, y lease.Lease) int { return strings.Compare(x.ID, y.ID) })
	return b, nil
}
