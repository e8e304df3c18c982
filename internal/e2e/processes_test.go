//go:build unix

package e2e_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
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

// workerRedis, in the environment, turns the test binary into one node.
const workerRedis = "TOKENLEASE_TEST_WORKER_REDIS"

var workerLimit = lease.PerSecond(200).WithBurst(100)

func TestMain(m *testing.M) {
	if addr := os.Getenv(workerRedis); addr != "" {
		log.Fatal(work(addr))
	}
	harness.Main(m)
}

// work floods one key and prints when each admitted call began and ended, by the
// wall clock that all processes share. It ends when its parent stops reading.
func work(addr string) error {
	limiter, err := lease.New(redisstore.New(redis.NewClient(&redis.Options{Addr: addr})), harness.FleetName, workerLimit)
	for tick := time.Tick(2 * time.Millisecond); err == nil; <-tick {
		start := time.Now()
		if d, _ := limiter.Allow(context.Background(), harness.Key); d.Allowed {
			_, err = fmt.Println(start.UnixNano(), time.Now().UnixNano())
		}
	}
	return err
}

type worker struct {
	*os.Process
	done chan struct{}

	mu       sync.Mutex
	admitted harness.Calls
}

func startWorker(t *testing.T, addr string) *worker {
	binary, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(binary)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerRedis+"="+addr), t.Output()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	w := &worker{Process: cmd.Process, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.read(bufio.NewReader(out))
		assert.EqualError(t, cmd.Wait(), "signal: killed")
	}()
	t.Cleanup(w.kill)
	return w
}

func (w *worker) read(out io.Reader) {
	for {
		var start, end int64
		if _, err := fmt.Fscanln(out, &start, &end); err != nil {
			return
		}
		w.mu.Lock()
		w.admitted = append(w.admitted, harness.Call{
			Decision: lease.Decision{Allowed: true}, Cost: 1, Start: time.Unix(0, start), End: time.Unix(0, end),
		})
		w.mu.Unlock()
	}
}

func (w *worker) kill() {
	_ = w.Kill() // it may be dead already
	<-w.done
}

func admittedBy(workers ...*worker) (all harness.Calls) {
	for _, w := range workers {
		w.mu.Lock()
		all = append(all, w.admitted...)
		w.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b harness.Call) int { return a.End.Compare(b.End) })
	return all
}

func TestProcessesAreKilledAndStoppedUnderLoad(t *testing.T) {
	server := redistest.Real(t)
	f := harness.NewFleet(t, harness.SiteAt(server.Addr()), workerLimit)
	var workers []*worker
	for range 6 {
		workers = append(workers, startWorker(t, server.Addr()))
	}
	survivors, stopped, killed := workers[:2], workers[2:4], workers[4:]
	awaitShares := func(nodes int) {
		harness.Eventually(t, fmt.Sprint(nodes, " nodes share the rate"), func() bool {
			leases := f.Bucket(harness.Key).Leases
			return len(leases) == nodes && !slices.ContainsFunc(leases, func(l lease.Lease) bool {
				return l.Rate < 0.5*float64(workerLimit.Rate)/float64(nodes)
			})
		})
	}
	awaitShares(6)

	for i := range 2 {
		killed[i].kill()
		require.NoError(t, stopped[i].Signal(syscall.SIGSTOP))
	}
	from := time.Now().Add(2 * harness.DefaultTTL)
	const span = 2 * time.Second
	time.Sleep(time.Until(from.Add(span)))
	awaitShares(2)

	for _, w := range stopped {
		require.NoError(t, w.Signal(syscall.SIGCONT))
	}
	awaitShares(4)
	for _, w := range workers {
		w.kill()
	}

	// With their old third of the rate the survivors would have 133. The margin
	// below 400 is for a machine that stalls.
	inSpan := admittedBy(survivors...).Where(func(c harness.Call) bool { return c.Start.After(from) && c.End.Before(from.Add(span)) })
	harness.AssertBetween(t, 320, inSpan.Admitted(), 500, "the survivors' admissions in 2 s")
	assert.Zero(t, admittedBy(workers...).Over(workerLimit))
}
