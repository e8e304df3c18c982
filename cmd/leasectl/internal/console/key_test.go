package console

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestAKeySaysWhyItIsRefusedAndEachChangeShows(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"cluster": func(t *testing.T) redis.UniversalClient { return redistest.Cluster(t).Client(t) },
		"acl": func(t *testing.T) redis.UniversalClient {
			s := redistest.Real(t, strings.Fields("--user ops on >secret ~tl:* +evalsha +eval +time +type +get +set +del"+
				" +hget +hgetall +hset +hdel +pexpire +persist +scan")...)
			return redis.NewClient(&redis.Options{Addr: s.Addr(), Username: "ops", Password: "secret"})
		},
	} {
		t.Run(name, func(t *testing.T) { testVerdicts(t, connect(t)) })
	}
}

func testVerdicts(t *testing.T, client redis.UniversalClient) {
	c := newConsole(t, client, false)
	hourly := newLimiter(t, client, "hourly", lease.PerHour(5))
	allow(t, hourly, "fine", 2)
	allow(t, hourly, "odd\xff", 6)
	require.NoError(t, hourly.Charge(t.Context(), "debtor", 20))
	allow(t, newLimiter(t, client, "quota", lease.Quota(2)), "k", 3)
	allow(t, newLimiter(t, client, "monthly", lease.Quota(2), lease.WithReset(lease.Monthly, time.UTC)), "k", 3)

	expect := func(name keyName, left int, verdict string) {
		t.Helper()
		page := call[keyPage](t, c, "key", name)
		assert.Contains(t, page.Verdict.Title+". "+page.Verdict.Why, verdict)
		if assert.Equal(t, left >= 0, page.Left != nil) && left >= 0 {
			assert.Equal(t, left, *page.Left, verdict)
		}
	}
	change := func(in keyChange) { call[bucketRow](t, c, "key/change", in) }
	fine, odd, monthly := keyName{"hourly", "fine"}, keyName{"hourly", `"odd\xff"`}, keyName{"monthly", "k"}
	expect(fine, 3, "Admitted. It is within its limit")
	expect(keyName{"hourly", "unused"}, -1, "Admitted. Redis holds no bucket")
	expect(odd, 0, "Refused: over its limit. It has used up its limit of 5/h, and its next token comes in 1")
	expect(keyName{"hourly", "debtor"}, 0, "Refused: in debt. It has taken 15 tokens more")
	expect(keyName{"quota", "k"}, 0, "It does not fill again by itself")
	expect(monthly, 0, "Refused: quota used up. It fills again in")

	call[admin.RulesChange](t, c, "rules/apply", rulesEdit{Text: "rules: [{name: shut, limit: blocked}, {name: open, limit: unlimited}]"})
	expect(keyName{"shut", "k"}, -1, "Refused: blocked. Its limiter blocks every key")
	expect(keyName{"open", "k"}, -1, "Admitted. Its limiter is unlimited")

	change(keyChange{keyName: monthly, Action: lease.OpGrant, Tokens: "7"})
	expect(monthly, 7, "Admitted")
	change(keyChange{keyName: odd, Action: lease.OpReset})
	assert.Equal(t, "good", call[keyPage](t, c, "key", odd).Verdict.Tone) // its full bucket may have expired already
	change(keyChange{keyName: fine, Action: lease.OpOverride, Limit: "blocked"})
	expect(fine, 0, "Refused: blocked. An override blocks it until it is cleared")
	change(keyChange{keyName: fine, Action: lease.OpPause, For: "1h", Note: "abuse"})
	expect(fine, 0, "Refused: paused")
	assert.Len(t, call[inForcePage](t, c, "keys/in-force", inForceQuery{}).Keys, 2)
	change(keyChange{keyName: fine, Action: lease.OpClear})
	expect(fine, 3, "Admitted")
	assert.Len(t, call[inForcePage](t, c, "keys/in-force", inForceQuery{}).Keys, 1)

	changes := call[changesPage](t, c, "changes", struct{ Filter string }{"ABUSE"}).Changes
	require.Len(t, changes, 1)
	assert.Equal(t, []string{"tester", "pause", "fine"}, []string{changes[0].User, changes[0].Action, changes[0].Key})
}

func TestABadChangeNamesItsCauseAndChangesNothing(t *testing.T) {
	client := redistest.Mini(t).Client(t)
	c := newConsole(t, client, false)
	for fields, cause := range map[string]string{
		`"action": "override", "limit": "fast"`:               "fast",
		`"action": "override", "limit": "1/s", "for": "soon"`: "not a positive duration",
		`"action": "pause", "for": "-1s"`:                     "not a positive duration",
		`"action": "grant", "tokens": "1.5"`:                  "whole number",
		`"action": "grant", "tokens": "9000000000000000000"`:  "invalid grant",
		`"action": "delete"`:                                  "no such action",
	} {
		w := serve(c, pageRequest(c, "key/change", `{"limiter": "api", "key": "k", `+fields+`}`))
		assert.Equal(t, http.StatusBadRequest, w.Code, fields)
		assert.Contains(t, w.Body.String(), cause)
	}
	assert.Zero(t, client.DBSize(t.Context()).Val())
}

func TestALookUpFindsAKeyAsPeoplePasteIt(t *testing.T) {
	s := redistest.Real(t, "--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000")
	client := s.Client(t)
	lim, hashed := newLimiter(t, client, "api", lease.PerHour(5)), lease.HashCredential("Bearer s3cret")
	for _, key := range []string{"user 1", hashed, "2001:db8::/64"} {
		allow(t, lim, key, 1)
	}
	c := newConsole(t, s.Client(t), false)
	for text, key := range map[string]string{
		" user 1\n": `"user 1"`, `"user 1"`: `"user 1"`, "s3cret": hashed, "Bearer s3cret": hashed, hashed: hashed, "2001:db8::7": "2001:db8::/64",
	} {
		found := call[findings](t, c, "keys/find", search{Limiter: "api", Text: text}).Found
		if assert.Len(t, found, 1, text) {
			assert.Equal(t, key, found[0].Key)
		}
	}
	unknown := call[findings](t, c, "keys/find", search{Limiter: "api", Text: "other s3cret", Credential: true})
	assert.Equal(t, findings{Key: lease.HashCredential("other s3cret"), Found: []bucketRow{}}, unknown)

	commands, err := client.SlowLogGet(t.Context(), 10000).Result()
	require.NoError(t, err)
	require.NotEmpty(t, commands)
	for _, command := range commands {
		assert.NotContains(t, strings.Join(command.Args, " "), "s3cret")
	}
}
