package redisstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// unlimitedBurst is the burst that stands for lease.Unlimited in the script.
const unlimitedBurst = min(lease.MaxTokens, math.MaxInt)

// span is a length of time as the script replies with it, in microseconds.
type span float64

// duration reads the script's "for ever", which is some centuries, as Never.
func (s span) duration() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	if s > span(toMicros(century)) {
		return lease.Never
	}
	return time.Duration(s * span(time.Microsecond))
}

// reply is the script's reply to a sync, which leaves out the fields that are zero.
// Package protocol says what they mean.
type reply struct {
	Repeat       int                `json:"repeat"`
	Now          protocol.StoreTime `json:"now"`
	Spent        int                `json:"spent"`
	RefusedAgain int                `json:"refusedAgain"`
	Turns        []span             `json:"turns"`
	Retry        span               `json:"retry"`

	Rate  float64 `json:"rate"`
	Burst int     `json:"burst"`
	Level float64 `json:"level"`
	Free  float64 `json:"free"`
	Room  float64 `json:"room"`

	ResetAt protocol.StoreTime `json:"resetAt"`
	ResetIn span               `json:"resetIn"`

	Override    span    `json:"override"`
	Pause       span    `json:"pause"`
	WarmUp      span    `json:"warmUp"`
	Withheld    float64 `json:"withheld"`
	Queued      float64 `json:"queued"`
	Credit      float64 `json:"credit"`
	Aside       float64 `json:"aside"`
	OtherLeases int     `json:"otherLeases"`
	OtherCaps   float64 `json:"otherCaps"`
	Slowest     float64 `json:"slowest"`

	Stamp     protocol.StoreTime `json:"stamp"`
	Cap       float64            `json:"cap"`
	LeaseRate float64            `json:"leaseRate"`
	Granted   float64            `json:"granted"`
	Life      span               `json:"life"`
	FairCap   float64            `json:"fairCap"`
	FairRate  float64            `json:"fairRate"`

	Reserved  float64           `json:"reserved"`
	ToppedUp  float64           `json:"toppedUp"`
	Recall    protocol.RecallID `json:"recall"`
	Disagrees int               `json:"disagrees"`
}

func malformed(cause error) error { return fmt.Errorf("the script's reply is malformed: %w", cause) }

func decodeReply(text string, e *protocol.Exchange) error {
	if e.Request.Name == "" {
		return decodeRosterReply(text, e)
	}
	if !strings.HasPrefix(text, "{") {
		return decodeColdReply(text, e)
	}
	var r reply
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return malformed(err)
	}
	e.Reply = protocol.Reply{
		Repeat: r.Repeat != 0, Now: r.Now, Spent: r.Spent, RefusedAgain: r.RefusedAgain != 0, Retry: r.Retry.duration(),
		Limit: protocol.Limit{Rate: r.Rate, Burst: r.Burst}, Level: r.Level, Free: r.Free, Room: r.Room,
		Conditions: protocol.Conditions{
			Override: r.Override.duration(), Pause: r.Pause.duration(), WarmUp: r.WarmUp.duration(), Withheld: r.Withheld,
			Queued: r.Queued, Aside: r.Aside, OtherLeases: r.OtherLeases, OtherCaps: r.OtherCaps, Slowest: r.Slowest,
			Credit: r.Credit,
		},
		Reset: protocol.Reset{At: r.ResetAt, In: r.ResetIn.duration()},
		Lease: protocol.Lease{
			Stamp: r.Stamp, Cap: r.Cap, Rate: r.LeaseRate, Granted: r.Granted, Life: r.Life.duration(),
			FairCap: r.FairCap, FairRate: r.FairRate,
		},
		Standing: protocol.StandingReply{Reserved: r.Reserved > 0, ToppedUp: r.ToppedUp, Recall: r.Recall, Disagrees: r.Disagrees != 0},
	}
	for _, delay := range r.Turns {
		e.Reply.Turns = append(e.Reply.Turns, delay.duration())
	}
	return nil
}

// decodeColdReply reads the reply of the script's cold path, which for speed is only
// the tokens spent, the level, and the time. A last word is "again" if it refused again, or
// a plus and the top-up if the fleet holds the standing lease. All of the request's limit
// is unleased, and no waiter has to wait.
func decodeColdReply(text string, e *protocol.Exchange) error {
	spentText, rest, _ := strings.Cut(text, " ")
	levelText, rest, _ := strings.Cut(rest, " ")
	nowText, last, _ := strings.Cut(rest, " ")
	var standing protocol.StandingReply
	var topUpErr error
	if standing.Reserved = strings.HasPrefix(last, "+"); standing.Reserved {
		standing.ToppedUp, topUpErr = strconv.ParseFloat(last, 64)
	}
	spent, spentErr := strconv.Atoi(spentText)
	level, levelErr := strconv.ParseFloat(levelText, 64)
	now, nowErr := strconv.ParseInt(nowText, 10, 64)
	if err := errors.Join(spentErr, levelErr, nowErr, topUpErr); err != nil {
		return malformed(err)
	}
	limit := e.Request.Limit
	e.Reply = protocol.Reply{Now: protocol.StoreTime(now), Spent: spent, Limit: limit, Level: level, Free: limit.Rate, Room: float64(limit.Burst)}
	e.Reply.RefusedAgain, e.Reply.Turns = last == "again", make([]time.Duration, len(e.Request.Waiters))
	e.Reply.Reset, e.Reply.Standing = resetAfter(e.Request.Calendar, e.Reply.Now), standing
	return nil
}

func decodeBucket(text string) (lease.Bucket, error) {
	var v struct {
		Level, Rate     float64
		Burst           int
		Override, Pause span
		Reset, Recalled span
		Standing        int
		Idle            span
		Credit, Refused float64
		Leases          []struct {
			ID                string
			Cap, Rate, Demand float64
			Life              span
		}
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return lease.Bucket{}, malformed(err)
	}
	b := lease.Bucket{
		Stored: true, Limit: lease.Limit{Rate: rate.Limit(v.Rate), Burst: v.Burst}, Level: v.Level,
		Overridden: v.Override > 0, OverrideFor: v.Override.duration(), PausedFor: v.Pause.duration(),
		ResetIn: v.Reset.duration(), Standing: v.Standing != 0, RecalledFor: v.Recalled.duration(),
		Granted: v.Credit, Refused: v.Refused != 0, RefusedAgo: v.Idle.duration(),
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
