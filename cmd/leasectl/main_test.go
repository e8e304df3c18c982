package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

// A shell is the whole environment of a run.
type shell map[string]string

func at(s *redistest.Server) shell { return shell{urlVariable: "redis://" + s.Addr()} }

func (sh shell) run(t *testing.T, args ...string) (status int, stdout, stderr string) {
	return sh.pipe(t, "", args...)
}

// pipe runs the command with text on its standard input.
func (sh shell) pipe(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = run(t.Context(), args, func(name string) string { return sh[name] }, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

// ok returns the output of a run that must succeed.
func (sh shell) ok(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := sh.run(t, args...)
	require.Zero(t, status, stderr)
	return stdout
}

// fails returns the message of a run that must fail.
func (sh shell) fails(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := sh.run(t, args...)
	require.Equal(t, 1, status, args)
	require.Empty(t, stdout)
	return stderr
}

func decode[T any](t *testing.T, sh shell, args ...string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(sh.ok(t, append([]string{"--json"}, args...)...)), &value))
	return value
}

// node starts a service's limiter.
func node(t *testing.T, rdb redis.UniversalClient, name string, limit lease.Limit, opts ...lease.Option) *lease.Limiter {
	t.Helper()
	opts = append(opts, lease.WithStoreTimeout(30*time.Second), lease.WithLogger(slog.New(slog.DiscardHandler)))
	lim, err := lease.New(redisstore.New(rdb), name, limit, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

// exact starts a limiter that asks Redis every time, and so sees a change at once.
func exact(t *testing.T, rdb redis.UniversalClient, name string, perHour int) *lease.Limiter {
	return node(t, rdb, name, lease.PerHour(perHour), lease.WithLeaseSize(1))
}

// admitted returns how many of so many calls pass.
func admitted(t *testing.T, lim *lease.Limiter, key string, calls int) (n int) {
	t.Helper()
	for range calls {
		d, err := lim.Allow(t.Context(), key)
		require.NoError(t, err)
		if d.Allowed {
			n++
		}
	}
	return n
}

func TestChangesReachTheFleet(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		sh, lim := at(s), exact(t, s.Client(t), "api", 10)
		admitted(t, lim, "another key", 1)

		assert.Contains(t, sh.ok(t, "override", "api", "k", "1/h", "--burst", "3"), "overridden until cleared")
		assert.Equal(t, 3, admitted(t, lim, "k", 20))

		sh.ok(t, "reset", "api", "k")
		assert.Regexp(t, `paused for (1h0m0s|59m)`, sh.ok(t, "pause", "api", "k", "1h"))
		assert.Equal(t, 0, admitted(t, lim, "k", 20))

		assert.NotRegexp(t, "paused|overridden", sh.ok(t, "clear", "api", "k"))
		sh.ok(t, "reset", "api", "k")
		assert.Equal(t, 10, admitted(t, lim, "k", 20))

		sh.ok(t, "override", "api", "k", "blocked")
		assert.Equal(t, 0, admitted(t, lim, "k", 20))

		r := decode[display.Bucket](t, sh, "override", "api", "k", "unlimited", "--ttl", "1h")
		assert.InDelta(t, 3570, float64(r.Override), 30)
		assert.Nil(t, r.Limit.Rate)
		assert.Nil(t, r.Level)
		assert.Equal(t, 20, admitted(t, lim, "k", 20))
	})
}

func TestEachChangeIsAuditedOnce(t *testing.T) {
	sh := at(redistest.Mini(t))
	for _, args := range [][]string{{"override", "1/s"}, {"pause", "1s"}, {"clear"}, {"reset"}, {"grant", "5"}} {
		status, _, log := sh.run(t, append([]string{args[0], "api", "alice", "--force"}, args[1:]...)...)
		assert.Zero(t, status)
		assert.Equal(t, 1, strings.Count(log, "\n"), log)
		assert.Contains(t, log, "api")
		assert.NotContains(t, log, "alice")
	}
}

func TestInspect(t *testing.T) {
	s := redistest.Mini(t)
	sh := at(s)
	assert.Contains(t, sh.ok(t, "inspect", "api", "k"), "not in Redis")
	assert.Empty(t, s.Client(t).Keys(t.Context(), "*").Val(), "looking must not write")

	admitted(t, node(t, s.Client(t), "api", lease.Limit{Burst: 10}), "k", 3)
	limit := lease.Limit{Burst: 10}.String()
	assert.Equal(t, "limiter  api\nkey      k\nstate    normal\nlimit    a quota of "+limit+"\nlevel    7\nleases   none\n", sh.ok(t, "inspect", "api", "k"))
	assert.JSONEq(t, `{"limiter": "api", "key": "k", "stored": true, "limit": {"text": "`+limit+`", "rate": 0, "burst": 10},
		"level": 7, "demand": 0, "overridden": false, "paused_seconds": 0, "leases": []}`, sh.ok(t, "inspect", "api", "k", "--json"))
}

func TestAnUnknownLimitIsNotShownAsBlocked(t *testing.T) {
	sh := at(redistest.Mini(t))
	assert.Contains(t, sh.ok(t, "pause", "api", "unused", "1h", "--force"), "limit    the limiter's own\nlevel    -\n")
	assert.Contains(t, sh.ok(t, "override", "api", "unused", "blocked"), "limit    blocked\nlevel    0\n")
}

