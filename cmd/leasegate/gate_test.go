package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

const examples = "../../examples/gateway/"

func TestForwardAuthWithNothingInstalled(t *testing.T) {
	t.Parallel()
	n := startGate(t, "--rules", examples+"rules.yaml", "--trusted-proxies", "172.16.0.0/12, 172.32.0.1")
	for i := range 5 {
		r := n.check(t, "/check?cost=0", fmt.Sprintf("1.1.1.%d, 192.0.2.77, 172.16.0.%d", i, i))
		require.Equal(t, http.StatusOK, r.status)
		assert.Regexp(t, fmt.Sprintf(`^"login";r=%d;t=\d+, "per-address";r=`, 4-i), r.header.Get("RateLimit"))
		assert.Empty(t, r.body)
	}
	for endpoint, status := range map[string]int{"/check": 429, "/check/nginx": 403} {
		r := n.check(t, endpoint, "192.0.2.77")
		assert.Equal(t, []any{status, ""}, []any{r.status, r.body})
		assert.Regexp(t, `^1[5-8]\d$`, r.header.Get("Retry-After"))
	}
	assert.Equal(t, http.StatusOK, n.check(t, "/check", "192.0.2.78").status)

	assert.Contains(t, n.decide(t, `{"attributes": {"plan": "free", "tenant": "acme"}, "cost": 900}`).body, `"remaining":49100`)

	r := n.get(t, "/check")
	assert.Equal(t, http.StatusBadRequest, r.status)
	assert.Contains(t, r.body, "X-Forwarded-Uri")

	assert.Equal(t, "ok\n", n.get(t, "/healthz").body)
	metrics := n.get(t, "/metrics").body
	assert.Contains(t, metrics, `tokenlease_decisions_total{limiter="login",result="refused"} 2`)
	assert.Contains(t, metrics, "tokenlease_rules 4\n")
	assert.Zero(t, n.stop())
	assert.Contains(t, n.log(), "the limits cover this one process")
	assert.NotContains(t, n.log()+metrics, "192.0.2.77")
}

func TestDecide(t *testing.T) {
	t.Parallel()
	n := startGate(t, "--rules", rulesFile(t, `rules:
- {name: tokens, match: {team: "*"}, key: team, limit: 1000}
- {name: calls, match: {team: "*"}, limit: 500, cost: 1}
- {name: trial, limit: blocked, shadow: true}`))
	for _, c := range []struct {
		question string
		status   int
		answer   string
	}{
		{`{"attributes": {}}`, 200, `{"allowed": true, "limits": []}`},
		{`{"attributes": {"team": 9007199254740993}, "cost": 900}`, 200, `{"allowed": true, "rule": "tokens", "limits": [
			{"rule": "tokens", "allowed": true, "reason": "within limit", "limit": "1000", "remaining": 100},
			{"rule": "calls", "allowed": true, "reason": "within limit", "limit": "500", "remaining": 499}]}`},
		{`{"attributes": {"team": "9007199254740993", "x": null}, "cost": 900.0}`, 429, `{"allowed": false, "rule": "tokens", "limits": [
			{"rule": "tokens", "allowed": false, "reason": "over limit", "limit": "1000", "remaining": 100},
			{"rule": "calls", "allowed": true, "reason": "within limit", "limit": "500", "remaining": 499}]}`},
		{`{"attributes": {"team": "b"}, "cost": 1001}`, 429,
			`{"allowed": false, "rule": "tokens", "error": "the request costs more than the limit ever allows", "limits": []}`},
	} {
		r := n.decide(t, c.question)
		assert.Equal(t, c.status, r.status, c.question)
		assert.JSONEq(t, c.answer, r.body, c.question)
	}

	for question, cause := range map[string]string{
		``: "must be like", `{}`: "must be like", `[]`: "must be like", `team=a`: "invalid character",
		`{"attributes": {"team": "a"`:                 "unexpected EOF",
		`{"team": "a"}`:                               "unknown field",
		`{"attributes": {}} {}`:                       "more after",
		`{"attributes": {"team": ["a"]}}`:             "must be a string",
		`{"attributes": {"ip": "me"}}`:                "not an IP address",
		`{"attributes": {}, "cost": 0}`:               "whole number",
		`{"attributes": {}, "cost": -5}`:              "whole number",
		`{"attributes": {}, "cost": 1.5}`:             "whole number",
		`{"attributes": {}, "cost": 1e999}`:           "whole number",
		`{"a": "` + strings.Repeat("x", maxBodyBytes): "over 64 KiB",
	} {
		r := n.decide(t, question)
		assert.Equal(t, http.StatusBadRequest, r.status, "%.50s", question)
		assert.Contains(t, r.body, cause, "%.50s", question)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, n.get(t, "/v1/decide").status)
}

