package redisstore

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// This file has the requests to a limiter's roster, and their replies. Package protocol
// says what a heartbeat's fields mean. A key is sent as bytes, which JSON spells in
// base64, because a key need not be valid text.

// rosterRequest is a request to a roster as the script reads it.
type rosterRequest struct {
	ForRoster bool   `json:"forRoster"`
	Op        string `json:"op"`

	Node     string            `json:"node,omitempty"`
	Seq      int64             `json:"seq,omitempty"`
	TTL      micros            `json:"ttl,omitempty"`
	Role     protocol.Role     `json:"role,omitempty"`
	Roster   protocol.RosterID `json:"roster,omitempty"`
	Heard    int64             `json:"heard,omitempty"`
	Acks     []ack             `json:"acks,omitempty"`
	Keep     float64           `json:"keep,omitempty"`
	Least    float64           `json:"least"`
	FullIn   micros            `json:"fullIn,omitempty"`
	Surveyed bool              `json:"surveyed,omitempty"`
	Watches  []watch           `json:"watches,omitempty"`

	Notes []note `json:"notes,omitempty"`
}

type ack struct {
	News   int64   `json:"news"`
	Used   float64 `json:"used"`
	FullIn micros  `json:"fullIn"`
}

type watch struct {
	Key    []byte            `json:"key"`
	ID     protocol.RecallID `json:"id"`
	Period micros            `json:"period"`
	Cap    float64           `json:"cap"`
	Rate   float64           `json:"rate"`
	Urgent bool              `json:"urgent,omitempty"`
}

// note tells a roster what an operator or a survey has found in a bucket.
type note struct {
	Key []byte `json:"key"`
	// Held is what is left of an override or a pause at the bucket's time At, and Period what is left of a recall.
	Held   span               `json:"held,omitempty"`
	At     protocol.StoreTime `json:"at,omitempty"`
	Period micros             `json:"period,omitempty"`
	Reset  bool               `json:"reset,omitempty"`
}

// keyBytes is never nil, which JSON would spell as null.
func keyBytes(key string) []byte { return append([]byte{}, key...) }

func (q rosterRequest) encode() string {
	q.ForRoster = true
	text, _ := json.Marshal(q) // as in request.encode
	return string(text)
}

func encodeHeartbeat(r *protocol.Request) string {
	h := r.Heartbeat
	if h == nil {
		return rosterRequest{Op: "probe"}.encode()
	}
	q := rosterRequest{
		Op: "heartbeat", Node: spellNode(r.Node), Seq: r.Seq, TTL: toMicrosUp(r.TTL), Role: h.Role, Roster: h.Roster, Heard: h.Heard,
		Keep: h.Keep, Least: h.Least, FullIn: toMicrosUp(h.FullIn), Surveyed: h.Surveyed,
	}
	for _, a := range h.Acks {
		q.Acks = append(q.Acks, ack{News: a.News, Used: a.Used, FullIn: toMicrosUp(a.FullIn)})
	}
	for _, w := range h.Watches {
		q.Watches = append(q.Watches, watch{Key: keyBytes(w.Key), ID: w.Recall, Period: toMicrosUp(w.For), Cap: w.Cap, Rate: w.Rate, Urgent: w.Urgent})
	}
	return q.encode()
}

func decodeRosterReply(text string, e *protocol.Exchange) error {
	var v struct {
		Repeat                 int
		Roster                 protocol.RosterID
		Share, Fair            float64
		Last                   int64
		AllFor                 span
		Complete, More, Survey bool
		Results                []float64
		News                   []struct {
			Key      []byte
			For, Age span
			Kind     string
		}
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return malformed(err)
	}
	r := &protocol.RosterReply{
		Roster: v.Roster, Share: v.Share, Fair: v.Fair, Last: v.Last, Complete: v.Complete, More: v.More,
		AllRecalledFor: v.AllFor.duration(), Survey: v.Survey,
	}
	for _, n := range v.News {
		r.News = append(r.News, protocol.News{
			Key: string(n.Key), For: n.For.duration(), Count: n.Kind == "count" || n.Kind == "urgent", Urgent: n.Kind == "urgent", Reset: n.Kind == "reset",
			Age: n.Age.duration(),
		})
	}
	for _, used := range v.Results {
		r.Results = append(r.Results, protocol.WatchResult{Complete: used >= 0, Used: max(0, used)})
	}
	e.Reply = protocol.Reply{Repeat: v.Repeat != 0, Roster: r}
	return nil
}

func (s *Store) askRoster(ctx context.Context, name string, q rosterRequest) (string, error) {
	calls := []scriptCall{{key: s.Key("", protocol.RosterKey(name)), request: q.encode()}}
	s.run(ctx, calls, len(q.Notes) > 0 && q.Notes[0].Reset)
	return calls[0].reply, calls[0].err
}

// Shares returns the shares of a limiter's standing lease. It has none unless its nodes
// have lease.WithStandingLease, and are busy.
func (s *Store) Shares(ctx context.Context, name string) ([]lease.Share, error) {
	reply, err := s.askRoster(ctx, name, rosterRequest{Op: "shares"})
	if err != nil || reply == "[]" {
		return nil, err
	}
	var shares []lease.Share
	if err := json.Unmarshal([]byte(reply), &shares); err != nil {
		return nil, malformed(err)
	}
	slices.SortFunc(shares, func(x, y lease.Share) int { return strings.Compare(x.ID, y.ID) })
	return shares, nil
}

// change makes an operator's change to a bucket, and then tells the limiter's roster. The
// order matters: if there is no roster yet, the survey for a new one will find the change.
func (s *Store) change(ctx context.Context, name, key string, q request) error {
	reply, err := s.operate(ctx, name, key, q)
	if err != nil {
		return err
	}
	var hold struct {
		At       protocol.StoreTime
		Held     span
		Unshared bool
	}
	if err := json.Unmarshal([]byte(reply), &hold); err != nil {
		return malformed(err)
	}
	n := note{Key: keyBytes(key), Held: hold.Held, At: hold.At, Reset: q.Op == lease.OpReset}
	if n.Reset && hold.Unshared || q.Op == lease.OpGrant {
		return nil // there are no shares to fill, or the change does not touch them
	}
	if _, err := s.askRoster(ctx, name, rosterRequest{Op: "note", Notes: []note{n}}); err != nil {
		return fmt.Errorf("the change is stored, but nodes with a standing lease may not hear of it until it is made again: %w", err)
	}
	return nil
}
