// Package display spells buckets, names and keys in the one way that the commands and the console share.
package display

import (
	"cmp"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease"
)

// A Bucket is a bucket as leasectl prints it. Its JSON is an interface for scripts.
type Bucket struct {
	Limiter string `json:"limiter"`
	Key     string `json:"key"`
	// QuotedKey stands in where the key is not UTF-8, which JSON cannot carry.
	QuotedKey  string        `json:"quoted_key,omitempty"`
	Stored     bool          `json:"stored"`
	Limit      *limitReport  `json:"limit"`
	Level      *float64      `json:"level"` // nil without a finite limit
	Granted    float64       `json:"granted,omitempty"`
	Reset      Seconds       `json:"reset_seconds,omitempty"`
	Pressure   string        `json:"pressure,omitempty"`
	Demand     float64       `json:"demand"`
	Overridden bool          `json:"overridden"`
	Override   Seconds       `json:"override_seconds,omitempty"` // 0: until cleared
	Paused     Seconds       `json:"paused_seconds"`
	Leases     []leaseReport `json:"leases"`
	Recalled   Seconds       `json:"recalled_seconds,omitempty"`
	Shares     []shareReport `json:"shares,omitempty"`
}

type shareReport struct {
	ID       string  `json:"id"`
	Fraction float64 `json:"fraction"`
	Live     bool    `json:"live"`
}

type limitReport struct {
	Text  string   `json:"text"`
	Rate  *float64 `json:"rate"` // nil: unlimited
	Burst int      `json:"burst"`
}

type leaseReport struct {
	ID        string  `json:"id"`
	Cap       float64 `json:"cap"`
	Rate      float64 `json:"rate"`
	Demand    float64 `json:"demand"`
	ExpiresIn Seconds `json:"expires_in_seconds"`
}

// Seconds is a duration that is a number in JSON.
type Seconds float64

// endless is what a store reports for any time over a century. It must not reach
// String, because as a float it rounds to more than a Duration can hold.
var endless = Seconds(lease.Never.Seconds())

func (s Seconds) String() string {
	d := time.Duration(float64(s) * float64(time.Second))
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

// NewBucket spells out an entry.
func NewBucket(e admin.Entry) Bucket {
	id, b := e.ID, e.Bucket
	r := Bucket{
		Limiter: id.Limiter, Key: id.Key, Stored: b.Stored,
		Overridden: b.Overridden, Paused: Seconds(b.PausedFor.Seconds()), Leases: []leaseReport{},
		Granted: b.Granted, Reset: Seconds(b.ResetIn.Seconds()), Pressure: e.Pressure().String(), Demand: e.Demand(),
		Recalled: Seconds(b.RecalledFor.Seconds()),
	}
	if !utf8.ValidString(id.Key) {
		r.QuotedKey = Quote(id.Key)
	}
	// Redis learns a limit from the nodes. Until one has called, it holds the zero Limit.
	if b.Overridden || b.Limit != (lease.Limit{}) {
		r.Limit = &limitReport{Text: b.Limit.String(), Burst: b.Limit.Burst}
		if b.Limit.Rate < rate.Inf {
			r.Limit.Rate, r.Level = new(float64(b.Limit.Rate)), &b.Level
		}
	}
	if b.OverrideFor != lease.Never {
		r.Override = Seconds(b.OverrideFor.Seconds())
	}
	for _, l := range b.Leases {
		r.Leases = append(r.Leases, leaseReport{l.ID, l.Cap, l.Rate, l.Demand, Seconds(l.ExpiresIn.Seconds())})
	}
	for _, s := range b.Shares {
		r.Shares = append(r.Shares, shareReport(s))
	}
	return r
}

// LimitText is the limit in force, in words.
func (r Bucket) LimitText() string {
	if r.Limit == nil {
		return "the limiter's own"
	}
	return LimitInWords(r.Limit.Text)
}

// LimitInWords says what a quota is, since a Limit's String gives only its number.
func LimitInWords(text string) string {
	if limit, err := lease.ParseLimit(text); err == nil && limit.Burst > 0 && limit.Rate == 0 {
		return "a quota of " + text
	}
	return text
}

// LevelText is the level, or a dash if there is none.
func (r Bucket) LevelText() string {
	if r.Level == nil {
		return "-"
	}
	return Number(*r.Level)
}

// State names the pressure on the bucket, and what an operator has done to it.
func (r Bucket) State() string {
	var states []string
	if r.Pressure != "" {
		states = append(states, r.Pressure)
	}
	if r.Overridden && r.Override > 0 {
		states = append(states, "overridden for "+r.Override.String())
	} else if r.Overridden {
		states = append(states, "overridden until cleared")
	}
	if r.Paused == endless {
		states = append(states, "paused until cleared")
	} else if r.Paused > 0 {
		states = append(states, "paused for "+r.Paused.String())
	}
	if r.Granted > 0 {
		states = append(states, Number(r.Granted)+" granted")
	}
	if r.Recalled > 0 {
		states = append(states, "recalled for "+r.Recalled.String())
	}
	return cmp.Or(strings.Join(states, ", "), "normal")
}
