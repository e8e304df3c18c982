package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
)

// roleVariable makes the test binary a server, so that tests meet real processes and signals.
const roleVariable = "LEASEGATE_TEST_ROLE"

func TestMain(m *testing.M) {
	logging.Disable()
	switch os.Getenv(roleVariable) {
	case "gate":
		main()
	case "idle":
		serveNothing()
	default:
		m.Run()
	}
}

// A process is a server that ends with the test.
type process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

func startProcess(t testing.TB, cmd *exec.Cmd) *process {
	p := &process{cmd: cmd, logFile: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(p.logFile)
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // stop returns the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.stop(); t.Failed() {
			t.Logf("%s:\n%s", cmd, p.log())
		}
	})
	return p
}

// stop sends SIGTERM, and returns the exit status.
func (p *process) stop() int {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) log() string {
	text, _ := os.ReadFile(p.logFile)
	return string(text)
}

// A node is a leasegate, with its two addresses.
type node struct {
	*process
	http, grpc string
}

func startGate(t testing.TB, args ...string) *node { return startRole(t, "gate", args...) }

var listening = regexp.MustCompile(`(?s)protocol=gRPC address=(\S+).*protocol=HTTP address=(\S+)\n`)

func startRole(t testing.TB, role string, args ...string) *node {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	// The store timeout is long, so that a busy machine is not taken for an outage.
	cmd := exec.Command(self, append([]string{"--listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0", "--store-timeout", "20s"}, args...)...)
	cmd.Env = []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"}
	p := startProcess(t, cmd)
	harness.Eventually(t, "leasegate listens", func() bool { return listening.MatchString(p.log()) })
	addresses := listening.FindStringSubmatch(p.log())
	return &node{process: p, grpc: addresses[1], http: addresses[2]}
}

func rulesFile(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send takes a request as "METHOD TARGET", and headers as "Name: value". The target goes out as it is written.
func send(t testing.TB, address, line, body string, headers ...string) reply {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, "http://"+address+target, strings.NewReader(body))
	require.NoError(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, response.Header, string(text)}
}

func (n *node) get(t testing.TB, target string) reply { return send(t, n.http, "GET "+target, "") }

func (n *node) decide(t testing.TB, body string) reply {
	return send(t, n.http, "POST /v1/decide", body)
}

// check asks an endpoint about a login from an address.
func (n *node) check(t testing.TB, endpoint, forwardedFor string) reply {
	return send(t, n.http, "GET "+endpoint, "", "X-Forwarded-Method: POST", "X-Forwarded-Uri: /login", "X-Forwarded-For: "+forwardedFor)
}
