package leaserules

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/tokenlease/tokenlease/internal/headerkey"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// A Request is the attributes that rules match on and make keys of. The zero value has
// none. An attribute with an empty value is the same as one that is missing.
// Copies share their attributes, so call Set on only one of them.
type Request struct {
	// Cost is the tokens to take from each rule that has no cost of its own. 0 means 1.
	Cost int

	ip                 netip.Addr
	method, host, path string
	query              string // as it was sent
	header             http.Header
	others             []namedValue // a later one replaces an earlier one, and a header or parameter
}

type namedValue struct {
	name  string
	value [1]string // an array, so that it can pass for a header's values
}

// HTTPRequest returns the attributes of a request to this server. Its ip is the client
// that leasehttp.ClientIP finds.
func HTTPRequest(r *http.Request, trustedProxies ...netip.Prefix) Request {
	return Request{
		ip:     leasehttp.ClientAddr(r.RemoteAddr, r.Header["X-Forwarded-For"], trustedProxies...),
		method: strings.ToUpper(r.Method), host: hostName(r.Host), path: cleanDecodedPath(r.URL.Path),
		query: r.URL.RawQuery, header: r.Header,
	}
}

var errNotForwarded = errors.New("the gateway must send X-Forwarded-Method and X-Forwarded-Uri")

// ForwardedRequest returns the attributes of the request that a gateway asks about in r,
// from X-Forwarded-Method, -Host, -Uri and -For. It believes whoever sent r, so only
// gateways may reach a server that uses it.
//
// The ip is the last address in X-Forwarded-For, which is the one that the gateway saw.
// If that is a trusted proxy it is the one before, and so on.
func ForwardedRequest(r *http.Request, trustedProxies ...netip.Prefix) (Request, error) {
	// A gateway that adds a header, and does not replace it, puts its own after the client's.
	last := func(name string) string {
		if values := r.Header[name]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	method, target := last("X-Forwarded-Method"), last("X-Forwarded-Uri")
	if method == "" || target == "" {
		return Request{}, errNotForwarded
	}
	request := Request{method: strings.ToUpper(method), host: hostName(last("X-Forwarded-Host")), header: r.Header}
	request.path, request.query = splitTarget(target)

	chain := strings.Join(r.Header["X-Forwarded-For"], ",")
	comma := strings.LastIndexByte(chain, ',')
	request.ip = leasehttp.ClientAddr(strings.TrimSpace(chain[comma+1:]), []string{chain[:max(comma, 0)]}, trustedProxies...)
	if !request.ip.IsValid() {
		request.ip = leasehttp.ClientAddr(r.RemoteAddr, nil)
	}
	return request, nil
}

// Set gives the request an attribute, such as "tenant", "ip" or "header.x-api-key", in place
// of any that it had. A path is cleaned, and its query gives the query attributes. The only
// error is for an ip that is not an address.
func (r *Request) Set(name, value string) error {
	switch kind, name := classify(name); kind {
	case kindIP:
		if r.ip = leasehttp.ClientAddr(value, nil); !r.ip.IsValid() && value != "" {
			return errors.New("the attribute ip is not an IP address")
		}
	case kindMethod:
		r.method = strings.ToUpper(value)
	case kindHost:
		r.host = hostName(value)
	case kindPath:
		if r.path, r.query = "", ""; value != "" {
			r.path, r.query = splitTarget(value)
		}
	default:
		r.others = append(r.others, namedValue{name, [1]string{value}})
	}
	return nil
}

// hostName leaves out the port. Gateways route without it, so a client could otherwise
// slip past a host's rules by naming any port.
func hostName(hostPort string) string {
	host := headerkey.Host(hostPort)
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		return strings.TrimSuffix(host[:colon], ".")
	}
	return host
}

// value returns any attribute but ip, or "". Of a repeated header or parameter it returns the first.
func (r *Request) value(a *attribute) string {
	switch a.kind {
	case kindMethod:
		return r.method
	case kindHost:
		return r.host
	case kindPath:
		return r.path
	}
	if values := r.values(a); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (r *Request) values(a *attribute) []string {
	for i := len(r.others) - 1; i >= 0; i-- {
		if r.others[i].name == a.name {
			return r.others[i].value[:]
		}
	}
	if a.kind == kindHeader {
		return r.header[a.field]
	}
	if a.kind == kindQuery {
		if value := queryValue(r.query, a.field); value != "" {
			return []string{value}
		}
	}
	return nil
}

// keyPart returns an attribute as it stands in a key.
func (r *Request) keyPart(a *attribute) string {
	switch a.kind {
	case kindIP:
		return leasehttp.AddrKey(r.ip)
	case kindMethod, kindHost, kindPath:
		return r.value(a)
	}
	return a.key(r.values(a))
}
