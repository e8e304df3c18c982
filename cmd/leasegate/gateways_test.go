package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
)

// A gateway is a real program, and the files in examples/gateway that it runs.
type gateway struct {
	program string
	args    []string
	files   []string
	// whenDown is the status that clients get while no leasegate answers.
	whenDown int
	// balances says that one gateway spreads its checks over two leasegates, and
	// describes says that it puts the quota headers on an admitted response.
	balances, describes bool
}

var (
	nginx   = gateway{"nginx", []string{"-p", ".", "-c", "nginx.conf"}, []string{"nginx.conf"}, 503, true, true}
	caddy   = gateway{"caddy", []string{"run"}, []string{"Caddyfile"}, 502, true, true}
	traefik = gateway{"traefik", []string{"--configFile", "traefik.yaml"}, []string{"traefik.yaml", "traefik-routes.yaml"}, 500, false, false}
)

func (g gateway) need(t testing.TB) {
	_, err := exec.LookPath(g.program)
	if err != nil && os.Getenv("TOKENLEASE_REQUIRE_SERVERS") != "1" {
		t.Skip(g.program + " is not on the PATH")
	}
	require.NoError(t, err, "this run requires real gateways")
}

// freeAddress stays below the ephemeral ports, so that no outgoing connection takes it.
func freeAddress() string {
	for {
		address := fmt.Sprint("127.0.0.1:", 12_000+rand.IntN(8_000))
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
}

// start runs the example's files with other ports, and returns the gateway's address. With
// no app, nginx serves its own stand-in. edits are further pairs of old and new text.
func (g gateway) start(t testing.TB, gates [2]string, app string, edits ...string) string {
	dir, address, standIn := t.TempDir(), freeAddress(), freeAddress()
	if app == "" {
		app = standIn
	}
	replacer := strings.NewReplacer(append(edits, "listen 127.0.0.1:3000", "listen "+standIn, "127.0.0.1:3000", app,
		"127.0.0.1:8080", gates[0], "127.0.0.1:8081", gates[1], ":8000", strings.TrimPrefix(address, "127.0.0.1"))...)
	// nginx's workers give up root, and must still reach the directory.
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	for _, name := range g.files {
		text, err := os.ReadFile(examples + name)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(replacer.Replace(string(text))), 0o600))
	}
	cmd := exec.Command(g.program, g.args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	startProcess(t, cmd)
	harness.Eventually(t, g.program+" serves", func() bool {
		response, err := http.Get("http://" + address + "/started")
		return err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusNotFound
	})
	return address
}

// A relay passes connections on to a leasegate, and counts them.
type relay struct {
	net.Listener
	connections atomic.Int32
}

func startRelay(t *testing.T, to string) *relay {
	listener, err := net.Listen("tcp", freeAddress())
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{Listener: listener}
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := r.Accept(); err == nil; client, err = r.Accept() {
			r.connections.Add(1)
			if server, err := net.Dial("tcp", to); assert.NoError(t, err) {
				go pipe(client, server)
				go pipe(server, client)
			}
		}
	}()
	return r
}

