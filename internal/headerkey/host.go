package headerkey

import (
	"net/netip"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// IsHost reports whether name is the header that says which host a request is
// for, under its HTTP/1 or its HTTP/2 name.
func IsHost(name string) bool {
	return strings.EqualFold(name, "host") || strings.EqualFold(name, ":authority")
}

// Host gives one spelling to a host with an optional port: in lower-case ASCII,
// without a final dot, and with an IP address in its shortest form.
//
// Ports 80 and 443 are left out whatever the scheme, because a host's HTTP and
// HTTPS are as a rule one service. Any other port may be another service, and stays.
func Host(hostPort string) string {
	u := url.URL{Host: hostPort}
	host := hostName(u.Hostname())
	switch port := strings.TrimLeft(u.Port(), "0"); port {
	case "", "80", "443":
		return host
	default:
		return host + ":" + port
	}
}

func hostName(name string) string {
	if strings.Contains(name, ":") {
		if addr, err := netip.ParseAddr(name); err == nil {
			if addr = addr.Unmap(); addr.Is4() {
				return addr.String()
			}
			return "[" + addr.String() + "]"
		}
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		// This is the conversion that net/http makes before it dials.
		if ascii, err := idna.Lookup.ToASCII(name); err == nil {
			name = ascii
		}
	}
	return strings.TrimSuffix(strings.ToLower(name), ".")
}
