package trace

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Fields names where a log keeps each part of a request. An empty name is looked
// for among the usual ones. Letter case and punctuation do not count.
type Fields struct {
	Time string `json:"time"`
	Key  string `json:"key"`
	Cost string `json:"cost"`
}

// None as the key field puts all requests under one limit, and as the cost field
// gives each a cost of 1.
const None = "none"

// The usual names, best first. One that begins with *. is that of a field nested in any other.
var (
	// The first two are Traefik's and Cloudflare's, which also log a later or a rounder time.
	timeNames = strings.Fields(`StartUTC EdgeStartTimestamp timestamp time ts datetime time_iso8601 time_local msec
		start_time started_at reqTimeSec event_time created_at epoch date t`)
	keyNames = slices.Concat(strings.Fields(`key api_key client_id tenant_id tenant user_id user username account_id account
		customer_id customer`), addressNames)
	addressNames = strings.Fields(`client client_ip remote_addr remote_ip ip ip_address source_ip c-ip cliIP ClientHost ClientAddr
		*.client_ip *.remote_ip *.remote_addr x_forwarded_for http_x_forwarded_for downstream_remote_address`)
	// A host is more often the server than the client, so it is the key only if nothing else is.
	lastKeyNames = []string{"host"}
	costNames    = strings.Fields(`cost tokens total_tokens weight`)
)

func isAddressName(name string) bool {
	_, usual := find([]string{name}, "", addressNames)
	return usual || strings.Contains(fold(name), "forwarded")
}

// unitSuffix matches the unit in names such as time_ms and "cost (tokens)".
var unitSuffix = regexp.MustCompile(`(?i)(?:[_ ](s|ms|us|ns)|[(\[](\pL+)[)\]])$`)

// fold makes "Client ID", clientId and client_id the same.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// find returns the one of names that was asked for, or else the most usual one.
func find(names []string, asked string, usual []string) (string, bool) {
	if asked == None || asked != "" && slices.Contains(names, asked) {
		return asked, true
	}
	if asked != "" {
		usual = []string{asked}
	}
	for _, wanted := range usual {
		wanted, nested := strings.CutPrefix(wanted, "*.")
		wanted = fold(wanted)
		for _, name := range names {
			part := name
			if nested {
				part = name[strings.LastIndexByte(name, '.')+1:]
			}
			if wanted != "" && (fold(part) == wanted || fold(withoutUnit(part)) == wanted) {
				return name, true
			}
		}
	}
	return "", false
}

func withoutUnit(name string) string {
	if !strings.ContainsAny(name, "_ ([") {
		return name // spares the search for a header most of its work
	}
	return unitSuffix.ReplaceAllString(name, "")
}

// usualKey returns the most usual key that the sample's requests do have. Proxies log a
// user for every request, and leave it empty for most.
func usualKey(names []string, sample []row) (string, bool) {
	var candidates []string
	filled, most := map[string]int{}, 0
	for _, usual := range keyNames {
		name, ok := find(names, "", []string{usual})
		if !ok || slices.Contains(candidates, name) {
			continue
		}
		for _, r := range sample {
			if value := r.get(name); value != "" && value != "-" {
				filled[name]++
			}
		}
		candidates, most = append(candidates, name), max(most, filled[name])
	}
	for _, name := range candidates {
		if 10*filled[name] >= 9*most {
			return name, true
		}
	}
	return find(names, "", lastKeyNames)
}

// resolve returns the fields to read, as names spells them. With an error, it
// returns those that it found.
func (want Fields) resolve(names []string, sample []row) (Fields, error) {
	var got Fields
	var hasTime, hasKey, hasCost bool
	got.Time, hasTime = find(names, want.Time, timeNames)
	if want.Key == "" {
		got.Key, hasKey = usualKey(names, sample)
	} else {
		got.Key, hasKey = find(names, want.Key, nil)
	}
	got.Cost, hasCost = find(names, want.Cost, costNames)

	missing := func(role, asked, advice string) error {
		if asked != "" {
			role += fmt.Sprintf(" %q", asked)
		}
		return fmt.Errorf("no %s among the fields %q: %s", role, excerpt(strings.Join(names, ", ")), advice)
	}
	switch {
	case !hasTime || got.Time == None:
		return got, missing("time", want.Time, "name one with --time-field")
	case !hasKey:
		return got, missing("key", want.Key, "name one with --key-field, or put all requests under one limit with --key-field none")
	case !hasCost && want.Cost != "":
		return got, missing("cost", want.Cost, "name one with --cost-field")
	case !hasCost:
		got.Cost = None
	}
	return got, nil
}
