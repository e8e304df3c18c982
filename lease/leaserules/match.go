package leaserules

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/tokenlease/tokenlease/lease"
)

// A Match is a rule that applies to a request, and what the request takes from it.
type Match struct {
	Rule *Rule
	// Key names the request's bucket in the rule's limiter.
	Key string
	// Cost is the rule's if it has one, and otherwise the request's.
	Cost int
	// Incomplete says that the request lacks an attribute of the rule's key. It shares
	// its bucket with the others that do.
	Incomplete bool
}

// fewRules fit on the stack.
const fewRules = 8

// Match returns the rules that apply to a request, in the file's order. It takes no
// token, so it can try a draft.
func (rs *Rules) Match(r *Request) []Match { return rs.appendMatches(nil, r) }

func (rs *Rules) appendMatches(matches []Match, r *Request) []Match {
	var buffer [8 * fewRules]int
	for _, position := range rs.index.candidates(buffer[:], r) {
		if rule := rs.list[position]; rule.appliesTo(r) {
			m := Match{Rule: rule, Cost: rule.cost}
			if m.Cost == 0 {
				m.Cost = max(r.Cost, 1)
			}
			m.Key, m.Incomplete = rule.keyOf(r)
			matches = append(matches, m)
		}
	}
	return matches
}

func (rule *Rule) appliesTo(r *Request) bool {
	return allHold(rule.match, r) && (len(rule.unless) == 0 || !allHold(rule.unless, r))
}

var keyPartEscaper = strings.NewReplacer("%", "%25", "|", "%7C")

// keyOf gives a key of one attribute the spelling that leasehttp's ByIP and ByHeader
// do, so that a service that uses those shares the rule's buckets.
func (rule *Rule) keyOf(r *Request) (key string, incomplete bool) {
	if len(rule.key) == 1 {
		key = r.keyPart(&rule.key[0])
		return shorten(key), key == ""
	}
	joined := make([]byte, 0, 256)
	for i := range rule.key {
		if i > 0 {
			joined = append(joined, '|')
		}
		part := r.keyPart(&rule.key[i])
		joined, incomplete = append(joined, keyPartEscaper.Replace(part)...), incomplete || part == ""
	}
	return shorten(string(joined)), incomplete
}

const digestPrefix = "sha256:"

// shorten replaces a key that is too long for a limiter with its digest. It does the same
// to a key that looks like a digest, which could otherwise name a long key's bucket.
func shorten(key string) string {
	if len(key) <= lease.MaxKeyLength && !strings.HasPrefix(key, digestPrefix) {
		return key
	}
	digest := sha256.Sum256([]byte(key))
	return digestPrefix + hex.EncodeToString(digest[:])
}
