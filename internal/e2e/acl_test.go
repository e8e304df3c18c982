package e2e_test

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// grants is the rules of the manual's three ACL SETUSER lines.
type grants struct{ limiter, cluster, scan []string }

func documentedGrants(t *testing.T) grants {
	page, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	lines := regexp.MustCompile(`(?m)^ACL SETUSER tokenlease (.+)$`).FindAllStringSubmatch(string(page), -1)
	require.Len(t, lines, 3)
	return grants{strings.Fields(lines[0][1]), strings.Fields(lines[1][1]), strings.Fields(lines[2][1])}
}

const aclUser, aclPassword = "tokenlease", "PASSWORD"

// grant replaces the user's rules.
func grant(t *testing.T, server *redistest.Server, rules ...[]string) {
	all := append([]string{"reset"}, slices.Concat(rules...)...)
	require.NoError(t, server.Client(t).ACLSetUser(t.Context(), aclUser, all...).Err())
}

func asUser(server *redistest.Server) harness.Site {
	return harness.Site{Connect: func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr(), Username: aclUser, Password: aclPassword})
	}}
}

// denied lists what the server has denied, but for the optional parts of
// go-redis's handshake.
func denied(t *testing.T, server *redistest.Server) (commands []string) {
	entries, err := server.Client(t).ACLLog(t.Context(), 100).Result()
	require.NoError(t, err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Object, "client") {
			commands = append(commands, entry.Object)
		}
	}
	return commands
}

// useEverything takes keys through every stored state, and returns what failed.
func useEverything(t *testing.T, s harness.Site) error {
	ctx := t.Context()
	f := harness.NewFleet(t, s, lease.PerHour(1000), harness.NoTimeout, harness.NoLapse)
	a, b := f.Join(), f.Join()
	var errs []error
	try := func(err error) { errs = append(errs, err) }
	heat := func() {
		for range 40 {
			try(a.Call(harness.Key, 1).Err)
			try(b.Call(harness.Key, 1).Err)
		}
	}
	heat()
	try(a.Wait(ctx, "waited"))
	try(a.Charge(ctx, "charged", 2))
	try(a.Refund(ctx, "charged", 1))
	_, err := lease.AllowAll(ctx, lease.Check{Limiter: a.Limiter, Key: "a"}, lease.Check{Limiter: a.Limiter, Key: "b"})
	try(err)
	try(a.Override(ctx, harness.Key, lease.PerHour(2000), 0))
	heat()
	_, err = a.Inspect(ctx, harness.Key)
	try(err)
	try(a.Pause(ctx, "paused", time.Minute))
	try(a.ClearOverride(ctx, "paused"))
	try(a.Reset(ctx, "charged"))
	try(a.Close())
	try(b.Close())
	return errors.Join(errs...)
}

func TestDocumentedPermissionsAreEnough(t *testing.T) {
	t.Parallel()
	rules := documentedGrants(t)
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		grant(t, server, rules.limiter)
		require.NoError(t, useEverything(t, asUser(server)))
		grant(t, server, rules.limiter, rules.scan)
		assert.Contains(t, scanKeys(t, asUser(server)), harness.Key)
		assert.Empty(t, denied(t, server))
	})
}

func scanKeys(t *testing.T, s harness.Site) (keys []string) {
	require.NoError(t, redisstore.New(s.Client(t)).Scan(t.Context(), func(_, key string) error {
		keys = append(keys, key)
		return nil
	}))
	return keys
}

func TestDocumentedPermissionsAreAllNeeded(t *testing.T) {
	t.Parallel()
	for _, rule := range documentedGrants(t).limiter {
		if command, ok := strings.CutPrefix(rule, "+"); ok {
			t.Run(command, func(t *testing.T) {
				server := redistest.Real(t)
				grant(t, server, documentedGrants(t).limiter, []string{"-" + command})
				assert.Error(t, useEverything(t, asUser(server)))
				assert.Contains(t, denied(t, server), command)
			})
		}
	}
}

func TestDeniedScriptsKeepTheServersReason(t *testing.T) {
	t.Parallel()
	rules := documentedGrants(t).limiter
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		grant(t, server, rules, []string{"-@scripting"})
		a := harness.NewFleet(t, asUser(server), lease.PerHour(10), harness.NoTimeout).Join()
		for range 10 {
			c := a.Call(harness.Key, 1)
			assert.False(t, c.Allowed)
			assert.ErrorContains(t, c.Err, "NOPERM")
		}
		assert.True(t, a.Stats().Outage)

		grant(t, server, rules)
		a.AwaitRecovery()
		assert.Equal(t, 10, a.Take(harness.Key, 20))
	})
}

func TestAUserWithoutGetIsAnOutageAndNoBadBucket(t *testing.T) {
	t.Parallel()
	rules := documentedGrants(t).limiter
	redistest.EachReal(t, func(t *testing.T, server *redistest.Server) {
		grant(t, server, rules)
		a := harness.NewFleet(t, asUser(server), lease.PerHour(10), lease.WithLeaseSize(1), harness.NoTimeout).Join()
		require.Equal(t, 1, a.Take(harness.Key, 1), "only a key that is stored is read")

		grant(t, server, rules, []string{"-get"})
		for range 5 {
			err := a.Call(harness.Key, 1).Err
			assert.ErrorIs(t, err, lease.ErrUnavailable)
			assert.ErrorContains(t, err, "NOPERM")
			assert.NotErrorIs(t, err, lease.ErrBadBucket)
		}
		assert.True(t, a.Stats().Outage)

		grant(t, server, rules)
		a.AwaitRecovery()
		assert.Equal(t, 9, a.Take(harness.Key, 20))
	})
}
