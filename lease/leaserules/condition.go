package leaserules

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/tokenlease/tokenlease/internal/headerkey"
)

// A condition holds for a request whose attribute has any of its values. It never
// holds for one that lacks the attribute.
type condition struct {
	attribute
	spellings []string
	patterns  []pattern
	networks  []netip.Prefix // in place of patterns, for ip
}

// add takes one more value, and brings it into the form that requests have.
func (c *condition) add(value string) error {
	switch c.kind {
	case kindIP:
		return c.addNetwork(value)
	case kindMethod:
		if !httpguts.ValidHeaderFieldName(value) { // both are HTTP tokens
			return fmt.Errorf("%q is not a method; write several as [GET, POST]", value)
		}
		value = strings.ToUpper(value)
	case kindHost:
		host := hostName(value)
		if strings.ContainsAny(value, " ,/") || host == "" || host != headerkey.Host(value) {
			return fmt.Errorf("%q is not a host's name alone, such as api.example.com, with no scheme or port", value)
		}
		value = host
	case kindPath:
		return c.addPath(value)
	}
	c.spellings, c.patterns = append(c.spellings, value), append(c.patterns, newPattern(value))
	return nil
}

func (c *condition) addPath(value string) error {
	switch {
	case strings.ContainsAny(value, "?#"):
		return fmt.Errorf("%q is more than a path; match a parameter with query.NAME", value)
	case strings.Contains(value, ", "):
		return fmt.Errorf("%q is not one path; write several as [/a, /b]", value)
	case strings.ContainsAny(value, "{}"):
		return fmt.Errorf("%q has braces; write * for a part that varies", value)
	case value[0] == '*':
		value = cleanPath(value)[1:]
	case value[0] == '/':
		value = cleanPath(value)
	default:
		return fmt.Errorf("%q must start with / or *", value)
	}
	c.spellings, c.patterns = append(c.spellings, value), append(c.patterns, newPattern(value))
	// Cleaning turns a request for /v1/ into /v1, which /v1/* must still cover.
	if directory, ok := strings.CutSuffix(value, "/*"); ok && directory != "" {
		c.patterns = append(c.patterns, newPattern(directory))
	}
	return nil
}

func (c *condition) addNetwork(value string) error {
	if value == "*" {
		_ = c.addNetwork("0.0.0.0/0")
		value = "::/0"
	}
	network, err := ParseNetwork(value)
	c.spellings, c.networks = append(c.spellings, network.String()), append(c.networks, network)
	return err
}

// ParseNetwork reads a prefix such as 10.0.0.0/8, or a single address.
func ParseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return network, fmt.Errorf("%q is not an address, or a prefix such as 10.0.0.0/8", text)
	}
	const mappedBits = 96 // of ::ffff:0:0/96, in which IPv6 spells IPv4 addresses
	if network = network.Masked(); network.Addr().Is4In6() {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network, nil
}

func (c *condition) holds(r *Request) bool {
	if c.kind == kindIP {
		return slices.ContainsFunc(c.networks, func(network netip.Prefix) bool { return network.Contains(r.ip) })
	}
	value := r.value(&c.attribute)
	return value != "" && slices.ContainsFunc(c.patterns, func(p pattern) bool { return p.matches(value) })
}

func allHold(conditions []condition, r *Request) bool {
	for i := range conditions {
		if !conditions[i].holds(r) {
			return false
		}
	}
	return true
}

func (c *condition) String() string {
	values := slices.Compact(slices.Sorted(slices.Values(c.spellings)))
	for i, value := range values {
		if quoted := strconv.Quote(value); strings.ContainsAny(value, " ,[]") || len(quoted) != len(value)+2 {
			values[i] = quoted
		}
	}
	if len(values) == 1 {
		return c.name + ": " + values[0]
	}
	return c.name + ": [" + strings.Join(values, ", ") + "]"
}

// A pattern is the pieces of a value between its wildcards. One without a wildcard
// has a single piece.
type pattern []string

func newPattern(value string) pattern { return strings.Split(value, "*") }

// matches never backtracks: the earliest place for a piece leaves the most for the rest.
func (p pattern) matches(value string) bool {
	last := len(p) - 1
	if last == 0 {
		return value == p[0]
	}
	value, ok := strings.CutPrefix(value, p[0])
	for i := 1; ok && i < last; i++ {
		_, value, ok = strings.Cut(value, p[i])
	}
	return ok && strings.HasSuffix(value, p[last])
}
