package main

import (
	"cmp"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease"
)

// A report is a bucket as leasectl prints it. Its JSON is an interface for scripts.
type report struct {
	Limiter string `json:"limiter"`
	Key     string `json:"key"`
	// QuotedKey stands in where the key is not UTF-8, which JSON cannot carry.
	QuotedKey  string        `json:"quoted_key,omitempty"`
	Stored     bool          `json:"stored"`
	Limit      *limitReport  `json:"limit"`
	Level      *float64      `json:"level"` // nil without a finite limit
	Granted    float64       `json:"granted,omitempty"`
	Reset      seconds       `json:"reset_seconds,omitempty"`
	Pressure   string        `json:"pressure,omitempty"`
	Demand     float64       `json:"demand"`
	Overridden bool          `json:"overridden"`
	Override   seconds       `json:"override_seconds,omitempty"` // 0: until cleared
	Paused     seconds       `json:"paused_seconds"`
	Leases     []leaseReport `json:"leases"`
	Recalled   seconds       `json:"recalled_seconds,omitempty"`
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
	ExpiresIn seconds `json:"expires_in_seconds"`
}

type seconds float64

// endless is what a store reports for any time over a century. It must not reach
// String, because as a float it rounds to more than a Duration can hold.
var endless = seconds(lease.Never.Seconds())

func (s seconds) String() string {
	d := time.Duration(float64(s) * float64(time.Second))
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

func newReport(e admin.Entry) report {
	id, b := e.ID, e.Bucket
	r := report{
		Limiter: id.Limiter, Key: id.Key, Stored: b.Stored,
		Overridden: b.Overridden, Paused: seconds(b.PausedFor.Seconds()), Leases: []leaseReport{},
		Granted: b.Granted, Reset: seconds(b.ResetIn.Seconds()), Pressure: e.Pressure().String(), Demand: e.Demand(),
		Recalled: seconds(b.RecalledFor.Seconds()),
	}
	if !utf8.ValidString(id.Key) {
		r.QuotedKey = quote(id.Key)
	}
	// Redis learns a limit from the nodes. Until one has called, it holds the zero Limit.
	if b.Overridden || b.Limit != (lease.Limit{}) {
		r.Limit = &limitReport{Text: b.Limit.String(), Burst: b.Limit.Burst}
		if b.Limit.Rate < rate.Inf {
			r.Limit.Rate, r.Level = new(float64(b.Limit.Rate)), &b.Level
		}
	}
	if b.OverrideFor != lease.Never {
		r.Override = seconds(b.OverrideFor.Seconds())
	}
	for _, l := range b.Leases {
		r.Leases = append(r.Leases, leaseReport{l.ID, l.Cap, l.Rate, l.Demand, seconds(l.ExpiresIn.Seconds())})
	}
	for _, s := range b.Shares {
		r.Shares = append(r.Shares, shareReport(s))
	}
	return r
}

func (r report) limit() string {
	if r.Limit == nil {
		return "the limiter's own"
	}
	if r.Limit.Burst > 0 && r.Limit.Rate != nil && *r.Limit.Rate == 0 {
		return "a quota of " + r.Limit.Text
	}
	return r.Limit.Text
}

func (r report) level() string {
	if r.Level == nil {
		return "-"
	}
	return number(*r.Level)
}

// state names the pressure on the bucket, and what an operator has done to it.
func (r report) state() string {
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
		states = append(states, number(r.Granted)+" granted")
	}
	if r.Recalled > 0 {
		states = append(states, "recalled for "+r.Recalled.String())
	}
	return cmp.Or(strings.Join(states, ", "), "normal")
}

func (r report) table(w io.Writer) {
	row(w, "limiter", quote(r.Limiter))
	row(w, "key", quote(r.Key))
	if r.Stored {
		r.bucketTable(w)
	} else {
		row(w, "state", "not in Redis: unused, or full again")
	}
	if len(r.Shares) == 0 {
		return
	}
	row(w)
	row(w, "SHARE", "OF STANDING LEASE", "NODE")
	for _, s := range r.Shares {
		state := "gone"
		if s.Live {
			state = "live"
		}
		row(w, quote(s.ID), number(100*s.Fraction)+"%", state)
	}
}

func (r report) bucketTable(w io.Writer) {
	row(w, "state", r.state())
	row(w, "limit", r.limit())
	row(w, "level", r.level())
	if r.Reset > 0 {
		row(w, "resets in", r.Reset.String())
	}
	if len(r.Leases) == 0 {
		row(w, "leases", "none")
		return
	}
	row(w)
	row(w, "LEASE", "CAP", "RATE/S", "DEMAND/S", "EXPIRES IN")
	for _, l := range r.Leases {
		row(w, quote(l.ID), number(l.Cap), number(l.Rate), number(l.Demand), l.ExpiresIn.String())
	}
}
