package main

import (
	"cmp"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/lease"
)

// A bucketID is a key of one limiter.
type bucketID struct{ limiter, key string }

func (id bucketID) compare(other bucketID) int {
	return cmp.Or(cmp.Compare(id.limiter, other.limiter), cmp.Compare(id.key, other.key))
}

// A report is a bucket as leasectl prints it. Its JSON is an interface for scripts.
type report struct {
	Limiter string `json:"limiter"`
	Key     string `json:"key"`
	// QuotedKey stands in where the key is not UTF-8, which JSON cannot carry.
	QuotedKey  string        `json:"quoted_key,omitempty"`
	Stored     bool          `json:"stored"`
	Limit      *limitReport  `json:"limit"`
	Level      *float64      `json:"level"` // nil without a finite limit
	Demand     float64       `json:"demand"`
	Overridden bool          `json:"overridden"`
	Override   seconds       `json:"override_seconds,omitempty"` // 0: until cleared
	Paused     seconds       `json:"paused_seconds"`
	Leases     []leaseReport `json:"leases"`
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

func newReport(id bucketID, b lease.Bucket) report {
	r := report{
		Limiter: id.limiter, Key: id.key, Stored: b.Stored,
		Overridden: b.Overridden, Paused: seconds(b.PausedFor.Seconds()), Leases: []leaseReport{},
	}
	if !utf8.ValidString(id.key) {
		r.QuotedKey = quote(id.key)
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
		r.Demand += l.Demand
		r.Leases = append(r.Leases, leaseReport{l.ID, l.Cap, l.Rate, l.Demand, seconds(l.ExpiresIn.Seconds())})
	}
	return r
}

func (r report) id() bucketID { return bucketID{r.Limiter, r.Key} }

// drained is the share of the burst that is not in Redis.
func (r report) drained() float64 {
	if r.Level == nil || r.Limit.Burst == 0 {
		return 0
	}
	return 1 - *r.Level/float64(r.Limit.Burst)
}

func (r report) limit() string {
	if r.Limit == nil {
		return "the limiter's own"
	}
	return r.Limit.Text
}

func (r report) level() string {
	if r.Level == nil {
		return "-"
	}
	return number(*r.Level)
}

// state names what an operator has done to the bucket.
func (r report) state() string {
	var states []string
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
	return cmp.Or(strings.Join(states, ", "), "normal")
}

func (r report) table(w io.Writer) {
	row(w, "limiter", quote(r.Limiter))
	row(w, "key", quote(r.Key))
	if !r.Stored {
		row(w, "state", "not in Redis: unused, or full again")
		return
	}
	row(w, "state", r.state())
	row(w, "limit", r.limit())
	row(w, "level", r.level())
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
