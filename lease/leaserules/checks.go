package leaserules

import (
	"slices"

	"github.com/tokenlease/tokenlease/lease"
)

// Checks returns the limits that a request must pass, for lease.AllowAll. Use them at
// once: the limiter of a rule that has gone closes a few seconds later.
func (e *Enforcer) Checks(r *Request) ([]lease.Check, error) {
	set := e.inForce.Load()
	if set == nil {
		return nil, ErrNotReady
	}
	var buffer [fewRules]Match
	return e.checksOf(set, set.appendMatches(buffer[:0], r))
}

func (e *Enforcer) checksOf(set *ruleSet, matches []Match) ([]lease.Check, error) {
	checks := make([]lease.Check, len(matches))
	for i, m := range matches {
		limiter, err := e.limiterIn(set.slots[m.Rule.position])
		if err != nil {
			return nil, err
		}
		checks[i] = lease.Check{Limiter: limiter, Key: m.Key, N: m.Cost}
	}
	return checks, nil
}

// A Link says that a check applies to a part of a call. Both are indexes.
type Link struct{ Part, Check int }

// JointChecks is Checks for one call that is described in several parts, as Envoy's
// descriptors do. Each part is matched by itself, and links says which checks it has.
//
// A bucket that several parts name is charged once, with the highest of their costs. A part
// that lacks a rule's key is left out of that rule if another part has the key. It would
// otherwise put every client into the one bucket of those without a key.
func (e *Enforcer) JointChecks(parts []Request) (checks []lease.Check, links []Link, err error) {
	set := e.inForce.Load()
	if set == nil {
		return nil, nil, ErrNotReady
	}
	matches, partOf := make([]Match, 0, fewRules), make([]int, 0, fewRules)
	for part := range parts {
		for matches = set.appendMatches(matches, &parts[part]); len(partOf) < len(matches); {
			partOf = append(partOf, part)
		}
	}
	buckets, links := make([]Match, 0, fewRules), make([]Link, 0, len(matches))
	for i, m := range matches {
		if m.Incomplete && slices.ContainsFunc(matches, func(other Match) bool { return other.Rule == m.Rule && !other.Incomplete }) {
			continue
		}
		at := slices.IndexFunc(buckets, func(other Match) bool { return other.Rule == m.Rule && other.Key == m.Key })
		if at < 0 {
			at, buckets = len(buckets), append(buckets, m)
		}
		buckets[at].Cost = max(buckets[at].Cost, m.Cost)
		links = append(links, Link{partOf[i], at})
	}
	checks, err = e.checksOf(set, buckets)
	return checks, links, err
}
