package drive_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

const ms = time.Millisecond

// evenLoad offers two nodes 1,000 requests a second in turn, against 500 a second.
func evenLoad(d time.Duration) drive.Load {
	load := drive.Load{Limit: lease.PerSecond(500).WithBurst(100), Duration: d, Callers: 4}
	for i := range int(d / ms) {
		load.Arrivals = append(load.Arrivals, traffic.Arrival{At: time.Duration(i) * ms, Node: i % 2, N: 1})
	}
	return load
}

// run drives two nodes that decide as allow says, given the time since the start.
func run(t *testing.T, load drive.Load, allow func(node int, at time.Duration) (bool, error)) *drive.Result {
	start, nodes := time.Now(), make([]drive.Node, 2)
	for i := range nodes {
		nodes[i] = drive.Node{
			Network: faultnet.New(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }),
			Node: testbed.Node{
				Allow:     func(context.Context, string) (bool, error) { return allow(i, time.Since(start)) },
				CrashLoss: func() float64 { return 40 },
			},
		}
	}
	result, err := load.Run(t.Context(), nodes)
	require.NoError(t, err)
	return result
}

func TestScoresAgainstOneCentralBucket(t *testing.T) {
	for burst, want := range map[int]struct{ admitted, over float64 }{100: {599, 0}, 130: {629, 30}, 40: {539, 0}} {
		synctest.Test(t, func(t *testing.T) {
			bucket := rate.NewLimiter(500, burst)
			r := run(t, evenLoad(time.Second), func(int, time.Duration) (bool, error) { return bucket.Allow(), nil })
			assert.EqualValues(t, 1000, r.Decisions())
			assert.InDelta(t, 599, r.IdealAdmitted, 1)
			assert.InDelta(t, want.admitted, r.Admitted, 1)
			assert.InDelta(t, want.over, r.Over, 0.5)
			assert.Zero(t, r.Shed)
		})
	}
}

func TestSlowContenderShedsAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, evenLoad(10*time.Second), func(int, time.Duration) (bool, error) {
			time.Sleep(20 * ms) // 8 callers manage 400 a second
			return false, nil
		})
		assert.InDelta(t, 10*time.Second+drive.Patience, r.Elapsed, float64(25*ms))
		assert.InDelta(t, 400*10.25, r.Decisions(), 10)
		assert.EqualValues(t, 10_000, r.Decisions()+r.Shed)
		assert.InEpsilon(t, 20*ms, time.Duration(r.Latency.ValueAtPercentile(99)), 0.01)
	})
}

func TestFlatOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := drive.Load{Limit: lease.PerSecond(500).WithBurst(100), Duration: time.Second, Callers: 4, FlatOut: true}
		bucket := rate.NewLimiter(250, 50)
		r := run(t, load, func(int, time.Duration) (bool, error) {
			time.Sleep(ms)
			return bucket.Allow(), nil
		})
		assert.EqualValues(t, 8000, r.Decisions())
		assert.InDelta(t, 0.5, r.ShareOfIdeal(), 0.005)
	})
}

func TestCrashCountsStrandedTokensAndMovesTheTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := evenLoad(2 * time.Second)
		load.Fault = drive.Crash
		var stranded atomic.Int64
		bucket := rate.NewLimiter(500, 100)
		r := run(t, load, func(node int, at time.Duration) (bool, error) {
			if node == 0 && at >= time.Second {
				return stranded.Add(1) <= 25, nil
			}
			return bucket.Allow(), nil
		})
		assert.Equal(t, drive.Loss{Bound: 40, Lost: 25}, r.Loss)
		assert.EqualValues(t, 2000, r.Decisions())
		assert.InDelta(t, r.IdealAdmitted, r.Admitted, 1, "stranded tokens are not admissions")
		recovery, ok := load.Recovery(r)
		assert.True(t, ok)
		assert.LessOrEqual(t, recovery, 2*ms)
	})
}

func TestRecoveryWaitsForEveryNodeAndForTheRate(t *testing.T) {
	down := errors.New("down")
	// The freeze lasts from 1 s to 3 s of a 5 s run.
	for name, c := range map[string]struct {
		works    func(node int, at time.Duration) bool
		recovery time.Duration // 0 is never
	}{
		"one node is late": {func(node int, at time.Duration) bool { return at >= 3*time.Second+time.Duration(node)*700*ms }, 700 * ms},
		"a trickle at first": {func(_ int, at time.Duration) bool {
			return at >= 4*time.Second || at >= 3*time.Second && at%(100*ms) < 2*ms
		}, 980 * ms},
		"one node never": {func(node int, at time.Duration) bool { return at >= 3*time.Second && node == 0 }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				load := evenLoad(5 * time.Second)
				load.Limit, load.Fault = lease.PerSecond(2000), drive.Freeze
				r := run(t, load, func(node int, at time.Duration) (bool, error) {
					if at < 1500*ms || c.works(node, at) {
						return true, nil
					}
					return false, down
				})
				recovery, ok := load.Recovery(r)
				assert.Equal(t, c.recovery != 0, ok)
				assert.InDelta(t, c.recovery, recovery, float64(15*ms))
				assert.InDelta(t, 0.25, load.ShareInFault(r), 0.001)
				assert.Equal(t, r.Admitted, r.Decisions(), "an error is no decision")
				assert.Equal(t, 5000-r.Admitted, r.Failed)
				assert.ErrorIs(t, r.Err, down)
			})
		})
	}
}

func TestCancelEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		node := drive.Node{Network: faultnet.New(nil), Node: testbed.Node{Allow: func(context.Context, string) (bool, error) { return true, nil }}}
		start := time.Now()
		_, err := evenLoad(time.Minute).Run(ctx, []drive.Node{node, node})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
	})
}