func TestABadStartSaysWhy(t *testing.T) {
	t.Parallel()
	good, locked := rulesFile(t, "rules: []"), redistest.Mini(t)
	for cause, args := range map[string][]string{
		"--rules FILE":       {},
		"rules.yaml: line 1": {"--rules", rulesFile(t, "rules: [{name: a}]")},
		"--trusted-proxies":  {"--rules", good, "--trusted-proxies", "everyone"},
		"address is empty":   {"--rules", good, "--listen", ""},
		"already in use":     {"--rules", good, "--listen", locked.Addr()},
		"Redis URL":          {"--redis", "redis://:hunter2/@"},
	} {
		var stderr bytes.Buffer
		assert.Equal(t, 1, run(context.Background(), append([]string{}, args...), func(string) string { return "" }, io.Discard, &stderr))
		assert.Contains(t, stderr.String(), cause)
		assert.NotContains(t, stderr.String(), "hunter2")
	}
}

func TestItListensOnLoopbackUnlessToldOtherwise(t *testing.T) {
	var help bytes.Buffer
	require.Zero(t, run(t.Context(), []string{"--help"}, func(string) string { return "" }, &help, io.Discard))
	assert.Regexp(t, `--listen .*\(default "127\.0\.0\.1:8080"\)`, help.String())
	assert.Regexp(t, `--grpc-listen .*\(default: none\)\n`, help.String())
}

func TestRulesInRedisChangeUnderLoad(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	nodes := []*node{startGate(t, "--redis", "redis://"+s.Addr()), startGate(t, "--redis", "redis://"+s.Addr())}
	assert.Equal(t, http.StatusServiceUnavailable, nodes[0].check(t, "/check", "192.0.2.1").status)
	assert.Equal(t, http.StatusServiceUnavailable, nodes[0].decide(t, `{"attributes": {}}`).status)
	assert.Equal(t, reply{status: 503, body: "no rules have been loaded: there are no rules in Redis\n"}, withoutHeader(nodes[0].get(t, "/readyz")))

	repository := leaserules.NewRepository(s.Client(t), redisstore.DefaultPrefix)
	apply := func(version int) {
		rules, err := leaserules.Parse(fmt.Appendf(nil, "rules: [{name: a, limit: 60/d, on_outage: local %d}, {name: b%[1]d, limit: 9999/s}]", version))
		require.NoError(t, err)
		_, err = repository.Put(t.Context(), rules, leaserules.Edit{Replaces: version - 1})
		require.NoError(t, err)
		for _, n := range nodes {
			harness.Eventually(t, "the new rules are in force", func() bool { return n.get(t, "/readyz").body == fmt.Sprintf("ready\nrules version: %d\n", version) })
		}
	}
	apply(1)
	var admitted, failed atomic.Int32
	var callers sync.WaitGroup
	var done atomic.Bool
	for _, n := range nodes {
		callers.Go(func() {
			for calls := 0; calls < 60 || !done.Load(); calls++ {
				if status := n.check(t, "/check", "192.0.2.1").status; status == http.StatusOK {
					admitted.Add(1)
				} else if status != http.StatusTooManyRequests {
					failed.Add(1)
				}
			}
		})
	}
	apply(2)
	apply(3)
	done.Store(true)
	callers.Wait()
	assert.Equal(t, []int32{60, 0}, []int32{admitted.Load(), failed.Load()})

	require.NoError(t, s.Client(t).Del(t.Context(), "tl::rules").Err())
	harness.Eventually(t, "the loss is known", func() bool { return strings.Contains(nodes[0].get(t, "/readyz").body, "keeping the last good rules") })
	assert.Equal(t, http.StatusTooManyRequests, nodes[0].check(t, "/check", "192.0.2.1").status)
	assert.Contains(t, nodes[0].get(t, "/metrics").body, "tokenlease_rules_problem 1")
}

func withoutHeader(r reply) reply { return reply{status: r.status, body: r.body} }

