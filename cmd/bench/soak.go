package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/speed"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

type soakFlags struct {
	redis                    string
	duration                 time.Duration
	nodes, requests, maxKeys int
}

func newSoakCommand() *cobra.Command {
	var f soakFlags
	cmd := &cobra.Command{
		Use:   "soak --redis URL",
		Short: "Run a fleet on ever-changing keys, and check that memory and goroutines stay flat",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.redis, "redis", "", redisHelp)
	flags.DurationVar(&f.duration, "duration", 10*time.Minute, "of the run")
	flags.IntVar(&f.nodes, "nodes", 4, "limiters in the fleet, each with its own client")
	flags.IntVar(&f.requests, "requests", 10_000, "a second, to the whole fleet")
	flags.IntVar(&f.maxKeys, "max-keys", 1000, "WithMaxKeys of each node")
	return cmd
}

const (
	soakSamples = 21 // three thirds, each with a median
	soakCallers = 8  // on each node
	soakRow     = "| %8s | %12s | %9s | %7s | %7s | %10s | %7s | %10s |\n"
)

func (f *soakFlags) run(ctx context.Context, out io.Writer) error {
	if min(f.nodes, f.requests, f.maxKeys) < 1 || f.duration < 100*time.Millisecond {
		return errors.New("--nodes, --requests and --max-keys must be at least 1, and --duration at least 100ms")
	}
	if f.redis == "" {
		return errors.New("give --redis URL: miniredis remembers every key that it has seen, on the heap that is measured")
	}
	server, err := testbed.Open(ctx, f.redis)
	if err != nil {
		return err
	}
	defer server.Close()
	prefix, fleet := server.NewPrefix(), make([]*lease.Limiter, f.nodes)
	for i := range fleet {
		rdb := redis.NewClient(server.Options(nil))
		defer rdb.Close()
		// Popular keys get about twice this limit, so they are leased and refused.
		limit := lease.PerSecond(max(1, f.requests/(4*popularKeys)))
		if fleet[i], err = testbed.NewLimiter(redisstore.New(rdb, redisstore.WithPrefix(prefix)), "soak", limit, lease.WithMaxKeys(f.maxKeys)); err != nil {
			return err
		}
		defer fleet[i].Close()
	}

	var (
		callers sync.WaitGroup
		// Callers pause during a sample, because memory allocated during a garbage
		// collection would count as live.
		sampling sync.RWMutex
	)
	ctx, stop := context.WithCancel(ctx)
	defer callers.Wait()
	defer stop()
	start, pace := time.Now(), rate.NewLimiter(rate.Limit(f.requests), f.nodes*soakCallers)
	for i := range f.nodes * soakCallers {
		callers.Go(func() {
			for pace.Wait(ctx) == nil {
				sampling.RLock()
				_, _ = fleet[i%f.nodes].Allow(ctx, changingKey(time.Since(start))) // Stats counts the results
				sampling.RUnlock()
			}
		})
	}

	fmt.Fprintf(out, "%d nodes, up to %s requests a second on changing keys, on %s.\n\n", f.nodes, report.Number(f.requests), server)
	fmt.Fprintf(out, soakRow, "time", "decisions", "failed", "keys", "leases", "evictions", "heap MB", "goroutines")
	fmt.Fprintf(out, soakRow, "---", "---", "---", "---", "---", "---", "---", "---")
	var (
		heap, goroutines []float64
		total            lease.Stats
	)
	for i := range soakSamples {
		select {
		case <-time.After(time.Until(start.Add(f.duration / soakSamples * time.Duration(i+1)))):
		case <-ctx.Done():
			return ctx.Err()
		}
		sampling.Lock()
		heap, goroutines = append(heap, float64(speed.LiveHeap())/1e6), append(goroutines, float64(runtime.NumGoroutine()))
		sampling.Unlock()
		total = fleetStats(fleet)
		fmt.Fprintf(out, soakRow, report.Duration(time.Since(start)), report.Number(total.Local+total.Remote), report.Number(total.Failed),
			report.Number(total.Keys), report.Number(total.Leases), report.Number(total.Evictions),
			report.Number(heap[i]), report.Number(goroutines[i]))
	}
	fmt.Fprintln(out)
	if total.Failed > total.Allowed+total.Refused {
		return errors.New("most calls failed, so the run shows nothing")
	}
	// The slack allows for a few connections' buffers, and a sync in flight on each node.
	return errors.Join(checkFlat(out, "the heap, in MB,", heap, 0.5), checkFlat(out, "the number of goroutines", goroutines, float64(f.nodes)))
}

const popularKeys = 4

// changingKey returns a new key half the time, and otherwise one of a few popular
// keys, each of which stays popular for a few seconds.
func changingKey(at time.Duration) string {
	if rand.N(2) == 0 {
		return "once:" + strconv.FormatUint(rand.Uint64(), 36)
	}
	return "popular:" + strconv.Itoa(int(at/time.Second)+rand.N(popularKeys))
}

// fleetStats adds up the counters that the soak prints.
func fleetStats(fleet []*lease.Limiter) (total lease.Stats) {
	for _, lim := range fleet {
		s := lim.Stats()
		total.Allowed += s.Allowed
		total.Refused += s.Refused
		total.Failed += s.Failed
		total.Local += s.Local
		total.Remote += s.Remote
		total.Keys += s.Keys
		total.Leases += s.Leases
		total.Evictions += s.Evictions
	}
	return total
}

// checkFlat compares the last third of the samples with the middle one, since
// in the first the tables fill. They may differ by a tenth and the slack.
func checkFlat(out io.Writer, what string, samples []float64, slack float64) error {
	third := len(samples) / 3
	middle, last := speed.Median(samples[third:2*third]), speed.Median(samples[2*third:])
	change := fmt.Sprintf("%s went from %s in the middle third to %s in the last", what, report.Number(middle), report.Number(last))
	if last > 1.1*middle+slack {
		return fmt.Errorf("not flat: %s", change)
	}
	_, err := fmt.Fprintf(out, "Flat: %s.\n", change)
	return err
}
