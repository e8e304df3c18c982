package main

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestInspectShowsSharesAndRecalls(t *testing.T) {
	server := redistest.Mini(t)
	sh, lim := at(server), node(t, server.Client(t), "api", lease.PerMinute(100), lease.WithStandingLease(), lease.WithLeaseTTL(8*time.Second))
	visitors := 0
	require.Eventually(t, func() bool {
		visitors++
		_, err := lim.Allow(t.Context(), strconv.Itoa(visitors))
		return err == nil && lim.Stats().Standing.Share > 0
	}, time.Minute, 10*time.Millisecond)
	assert.Regexp(t, `not in Redis.*\n\nSHARE +OF STANDING LEASE +NODE\n\w+ +[\d.]+% +live\n$`, sh.ok(t, "inspect", "api", "new"))

	d, err := lim.AllowN(t.Context(), "heavy", 90)
	require.True(t, d.Allowed, err)
	assert.Contains(t, sh.ok(t, "inspect", "api", "heavy"), "recalled for ")
	assert.Len(t, decode[display.Bucket](t, sh, "inspect", "api", "heavy").Shares, 1)
	assert.Contains(t, sh.ok(t, "override", "api", "heavy", "100"), "a quota of 100")
}
