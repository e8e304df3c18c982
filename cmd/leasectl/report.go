package main

import (
	"io"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
)

// inspectTable writes all that is known of one bucket.
func inspectTable(w io.Writer, r display.Bucket) {
	row(w, "limiter", display.Quote(r.Limiter))
	row(w, "key", display.Quote(r.Key))
	if r.Stored {
		storedTable(w, r)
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
		row(w, display.Quote(s.ID), display.Number(100*s.Fraction)+"%", state)
	}
}

func storedTable(w io.Writer, r display.Bucket) {
	row(w, "state", r.State())
	row(w, "limit", r.LimitText())
	row(w, "level", r.LevelText())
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
		row(w, display.Quote(l.ID), display.Number(l.Cap), display.Number(l.Rate), display.Number(l.Demand), l.ExpiresIn.String())
	}
}
