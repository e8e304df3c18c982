package localcache_test

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

// This file puts the results of a timeline into words. It leaves out what is zero, and
// the fields that only guide sizing.

// phrases are the parts of one line.
type phrases []string

// add appends a phrase if it applies, with its numbers rounded to hundredths.
func (p *phrases) add(applies bool, format string, args ...any) {
	if !applies {
		return
	}
	for i, arg := range args {
		if x, ok := arg.(float64); ok {
			args[i] = math.Round(x*100) / 100
		}
	}
	*p = append(*p, fmt.Sprintf(format, args...))
}

func (p phrases) String() string { return strings.Join(p, ", ") }

func describeRequest(r *protocol.Request) string {
	var p phrases
	report := r.Report
	p.add(report.FirstSeq != 0, "retry of #%d", report.FirstSeq)
	p.add(report.Admitted != 0, "admitted %v", report.Admitted)
	p.add(report.Given != 0, "gives back %v", report.Given)
	p.add(report.Stamp != 0 && report.Cap == 0, "keeps nothing")
	p.add(report.Cap > 0, "keeps %v under cap %v", report.Tokens, report.Cap)
	p.add(report.Rate > 0, "keeps rate %v/s", report.Rate)
	p.add(report.Owed != 0, "owes %v", report.Owed)
	p.add(report.Unused != 0, "unused %v", report.Unused)
	p.add(len(r.Take) > 0, "take %v", r.Take)
	var waiters []int
	for _, w := range r.Waiters {
		waiters = append(waiters, w.N)
	}
	p.add(len(waiters) > 0, "waiters %v", waiters)
	p.add(r.Wish.Cap > 0, "wants cap %v", r.Wish.Cap)
	p.add(r.Wish.Rate > 0, "wants rate %v/s", r.Wish.Rate)
	p.add(len(p) == 0, "nothing")
	return fmt.Sprintf("#%d %v", r.Seq, p)
}

func describeReply(r *protocol.Reply) string {
	if r.Repeat {
		return "repeat"
	}
	var p phrases
	p.add(r.Spent > 0, "spent %d", r.Spent)
	p.add(len(r.Turns) > 0, "turns in %v", r.Turns)
	p.add(r.Retry > 0, "ask again in %v", r.Retry)
	p.add(r.Lease.Cap > 0, "cap %v for %v", r.Lease.Cap, r.Lease.Life)
	p.add(r.Lease.Rate > 0, "rate %v/s", r.Lease.Rate)
	p.add(r.Lease.Granted > 0, "granted %v", r.Lease.Granted)
	p.add(true, "level %v", r.Level)
	p.add(r.Conditions.Override > 0, "override %v/s burst %d for %v", r.Limit.Rate, r.Limit.Burst, r.Conditions.Override)
	return p.String()
}

func describeAnswer(c *localcache.Call) string {
	where := "locally"
	if c.Remote {
		where = "after a sync"
	}
	switch {
	case c.Err != nil:
		return "failed: " + c.Err.Error()
	case c.Kind == localcache.Charge || c.Kind == localcache.Refund:
		return "booked " + where
	case c.Verdict.Admitted:
		return "admitted " + where
	case c.Verdict.RetryAfter == localcache.Never:
		return "refused " + where + ", for good"
	}
	return fmt.Sprintf("refused %s, retry in %v", where, c.Verdict.RetryAfter)
}

func describeBucket(b lease.Bucket) string {
	if !b.Stored {
		return "not stored, so full"
	}
	var p phrases
	p.add(true, "level %v", b.Level)
	p.add(b.Overridden, "overridden for %v", b.OverrideFor)
	slices.SortFunc(b.Leases, func(x, y lease.Lease) int { return strings.Compare(x.ID, y.ID) })
	for _, l := range b.Leases {
		var name rune // the last byte of a node's ID is its name
		_, _ = fmt.Sscanf(l.ID[len(l.ID)-2:], "%x", &name)
		p.add(l.Cap > 0 && l.Rate == 0, "%c has cap %v for %v", name, l.Cap, l.ExpiresIn)
		p.add(l.Rate > 0, "%c has cap %v and rate %v/s", name, l.Cap, l.Rate)
	}
	return p.String()
}

func describePool(tokens, poolCap, rate, claimed, owed float64) string {
	var p phrases
	p.add(poolCap > 0, "%v under cap %v", tokens, poolCap)
	p.add(rate > 0, "rate %v/s", rate)
	p.add(claimed > 0, "claimed %v", claimed)
	p.add(owed != 0, "owes %v", owed)
	return p.String()
}

// countRuns turns each run of equal lines into one line with a count.
func countRuns(lines []string) (out []string) {
	for len(lines) > 0 {
		n := 1
		for n < len(lines) && lines[n] == lines[0] {
			n++
		}
		if n == 1 {
			out = append(out, lines[0])
		} else {
			out = append(out, fmt.Sprintf("%s (%d times)", lines[0], n))
		}
		lines = lines[n:]
	}
	return out
}
