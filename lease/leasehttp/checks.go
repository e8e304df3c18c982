package leasehttp

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/internal/headerkey"
	"github.com/tokenlease/tokenlease/lease"
)

// Checks names the limits that a request must pass. A request with none is
// exempt, and an error rejects it, as a rule with status 400.
type Checks func(*http.Request) ([]lease.Check, error)

// A clientError is a mistake in the request, in words that are safe to send back.
type clientError string

func (e clientError) Error() string { return string(e) }

// errSetup marks a check that cannot work where the server has placed it.
var errSetup = errors.New("leasehttp: misplaced check")

// ByKey gives each key its own bucket, for example the user that earlier
// middleware has authenticated. An empty key is rejected with 400. The key is
// stored as it is, so pass a secret through [lease.HashCredential].
func ByKey(lim *lease.Limiter, key func(*http.Request) string) Checks {
	return keyed(lim, key, clientError("the request has no rate limit key"))
}

// ByHeader gives each value of a header its own bucket. A request without the
// header is rejected with 400. Clients choose their headers, so check the value
// first or add a limit by address.
//
// If the name suggests a credential, as Authorization, Cookie and names with
// "key", "token" or "secret" do, the key is [lease.HashCredential] of the value.
// The key of Host is in lower case, without a final dot or port 80 or 443.
func ByHeader(lim *lease.Limiter, name string) Checks {
	return keyed(lim, headerReader(name), clientError("the "+name+" header is missing"))
}

// headerReader returns the function that finds a request's key in a header. A
// server moves three headers out of Request.Header, into fields of their own.
func headerReader(name string) func(*http.Request) string {
	name = http.CanonicalHeaderKey(name)
	switch {
	case headerkey.IsHost(name):
		return func(r *http.Request) string { return headerkey.Host(r.Host) }
	case name == "Transfer-Encoding":
		return func(r *http.Request) string { return strings.Join(r.TransferEncoding, ", ") }
	case name == "Trailer":
		return func(r *http.Request) string { return strings.Join(slices.Sorted(maps.Keys(r.Trailer)), ", ") }
	}
	key := headerkey.For(name)
	return func(r *http.Request) string { return key(r.Header[name]) }
}

// ByIP gives each [ClientIP] its own bucket.
func ByIP(lim *lease.Limiter, trustedProxies ...netip.Prefix) Checks {
	return keyed(lim, func(r *http.Request) string { return ClientIP(r, trustedProxies...) },
		fmt.Errorf("%w: ByIP found no IP address in RemoteAddr", errSetup))
}

// ByRoute gives each route pattern, such as "GET /users/{id}", one bucket that
// all clients share.
//
// Around a whole ServeMux, pass that mux; requests that match no pattern share
// the empty key. Behind a router that has set Request.Pattern, pass nil.
func ByRoute(lim *lease.Limiter, mux *http.ServeMux) Checks {
	if mux == nil {
		return keyed(lim, func(r *http.Request) string { return r.Pattern },
			fmt.Errorf("%w: ByRoute runs before routing; give it the mux or move it behind the router", errSetup))
	}
	return func(r *http.Request) ([]lease.Check, error) {
		_, pattern := mux.Handler(r)
		return []lease.Check{{Limiter: lim, Key: pattern}}, nil
	}
}

func keyed(lim *lease.Limiter, key func(*http.Request) string, missing error) Checks {
	return func(r *http.Request) ([]lease.Check, error) {
		k := key(r)
		if k == "" {
			return nil, missing
		}
		return []lease.Check{{Limiter: lim, Key: k}}, nil
	}
}

// All joins checks into one decision: a request passes all or is charged to none.
func All(parts ...Checks) Checks {
	return func(r *http.Request) ([]lease.Check, error) {
		all := make([]lease.Check, 0, len(parts))
		for _, part := range parts {
			checks, err := part(r)
			if err != nil {
				return nil, err
			}
			all = append(all, checks...)
		}
		return all, nil
	}
}

// Cost makes a request take cost(r) tokens from each of checks. A cost of 0
// exempts it from them. A negative cost, such as an unknown ContentLength, is
// rejected with 400.
func Cost(checks Checks, cost func(*http.Request) int) Checks {
	return func(r *http.Request) ([]lease.Check, error) {
		n := cost(r)
		if n < 0 {
			return nil, clientError("the cost of the request is unknown")
		}
		if n == 0 {
			return nil, nil
		}
		priced, err := checks(r)
		if err != nil {
			return nil, err
		}
		priced = slices.Clone(priced) // checks may return one slice to every request
		for i := range priced {
			priced[i].N = n
		}
		return priced, nil
	}
}
