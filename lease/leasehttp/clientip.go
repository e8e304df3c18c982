package leasehttp

import (
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// subscriberBits is the smallest IPv6 network that providers hand out. Its
// holder can send from any address in it.
const subscriberBits = 64

// ClientIP returns the key that [ByIP] uses: the client's IPv4 address, such as
// "192.0.2.1", or its IPv6 network, such as "2001:db8::/64". It returns "" if
// the peer has no IP address, as on a Unix socket. An IPv4 client that comes
// through Teredo, 6to4 or NAT64 gets the key of its IPv4 address.
//
// The client is the peer, unless that is a trusted proxy. Then it is the
// rightmost address in X-Forwarded-For that is not a trusted proxy, because all
// that stands further left is the client's own word. No other header is read: a
// proxy passes on unchecked the ones that it does not write.
func ClientIP(r *http.Request, trustedProxies ...netip.Prefix) string {
	return AddrKey(ClientAddr(r.RemoteAddr, r.Header["X-Forwarded-For"], trustedProxies...))
}

// ClientAddr returns the whole address of the client that [ClientIP] finds, given the
// peer's address and the values of X-Forwarded-For. It returns the zero Addr if peer is
// not an IP address, with or without a port.
func ClientAddr(peer string, forwardedFor []string, trustedProxies ...netip.Prefix) netip.Addr {
	hop, ok := parseAddr(peer)
	if !ok {
		return netip.Addr{}
	}
	return behindProxies(hop, forwardedFor, trustedProxies)
}

// AddrKey returns the key that [ClientIP] gives to an address from [ClientAddr].
func AddrKey(client netip.Addr) string {
	if !client.IsValid() {
		return ""
	}
	// The IPv4 address is taken out only after the proxies are matched, or a
	// client could pass for a proxy by putting the proxy's address into its own.
	client = unwrapIPv4(client)
	if client.Is4() || localNAT64.Contains(client) {
		return client.String()
	}
	return netip.PrefixFrom(client, subscriberBits).Masked().String()
}

// behindProxies follows the forwarding chain back from hop for as long as a
// trusted proxy vouches for it. An unreadable entry ends the chain at the proxy
// that wrote it, so that it cannot open a bucket of its own.
func behindProxies(hop netip.Addr, forwardedFor []string, trusted []netip.Prefix) netip.Addr {
	for _, line := range slices.Backward(forwardedFor) {
		for line != "" {
			if !isProxy(hop, trusted) {
				return hop
			}
			comma := strings.LastIndexByte(line, ',')
			previous, ok := parseAddr(strings.TrimSpace(line[comma+1:]))
			if !ok {
				return hop
			}
			hop, line = previous, line[:max(comma, 0)]
		}
	}
	return hop
}

// isProxy also matches IPv4 proxies that are listed in the mapped form,
// "::ffff:10.0.0.0/104", which is how a dual-stack server logs them.
func isProxy(addr netip.Addr, trusted []netip.Prefix) bool {
	return slices.ContainsFunc(trusted, func(p netip.Prefix) bool {
		return p.Contains(addr) || p.Addr().Is4In6() && p.Contains(netip.AddrFrom16(addr.As16()))
	})
}

// parseAddr reads an address with or without a port, and gives each host one spelling.
//
// Some proxies append a port to an IPv6 address without brackets. Text that can
// be read either way, such as "2001:db8::1:443", counts as an address alone.
// That is rare, because a client's port has as a rule five digits, which is one
// too many for a group of an address.
func parseAddr(s string) (netip.Addr, bool) {
	if bracketed, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(bracketed, "]")
	} else if strings.Count(s, ":") == 1 {
		s, _, _ = strings.Cut(s, ":")
	}
	addr, err := netip.ParseAddr(s)
	if colon := strings.LastIndexByte(s, ':'); err != nil && colon >= 0 && isPort(s[colon+1:]) {
		addr, err = netip.ParseAddr(s[:colon])
	}
	return addr.Unmap().WithZone(""), err == nil
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}
