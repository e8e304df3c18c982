package lease

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// credentialPrefix starts every hashed credential. It is part of the names that
// Redis stores, so changing it would give every client a fresh bucket.
const credentialPrefix = "cred:"

const hashedCredentialLength = len(credentialPrefix) + 2*sha256.Size

// HashCredential returns the key that stands for a secret of any length: "cred:"
// and the SHA-256 of value in lower-case hex. Unlike the secret, the key is safe
// to store in Redis and to print.
//
// The HTTP and gRPC adapters apply it to the whole value of a header that
// carries a credential, such as "Bearer abc". Use it to name the same bucket in
// a [WithLimitFunc] table or in [Limiter.Override].
//
// The hash has no salt, so that all nodes and tools agree on it without sharing
// a secret. Whoever can read it can therefore test guesses of a weak password.
func HashCredential(value string) string {
	// Converting a long value to bytes in one piece would allocate on every request.
	hash := sha256.New()
	var piece [4 * sha256.BlockSize]byte
	for value != "" {
		n := copy(piece[:], value)
		hash.Write(piece[:n])
		value = value[n:]
	}
	var key [hashedCredentialLength]byte
	hex.Encode(key[copy(key[:], credentialPrefix):], hash.Sum(piece[:0]))
	return string(key[:])
}

// IsHashedCredential reports whether key has the form that [HashCredential] returns.
func IsHashedCredential(key string) bool {
	digits, ok := strings.CutPrefix(key, credentialPrefix)
	return ok && len(key) == hashedCredentialLength && strings.Trim(digits, "0123456789abcdef") == ""
}