func TestLongTimesArePrintedRight(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		sh := at(s)
		assert.Regexp(t, `paused for (800000h|799999h59m)`, sh.ok(t, "pause", "api", "91 years", "800000h", "--force"))
		assert.Contains(t, sh.ok(t, "pause", "api", "k", "2562047h"), "state    paused until cleared\n")
		assert.InDelta(t, 2562047, float64(decode[display.Bucket](t, sh, "inspect", "api", "k").Paused)/3600, 1)
		assert.Contains(t, sh.ok(t, "override", "api", "k", "1/s", "--ttl", "2562047h"), "overridden until cleared, paused until cleared")
		assert.Contains(t, sh.ok(t, "top"), "overridden until cleared, paused until cleared")
	})
}

func TestListAndTop(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		sh, rdb := at(s), s.Client(t)
		assert.Equal(t, "[]\n", sh.ok(t, "list", "--json"))
		assert.Equal(t, "[]\n", sh.ok(t, "top", "--json"))

		require.NoError(t, rdb.Set(t.Context(), "session:1", "not ours", 0).Err())
		api := exact(t, rdb, "api", 10)
		for key, calls := range map[string]int{"light": 1, "heavy": 9, "middling": 5} {
			admitted(t, api, key, calls)
		}
		for range 2 {
			hot := node(t, rdb, "a:b", lease.PerHour(1_000_000), lease.WithLeaseTTL(time.Minute))
			for i := 0; hot.Stats().Leases == 0; i++ {
				require.Less(t, i, 10_000, "no lease")
				admitted(t, hot, "hot", 1)
			}
		}

		assert.Equal(t, "LIMITER  KEYS\na:b      1\napi      3\n", sh.ok(t, "list"))
		assert.Regexp(t, `^LIMITER +KEY .*\na:b +hot .*\napi +heavy .*\napi +middling .*\n$`, sh.ok(t, "top", "-n", "3"))
		assert.Regexp(t, `^LIMITER +KEY .*\napi +heavy .*\n$`, sh.ok(t, "top", "api", "-n", "1"))
		assert.Equal(t, "[]\n", sh.ok(t, "list", "--json", "--prefix", "other:"))

		hot := decode[display.Bucket](t, sh, "inspect", "a:b", "hot")
		require.Len(t, hot.Leases, 2)
		assert.Positive(t, hot.Demand)
		assert.Regexp(t, `LEASE +CAP +RATE/S +DEMAND/S +EXPIRES IN\n.+\n.+\n$`, sh.ok(t, "inspect", "a:b", "hot"))
	})
}

func TestTopSkipsForeignData(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		rdb := s.Client(t)
		admitted(t, exact(t, rdb, "api", 10), "good", 1)
		require.NoError(t, rdb.LPush(t.Context(), redisstore.New(rdb).Key("api", "list"), "x").Err())
		require.NoError(t, rdb.Set(t.Context(), redisstore.New(rdb).Key("api", "text"), "x", 0).Err())

		status, stdout, stderr := at(s).run(t, "top")
		assert.Zero(t, status)
		assert.Regexp(t, `^LIMITER.*\napi +good .*\n$`, stdout)
		assert.Contains(t, stderr, "skipped api text")
	})
}

func TestScansWithoutBlocking(t *testing.T) {
	s := redistest.Real(t, "--rename-command", "KEYS", "")
	lim := exact(t, s.Client(t), "api", 10)
	for i := range 2500 {
		admitted(t, lim, fmt.Sprint(i), 1)
	}
	assert.Equal(t, "LIMITER  KEYS\napi      2500\n", at(s).ok(t, "list"))
	assert.Len(t, decode[[]display.Bucket](t, at(s), "top"), 20)
	assert.NotContains(t, s.Client(t).Info(t.Context(), "commandstats").Val(), "cmdstat_scan:calls=2,", "each must take several pages")
}

func TestKeysArePrintedEscapedAndCanBeTypedBack(t *testing.T) {
	for key, printed := range map[string]string{
		"zoë:42":         `zoë:42`,
		"":               `""`,
		"-":              `"-"`,
		"two words":      `"two words"`,
		`"q"`:            `"\"q\""`,
		"\x1b[2J\r\n\tx": `"\x1b[2J\r\n\tx"`,
		"\u009b\u202e":   `"\u009b\u202e"`,
		"\U000e0041\x7f": `"\U000e0041\x7f"`,
		"\xff":           `"\xff"`,
	} {
		s := redistest.Mini(t)
		admitted(t, exact(t, s.Client(t), "api", 10), key, 1)
		assert.Contains(t, at(s).ok(t, "top"), " "+printed+" ")
		assert.Contains(t, at(s).ok(t, "inspect", "api", printed), " "+printed+"\n")
		assert.Regexp(t, `^[\n -~ë\x{fffd}]*$`, at(s).ok(t, "top", "--json"))

		r := decode[display.Bucket](t, at(s), "inspect", "api", printed)
		assert.True(t, r.Stored, printed)
		assert.True(t, r.Key == key || r.QuotedKey == printed, printed)
	}
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	s := redistest.Mini(t)
	for command, want := range map[string]string{
		"inspect api":                           "usage: leasectl inspect LIMITER KEY",
		"override api k fast":                   "fast",
		"override api k 1/s --force --burst -1": "burst",
		"override api k 1/s --force --ttl -1s":  "-1s",
		"pause api k 10":                        "positive duration",
		"pause api k 0s":                        "positive duration",
		`reset api "k`:                          "string literal",
		"grant api k 0 --force":                 "positive whole number",
		"grant api k 1.5 --force":               "positive whole number",
		"top -n 0":                              "--count",
		"list --timeout 0":                      "--timeout",
		"list --tls-ca ca.pem":                  "rediss://",
		"flush":                                 "unknown command",
	} {
		assert.Contains(t, at(s).fails(t, strings.Fields(command)...), want)
	}
	assert.Empty(t, s.Client(t).Keys(t.Context(), "*").Val())
}
