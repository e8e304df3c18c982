package headerkey_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/headerkey"
	"github.com/tokenlease/tokenlease/lease"
)

func TestWhichHeadersAreHashed(t *testing.T) {
	for _, name := range []string{
		"Authorization", "Proxy-Authorization", "cookie", "X-API-Key", "apikey", "X_API_KEY", "Ocp-Apim-Subscription-Key",
		"PRIVATE-TOKEN", "X-Amz-Security-Token", "X-Client-Secret", "X-Password", "X-Passwd", "X-Auth", "X-Session-ID",
		"X-Hub-Signature-256", "X-Amz-Credential", "X-JWT", "X-Amzn-Oidc-Data", "DPoP", "X-CSRF", "token-bin",
	} {
		key := headerkey.For(name)
		assert.Equal(t, lease.HashCredential("v"), key([]string{"v"}), name)
		assert.Empty(t, key([]string{""}), name)
		assert.Empty(t, key(nil), name)
	}
	for _, name := range []string{"X-Client-ID", "X-Tenant", "X-Real-IP", "User-Agent", "Origin", "Host", ":authority"} {
		assert.Equal(t, "v", headerkey.For(name)([]string{"v"}), name)
		assert.Empty(t, headerkey.For(name)(nil), name)
	}
}

func TestSeveralValues(t *testing.T) {
	values := []string{"lang=en", "id=7"}
	assert.Equal(t, lease.HashCredential("lang=en; id=7"), headerkey.For("Cookie")(values))
	assert.Equal(t, lease.HashCredential("lang=en"), headerkey.For("Authorization")(values))
	assert.Equal(t, "lang=en", headerkey.For("X-Client-ID")(values))
}

func TestHostHasOneSpelling(t *testing.T) {
	for want, spellings := range map[string][]string{
		"a.test":             {"a.test", "A.test:443", "a.test.", "a.test.:80", "a.test:", "a.test:0443"},
		"a.test:8443":        {"a.test:8443", "A.TEST.:08443"},
		"192.0.2.1":          {"192.0.2.1:80", "[::ffff:192.0.2.1]:443"},
		"[2001:db8::1]":      {"[2001:db8::1]", "[2001:DB8:0::0001]:443"},
		"[2001:db8::1]:8080": {"[2001:db8:0::1]:8080"},
		"xn--bcher-kva.test": {"BÜCHER.test.", "XN--bcher-kva.test"},
	} {
		for _, spelling := range spellings {
			assert.Equal(t, want, headerkey.Host(spelling), spelling)
		}
	}
}
