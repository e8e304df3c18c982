// Package leaserules applies limits that operators write in a file, and change
// without a deploy.
//
// [Parse] reads a file into [Rules], which say what limits a [Request] must pass.
// A [Repository] keeps the file in Redis, with its history. An [Enforcer] follows
// a repository or a file, keeps a limiter for each rule, and makes the checks that
// packages leasehttp and leasegrpc take.
package leaserules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenlease/tokenlease/lease"
)

// Rules is a rules file that has been read and found good. It never changes, and
// is safe for concurrent use.
type Rules struct {
	text  string
	list  []*Rule
	index index
}

// Text returns the file as it was written, in UTF-8 and with Unix line ends.
func (rs *Rules) Text() string { return rs.text }

// List returns the rules in the file's order.
func (rs *Rules) List() []*Rule { return slices.Clone(rs.list) }

// A Rule is one limit, and the requests that it applies to. Treat it as read-only.
type Rule struct {
	// Name is the name of the rule's limiter.
	Name string
	// Line is where the rule starts in its file, counted from 1.
	Line  int
	Limit lease.Limit

	position      int // in Rules.list
	match, unless []condition
	key           []attribute // sorted by name, so that reordering them changes no bucket
	cost          int         // 0: the request's own
	behaviour
}

// behaviour is the part of a rule that a limiter takes as options, and so cannot
// change while it runs.
type behaviour struct {
	standing, shadow bool
	outage           outage
	reset            reset
}

// outage is what a rule does while Redis is away. Its zero value refuses.
type outage struct {
	admit      bool
	localNodes int
}

func (o outage) policy() lease.OutagePolicy {
	switch {
	case o.admit:
		return lease.FailOpen
	case o.localNodes > 0:
		return lease.FailLocal(o.localNodes)
	}
	return lease.FailClosed
}

// String is empty for the default.
func (o outage) String() string {
	switch {
	case o.admit:
		return "admit"
	case o.localNodes > 0:
		return fmt.Sprint("local ", o.localNodes)
	}
	return ""
}

// reset is when a quota fills again. Its zero value is never.
type reset struct{ period, zone string }

var periods = map[string]lease.Period{"daily": lease.Daily, "monthly": lease.Monthly}

func (r reset) String() string { return strings.TrimSpace(r.period + " " + r.zone) }

// A Field is one setting of a rule.
type Field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Fields returns every setting but the name, each in one spelling however the file
// spells it. A setting that is left at its default has an empty value.
func (r *Rule) Fields() []Field {
	var key []string
	for _, a := range r.key {
		key = append(key, a.name)
	}
	var cost string
	if r.cost > 0 {
		cost = strconv.Itoa(r.cost)
	}
	return []Field{
		{"match", spellConditions(r.match)},
		{"unless", spellConditions(r.unless)},
		{"key", strings.Join(key, ", ")},
		{"limit", r.Limit.String()},
		{"reset", r.reset.String()},
		{"cost", cost},
		{"standing", spellFlag(r.standing)},
		{"on_outage", r.outage.String()},
		{"shadow", spellFlag(r.shadow)},
	}
}

func spellFlag(set bool) string {
	if set {
		return "true"
	}
	return ""
}

func spellConditions(conditions []condition) string {
	spelled := make([]string, len(conditions))
	for i, c := range conditions {
		spelled[i] = c.String()
	}
	return strings.Join(spelled, ", ")
}
