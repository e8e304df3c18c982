// Package browsertest drives the built leasectl's console in Chromium, against a real Redis and real traffic.
//
// The tests skip without a chromium on the PATH, unless TOKENLEASE_REQUIRE_SERVERS is 1.
package browsertest

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

// binary is the leasectl under test.
var binary string

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	dir, err := os.MkdirTemp("", "leasectl")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "leasectl")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", binary).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building leasectl: %v\n%s", err, out))
	}
	m.Run()
}

// command returns a run of leasectl that no variable can point at another Redis.
func command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{}
	return cmd
}

func on(s *redistest.Server) string { return "--redis=redis://" + s.Addr() }

func leasectl(t *testing.T, s *redistest.Server, args ...string) string {
	t.Helper()
	out, err := command(append(args, on(s))...).CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
}

// startConsole returns the address that the console prints.
func startConsole(t *testing.T, flags ...string) string {
	cmd := command(append([]string{"console"}, flags...)...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait(), "Ctrl-C ends the console cleanly")
	})
	address, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(address)
}

func writeRules(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

var patient = lease.WithStoreTimeout(5 * time.Second)

// follower starts a node that follows the rules in Redis.
func follower(t *testing.T, s *redistest.Server) *leaserules.Enforcer {
	client := s.Client(t)
	enforcer, err := leaserules.FromRedis(redisstore.New(client), leaserules.NewRepository(client, redisstore.DefaultPrefix),
		leaserules.WithLimiterOptions(patient))
	require.NoError(t, err)
	t.Cleanup(func() { _ = enforcer.Close() })
	return enforcer
}

func limiter(t *testing.T, s *redistest.Server, name string, limit lease.Limit, options ...lease.Option) *lease.Limiter {
	lim, err := lease.New(redisstore.New(s.Client(t)), name, limit, append(options, patient)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

// admits sends a node one request with one attribute.
func admits(ctx context.Context, node *leaserules.Enforcer, name, value string) bool {
	var request leaserules.Request
	if request.Set(name, value) != nil {
		return false
	}
	checks, err := node.Checks(&request)
	if err != nil {
		return false
	}
	d, _ := lease.AllowAll(ctx, checks...)
	return d.Allowed
}

// keepCalling makes fifty calls a second until the test ends.
func keepCalling(t *testing.T, call func()) {
	var calling sync.WaitGroup
	t.Cleanup(calling.Wait)
	calling.Go(func() {
		for ticks := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-ticks {
			call()
		}
	})
}
