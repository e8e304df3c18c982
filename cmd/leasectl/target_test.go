package main

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/redistarget"
	"github.com/tokenlease/tokenlease/internal/redistest"
)

const (
	urlVariable              = redistarget.URLVariable
	passwordVariable         = redistarget.PasswordVariable
	sentinelPasswordVariable = redistarget.SentinelPasswordVariable
)

// exercise checks that the command reaches all the keys that rdb holds, and can change them.
func exercise(t *testing.T, sh shell, rdb redis.UniversalClient, flags ...string) {
	t.Helper()
	lim := exact(t, rdb, "api", 10)
	for i := range 12 {
		key := fmt.Sprint("k", i)
		sh.ok(t, append(flags, "pause", "api", key, "1h", "--force")...)
		assert.Zero(t, admitted(t, lim, key, 1))
	}
	assert.Equal(t, "LIMITER  KEYS\napi      12\n", sh.ok(t, append(flags, "list")...))
	assert.Len(t, decode[[]display.Bucket](t, sh, append(flags, "top")...), 12)
}

func TestCluster(t *testing.T) {
	c := redistest.Cluster(t)
	exercise(t, at(c.Servers[0]), c.Client(t))
	exercise(t, shell{}, c.Client(t), "--redis", "redis://"+c.Servers[1].Addr()+"?addr="+c.Servers[2].Addr())
}

func TestSentinel(t *testing.T) {
	r := redistest.Sentinel(t)
	assert.Contains(t, at(r.Sentinel).fails(t, "list"), "master_name")

	primary, sentinel := r.Primary.Client(t), r.Sentinel.Client(t)
	require.NoError(t, primary.Do(t.Context(), "acl", "setuser", "ops", "on", ">one", "~*", "+@all").Err())
	require.NoError(t, sentinel.Do(t.Context(), "acl", "setuser", "default", ">two").Err())
	exercise(t, shell{
		urlVariable:      "redis://" + r.Sentinel.Addr() + "?username=ops&master_name=" + redistest.PrimaryName,
		passwordVariable: "one", sentinelPasswordVariable: "two",
	}, primary)
}

func TestTLS(t *testing.T) {
	s, config := redistest.TLS(t)
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr(), TLSConfig: config})
	t.Cleanup(func() { _ = rdb.Close() })
	pem := rdb.ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]

	sh := shell{urlVariable: "rediss://" + s.Addr()}
	assert.Contains(t, sh.fails(t, "list"), "certificate")
	exercise(t, sh, rdb, "--tls-ca", pem)

	require.NoError(t, rdb.Do(t.Context(), "config", "set", "tls-ca-cert-file", pem, "tls-auth-clients", "yes").Err())
	sh.fails(t, "list", "--tls-ca", pem)
	sh.ok(t, "list", "--tls-ca", pem, "--tls-cert", pem, "--tls-key", pem)
}

func TestPasswords(t *testing.T) {
	const password = "hunter2/?#@ %"
	s := redistest.Real(t, "--requirepass", password)
	withPassword := url.URL{Scheme: "redis", User: url.UserPassword("", password), Host: s.Addr()}

	assert.Contains(t, at(s).fails(t, "list"), "NOAUTH")
	shell{passwordVariable: password}.ok(t, "list", "--redis", "redis://"+s.Addr())
	shell{passwordVariable: "other"}.ok(t, "list", "--redis", withPassword.String())
}

func TestPasswordIsNeverPrinted(t *testing.T) {
	s := redistest.Real(t, "--requirepass", "right")
	good := "redis://:hunter2@" + s.Addr()
	for _, args := range [][]string{
		{"list", "--redis", good},
		{"reset", "api", "k", "--redis", good},
		{"list", "--redis", good + "/x"},
		{"list", "--redis", good + "?hunter2=1"},
		{"list", "--redis", "redis://:hunter2%zz@" + s.Addr()},
		{"list", "--redis", "redis://:a/hunter2@" + s.Addr()},
		{"list", "--redis", "redis://ops:hunter2"},
		{"list", "--redis", "hunter2@" + s.Addr()},
		{"list", "--redis", "redis://" + s.Addr() + "?master_name=m&password=hunter2&db=x"},
		{good, "list"},
		{"redis://" + s.Addr() + "?password=hunter2", "list"},
		{"list", "-redis=" + good},
		{"list", "--timeout", good + "\n"},
		{"pause", "api", "k", good},
	} {
		assert.NotContains(t, shell{}.fails(t, args...), "hunter2", args)
	}

	sh := shell{urlVariable: good, passwordVariable: "hunter2"}
	assert.NotContains(t, sh.ok(t, "--help")+sh.fails(t, "list"), "hunter2")

	echoing := at(redistest.Real(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", ""))
	echoing[passwordVariable] = "hunter2"
	message := echoing.fails(t, "list")
	assert.Contains(t, message, "unknown command")
	assert.NotContains(t, message, "hunter2")
}

func TestFrozenServerTimesOut(t *testing.T) {
	s := redistest.Real(t)
	s.Freeze(t)
	message := at(s).fails(t, "top", "--timeout", "100ms")
	assert.Contains(t, message, "connecting to "+s.Addr())
	assert.Equal(t, 1, strings.Count(message, "\n"))
}

func TestLeastPrivilegedUser(t *testing.T) {
	s := redistest.Real(t)
	command := []any{"acl", "setuser", "ops", "on", ">secret", "~tl:*", "+scan"}
	for permission := range strings.FieldsSeq("evalsha eval time type get set del hget hgetall hset hdel pexpire persist") {
		command = append(command, "+"+permission)
	}
	require.NoError(t, s.Client(t).Do(t.Context(), command...).Err())
	exercise(t, shell{urlVariable: "redis://ops@" + s.Addr(), passwordVariable: "secret"}, s.Client(t))
}