// startApp serves the application. It echoes a request's body, and does what its query asks.
func startApp(t *testing.T) string {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch r.URL.RawQuery {
		case "forbid":
			w.WriteHeader(http.StatusForbidden)
		case "redirect":
			w.Header().Set("X-Accel-Redirect", "/login")
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(app.Close)
	return app.Listener.Addr().String()
}

func TestGateways(t *testing.T) {
	t.Parallel()
	for _, g := range []gateway{nginx, caddy, traefik} {
		t.Run(g.program, func(t *testing.T) {
			g.need(t)
			g.test(t)
		})
	}
}

func (g gateway) test(t *testing.T) {
	args := []string{"--redis", "redis://" + redistest.Real(t).Addr(), "--rules", examples + "rules.yaml"}
	gates := []*node{startGate(t, args...), startGate(t, args...)}
	relays := []*relay{startRelay(t, gates[0].http), startRelay(t, gates[1].http)}
	one, two, app := relays[0].Addr().String(), relays[1].Addr().String(), startApp(t)
	first := g.start(t, [2]string{one, two}, app)
	second := first
	if !g.balances {
		second = g.start(t, [2]string{two, one}, app)
	}
	fronts := []string{first, second}

	// Whatever a client claims, and however it spells the path, it has five logins.
	lies := []string{
		"X-Forwarded-For: 10.0.0.%d", "X-Forwarded-For: 10.0.1.%d", "X-Real-Ip: 10.0.0.%d", "Forwarded: for=10.0.0.%d",
		"X-Forwarded-Uri: /other%d", "X-Original-Uri: /other%d", "X-Forwarded-Method: GET%d", "X-Forwarded-Host: h%d",
		"Connection: X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method, x%d",
	}
	for i, target := range []string{"/login", "/login?redirect", "//login", "/a/../%6cogin", "/login?forbid", "/login", "/%6Cogin/", "//login?a=b"} {
		var headers []string
		for _, lie := range lies[:len(lies)-i%2] {
			headers = append(headers, fmt.Sprintf(lie, i))
		}
		r := send(t, fronts[i%2], "POST "+target, "the body", headers...)
		if i >= 5 {
			assert.Equal(t, http.StatusTooManyRequests, r.status, target)
			assert.Regexp(t, `^1[2-8]\d$`, r.header.Get("Retry-After"), target)
			assert.Regexp(t, `^"login";r=0;`, r.header.Get("RateLimit"), target)
			continue
		}
		assert.Equal(t, map[bool]int{false: 200, true: 403}[target == "/login?forbid"], r.status, target)
		assert.Empty(t, r.header.Values("Retry-After"), target)
		if target == "/login" {
			assert.Equal(t, "the body", r.body)
		}
		if g.describes {
			assert.Regexp(t, fmt.Sprintf(`^"login";r=%d;t=\d+, "per-address";r=\d+;t=1$`, 4-i), r.header.Get("RateLimit"), target)
			assert.Equal(t, []string{`"login";q=5;w=900, "per-address";q=100;w=1`}, r.header.Values("RateLimit-Policy"), target)
		}
	}
	for _, n := range gates {
		assert.Regexp(t, `decisions_total{limiter="login",result="allowed"} [23]\n`, n.get(t, "/metrics").body)
	}

	for i := range 40 {
		assert.Equal(t, http.StatusOK, send(t, fronts[i%2], "GET /v1/a", "", "X-Api-Key: k").status)
		assert.Equal(t, http.StatusTooManyRequests, send(t, fronts[i/2%2], "POST /login", "").status)
	}
	for _, r := range relays {
		assert.Contains(t, []int32{1, 2, 3}, r.connections.Load(), "connections for about 45 checks")
	}

	for i, n := range gates {
		_ = relays[i].Close()
		assert.Zero(t, n.stop())
		want := g.whenDown
		if i == 0 && g.balances {
			want = http.StatusOK
		}
		for range 4 {
			assert.Equal(t, want, send(t, first, "GET /", "").status, "with %d down", i+1)
		}
	}
}

func TestNginxCanAdmitWhileLeasegateIsDown(t *testing.T) {
	t.Parallel()
	nginx.need(t)
	n := startGate(t, "--rules", rulesFile(t, "rules: [{name: a, match: {path: /login}, limit: blocked}]"), "--listen", freeAddress())
	front := nginx.start(t, [2]string{n.http, n.http}, "", "# To admit requests while no leasegate answers, add: ", "")
	assert.Equal(t, http.StatusTooManyRequests, send(t, front, "GET /login", "").status)
	n.stop()
	assert.Equal(t, reply{status: 200, body: "hello\n"}, withoutHeader(send(t, front, "GET /login", "")))
}