func TestSIGTERMGivesLeasedTokensBack(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	n := startGate(t, "--redis", "redis://"+s.Addr(), "--rules", rulesFile(t, "rules: [{name: a, limit: 1000000}]"))
	store, calls := redisstore.New(s.Client(t)), 0
	harness.Eventually(t, "the node holds a lease", func() bool {
		for range 50 {
			require.Equal(t, http.StatusOK, n.check(t, "/check", "192.0.2.1").status)
			calls++
		}
		bucket, err := store.Inspect(t.Context(), "a", "")
		return err == nil && len(bucket.Leases) > 0
	})
	require.Zero(t, n.stop())
	bucket, err := store.Inspect(t.Context(), "a", "")
	require.NoError(t, err)
	assert.Empty(t, bucket.Leases)
	assert.InDelta(t, 1000000-calls, bucket.Level, 1e-6)
}

func TestStartingWhileRedisIsAway(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t, "--requirepass", "hunter2")
	s.Kill()
	n := startGate(t, "--redis", "redis://:hunter2@"+s.Addr(), "--timeout", "200ms", "--store-timeout", "1s", "--rules", rulesFile(t,
		"rules: [{name: a, match: {p: open}, limit: 1, on_outage: admit}, {name: b, match: {p: closed}, key: user, limit: 1}]"))
	const open, closed = `{"attributes": {"p": "open"}}`, `{"attributes": {"p": "closed", "user": "alice"}}`
	assert.Equal(t, http.StatusOK, n.decide(t, open).status)
	r := n.decide(t, closed)
	assert.Equal(t, http.StatusServiceUnavailable, r.status)
	assert.NotContains(t, r.body, s.Addr())

	s.Restart(t)
	harness.Eventually(t, "Redis decides", func() bool { return n.decide(t, closed).status == http.StatusTooManyRequests })
	assert.NotRegexp(t, "hunter2|alice", n.log())
}

func TestAClusterThatWasAwayAtTheStartIsNotMistakenForOneServer(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t, "--cluster-enabled", "yes")
	s.Kill()
	n := startGate(t, "--redis", "redis://"+s.Addr(), "--rules", rulesFile(t, "rules: []"))
	s.Restart(t)
	harness.Eventually(t, "leasegate exits", func() bool { return strings.Contains(n.log(), "leasegate: the server is a node of a Cluster") })
	assert.Equal(t, 1, n.stop())
}

func TestOversizedAndSlowClientsAreCutOff(t *testing.T) {
	t.Parallel()
	n := startGate(t, "--rules", rulesFile(t, "rules: []"))
	cookie := func(size int) int {
		return send(t, n.http, "GET /healthz", "", "Cookie: "+strings.Repeat("x", size)).status
	}
	assert.Equal(t, http.StatusOK, cookie(maxHeaderBytes-1000))
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, cookie(2*maxHeaderBytes))
	lines := func(count int) int {
		return send(t, n.http, "GET /healthz", "", slices.Repeat([]string{"A: b"}, count)...).status
	}
	assert.Equal(t, []int{200, 200, 400}, []int{lines(maxLines - 10), lines(maxLines - 10), lines(maxLines)})

	var clients sync.WaitGroup
	for _, c := range [][2]string{
		{n.http, ""}, {n.grpc, ""}, {n.http, "GET /check HTTP/1.1\r\nHost: a\r\n"},
		{n.http, "POST /v1/decide HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"},
	} {
		conn, err := net.Dial("tcp", c[0])
		require.NoError(t, err)
		_, err = io.WriteString(conn, c[1])
		require.NoError(t, err)
		clients.Go(func() { assertClosedByServer(t, conn) })
	}
	clients.Wait()
}

func assertClosedByServer(t *testing.T, conn net.Conn) {
	defer conn.Close()
	assert.NoError(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
	_, err := io.Copy(io.Discard, conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer inner.Close()
	listener, accepted := &boundedListener{Listener: inner, most: 1}, make(chan net.Conn, 3)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", inner.Addr().String())
		require.NoError(t, err)
		return conn
	}
	for range 2 {
		client, first := dial(), <-accepted
		assertClosedByServer(t, dial())
		_, _, _ = client.Close(), first.Close(), first.Close() // closing twice frees one place
	}
}

func TestTheLibraryCompilesNoneOfThis(t *testing.T) {
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", "../../lease", "../../redisstore").Output()
	require.NoError(t, err)
	assert.Contains(t, string(packages), "go-redis")
	assert.NotRegexp(t, "leaserules|yaml|envoy|grpc|prometheus|cobra", string(packages))
}
