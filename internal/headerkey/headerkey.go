// Package headerkey turns a request header into the key of a bucket. The HTTP
// and gRPC adapters share it, so that a client has one key under both protocols.
package headerkey

import (
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/lease"
)

// credentialWords mark a header that carries a secret. They count anywhere in
// its name, as in "X-ApiKey", because hashing a harmless value costs little and
// storing a secret costs much.
var credentialWords = []string{
	"assertion", "auth", "bearer", "cookie", "credential", "csrf", "dpop", "hmac", "jwt", "key", "oidc", "otp",
	"passcode", "passphrase", "passw", "pwd", "saml", "secret", "sessid", "session", "signature", "token", "xsrf",
}

// For returns the function that makes a key of the named header's values. That
// function returns "" if the header is missing or empty.
func For(name string) func(values []string) string {
	name = strings.ToLower(name)
	switch {
	case IsHost(name):
		return func(values []string) string { return Host(first(values)) }
	case name == "cookie":
		// HTTP/2 may send each cookie as a value of its own, and the first can be
		// one that all clients have, such as a language.
		return func(values []string) string { return hash(strings.Join(values, "; ")) }
	case slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(name, word) }):
		return func(values []string) string { return hash(first(values)) }
	}
	return first
}

// first picks the value that Header.Get does, which is the one that a server authenticates.
func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

func hash(credential string) string {
	if credential == "" {
		return ""
	}
	return lease.HashCredential(credential)
}
