package lease_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/lease"
)

// Buckets are stored under these keys, so the function must never change.
func TestHashCredentialIsAPrefixAndSHA256(t *testing.T) {
	assert.Equal(t, "cred:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", lease.HashCredential("abc"))
	assert.Equal(t, "cred:cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
		lease.HashCredential(strings.Repeat("a", 1_000_000)))
}

// Otherwise a client could spend another's tokens by sending the hash that an operator sees.
func TestAHashIsNotACredential(t *testing.T) {
	hashed := lease.HashCredential("abc")
	assert.NotEqual(t, hashed, lease.HashCredential(hashed))
}

func TestIsHashedCredential(t *testing.T) {
	hashed := lease.HashCredential("abc")
	assert.True(t, lease.IsHashedCredential(hashed))
	for _, key := range []string{
		"", "cred:", "cred:abc", hashed + "0", hashed[:40] + "g" + hashed[41:], "00000" + hashed[5:],
	} {
		assert.False(t, lease.IsHashedCredential(key), key)
	}
}

func TestHashCredentialAllocatesOnlyItsResult(t *testing.T) {
	long, key := strings.Repeat("a", 2000), ""
	assert.Equal(t, 1.0, testing.AllocsPerRun(100, func() { key = lease.HashCredential(long) }))
	assert.True(t, lease.IsHashedCredential(key))
}
