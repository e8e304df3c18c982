package e2e_test

import (
	"crypto/tls"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	server, trust := redistest.TLS(t)
	over := func(config *tls.Config) harness.Site {
		return harness.Site{Connect: func() redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: server.Addr(), TLSConfig: config})
		}}
	}
	f, _ := harness.Loaded(t, over(trust), harness.Key)
	f.NeverOver()

	c := harness.NewFleet(t, over(&tls.Config{}), f.Limit, harness.NoTimeout).Join().Call(harness.Key, 1)
	assert.ErrorIs(t, c.Err, lease.ErrUnavailable)
	assert.ErrorContains(t, c.Err, "certificate")
}
