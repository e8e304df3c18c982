package targets

import (
	"fmt"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

const (
	ms = time.Millisecond
	// surges is the least share of ideal on traffic that changes faster than a lease lasts.
	surges = 0.985
)

// All returns the whole table.
func All() []Row {
	return slices.Concat(fastRows(), standingRows(), otherRows(), slowRows(), WaitingOnRedis(), waitingRows())
}

// The traffic that runs both with and without a standing lease.
var (
	users   = row("100,000 users, 50,000 requests/s, Zipf 1.1", 0.05).fleet(8, 10, 20, ms).keys(100_000, 1.1)
	tenants = row("200 tenants, each at 0.5x", 0.5).fleet(50, 500, 500, 5*ms).keys(200, 0)
)

func standingRows() []Row {
	return []Row{users.want(0.995, 300).standing(), tenants.want(0.999, 40).standing()}
}

// fastRows returns limits of many tokens a second, each with its own target.
func fastRows() []Row {
	floods := traffic.Floods(4*time.Second, time.Second, 0.05, 5)
	wave := traffic.Wave(20*time.Second, 0.2, 1.8)
	return []Row{
		row("0.8x, even", 0.8).burst(10_000).want(0.999, 2),
		row("2x, even", 2).burst(10_000).want(0.99, 2),
		row("0.8x, even", 0.8).want(0.999, 2.5),
		row("0.8x, skewed", 0.8).skew(0.9, 0).want(0.999, 2.5),
		row("2x, even", 2).want(0.99, 2.5),
		row("2x, skewed", 2).skew(0.9, 0).want(0.99, 3),
		row("2x, the hot node changes every 1s", 2).skew(0.9, time.Second).want(0.99, 5),
		row("floods: 5x for 1s in 4s, else 0.05x", 1).shape(floods).want(0.95, 15),
		row("wave: 0.2x to 1.8x in 20s", 1).shape(wave).want(0.97, 6),
		row("0.8x, even", 0.8).burst(100).want(0.98, 10),
		row("10x, even", 10).want(0.99, 1),
		row("0.8x, even", 0.8).fleet(1000, 1_000_000, 1_000_000, ms).want(0.999, 3),
		users.want(0.995, 600),
		tenants.want(0.995, 400),
		row("0.8x, costs 1 to 10", 0.8).costs(10).want(0.995, 20),
		row("floods: 10x for 200ms in 1.5s, else 0.1x", 1).shape(traffic.Floods(1500*ms, 200*ms, 0.1, 10)).want(surges, pureRedis),
		row("wave: 0.5x to 1.3x in 3s", 1).shape(traffic.Wave(3*time.Second, 0.5, 1.3)).want(surges, pureRedis),
	}
}

// otherRows returns shapes with no target of their own. They show whether leases
// are sized well in general, or only for the traffic that has targets.
func otherRows() []Row {
	return []Row{
		row("0.95x, even", 0.95),
		row("1x, even", 1),
		row("1.05x, even", 1.05),
		row("1.2x, skewed", 1.2).skew(0.9, 0),
		row("0.1x, even", 0.1),
		row("2x, costs 1 to 10", 2).costs(10),
		row("0.8x, costs 1 to 1,000", 0.8).fleet(8, 1_000_000, 100_000, ms).costs(1000),
		row("3x, skewed, costs 1 to 500", 3).fleet(12, 200_000, 50_000, 2*ms).skew(0.7, 0).costs(500),
		row("0.9x, even", 0.9).fleet(1, 2000, 200, ms),
		row("3x, even", 3).fleet(2, 500, 100, ms/5),
		row("0.7x, even", 0.7).fleet(3, 100, 100, ms),
		row("5x, even", 5).fleet(16, 50, 100, ms),
		row("0.7x, skewed", 0.7).fleet(32, 30_000, 3000, 2*ms).skew(0.5, 0),
		row("1.5x, even", 1.5).fleet(100, 20_000, 5000, ms),
		row("0.8x, even", 0.8).fleet(8, 10_000, 1000, 20*ms),
		row("2x, skewed", 2).fleet(5, 4000, 2000, 50*ms).skew(0.9, 0),
		row("2x, even", 2).burst(100),
		row("0.8x, even", 0.8).burst(10),
		row("0.8x, the hot node changes every 3s", 0.8).skew(0.9, 3*time.Second),
		row("1.5x, the hot node changes every 300ms", 1.5).fleet(4, 6000, 1500, ms).skew(0.8, 300*ms),
		row("floods: 2x for 3s in 11s, else none", 1).fleet(20, 5000, 2500, 3*ms).shape(traffic.Floods(11*time.Second, 3*time.Second, 0, 2)),
		row("wave: 0 to 3x in 45s", 1).fleet(24, 3000, 600, ms).shape(traffic.Wave(45*time.Second, 0, 3)),
		row("2,000 users, 4,000 requests/s, Zipf 0.9", 0.04).fleet(4, 50, 100, ms).keys(2000, 0.9),
		row("20 tenants, each at 1.5x", 1.5).fleet(10, 200, 400, 2*ms).keys(20, 0),
		row("1,000,000 users, 1,000 requests/s", 0.0001).fleet(8, 10, 20, ms).keys(1_000_000, 0),
	}
}

// The targets of workers that always wait.
const (
	fair, veryFair = 0.6, 0.8
	// Without leases each wait takes one call, and a few take two.
	leased, unleased = 20, 1100
)

// WaitingOnRedis returns the rows that "bench speed" also runs on a real server.
func WaitingOnRedis() []Row {
	return []Row{
		waiting(8, lease.PerSecond(1000).WithBurst(1), 4, 1, 3*time.Second).wantShared(fair, unleased),
		waiting(8, lease.PerSecond(30_000).WithBurst(600), 4, 1, 3*time.Second).wantShared(fair, leased),
	}
}

// waitingRows returns more fleets whose workers always wait for their next token.
func waitingRows() []Row {
	rows := []Row{
		waiting(4, lease.PerSecond(500).WithBurst(1), 4, 1, 3*time.Second).wantShared(fair, unleased),
		waiting(4, lease.PerSecond(30_000).WithBurst(600), 1, 1, 3*time.Second).wantShared(fair, leased),
		waiting(4, lease.PerSecond(400_000), 250, 50, 5*time.Second).wantShared(fair, leased),
		waiting(4, lease.PerSecond(50).WithBurst(1), 50, 1, 30*time.Second).wantShared(fair, unleased),
		waiting(4, lease.PerSecond(1000).WithBurst(100), 2, 60, 10*time.Second).wantShared(fair, unleased),
		waiting(3, lease.PerMinute(20).WithBurst(1), 1, 1, 3*time.Minute).wantShared(fair, 20_000),
		waiting(8, lease.PerSecond(2000).WithBurst(30), 3, 1, 2*time.Second).wantShared(fair, unleased),
	}
	// A dozen nodes share a burst of a few dozen, so a lease holds only a token or two.
	for _, c := range []struct{ rate, workers int }{{50, 1}, {100, 1}, {100, 4}, {100, 16}, {1000, 4}} {
		for _, burst := range []int{24, 36, 48} {
			rows = append(rows, waiting(12, lease.PerSecond(c.rate).WithBurst(burst), c.workers, 1, 20*time.Second).wantShared(veryFair, unleased))
		}
	}
	return rows
}

// row returns Poisson traffic that asks each key for load times its rate.
func row(name string, load float64) Row {
	return Row{Group: Other, Traffic: name, Target: Target{Calls: pureRedis}, load: load}.fleet(8, 10_000, 1000, ms)
}

func (r Row) fleet(nodes, rate, burst int, roundTrip time.Duration) Row {
	r.Nodes, r.Limit, r.RoundTrip = nodes, lease.PerSecond(rate).WithBurst(burst), roundTrip
	return r
}

func (r Row) burst(n int) Row {
	r.Limit.Burst = n
	return r
}

func (r Row) skew(share float64, rotate time.Duration) Row {
	r.spec.Skew, r.spec.Rotate = share, rotate
	return r
}

func (r Row) shape(s traffic.Shape) Row {
	r.spec.Shape = s
	return r
}

func (r Row) keys(n int, zipf float64) Row {
	r.spec.Keys, r.spec.Zipf = n, zipf
	return r
}

func (r Row) costs(most int) Row {
	r.spec.MaxCost = most
	return r
}

func (r Row) want(share, calls float64) Row {
	r.Group, r.Target = Fast, Target{ShareOfIdeal: share, Calls: calls}
	return r
}

func (r Row) standing() Row {
	r.Group = Standing
	return r
}

func waiting(nodes int, limit lease.Limit, workers, cost int, duration time.Duration) Row {
	return Row{
		Group: Waiting, Nodes: nodes, Limit: limit, RoundTrip: ms, duration: duration,
		Traffic: fmt.Sprintf("%d waiting on each node, cost %d", workers, cost),
		Waiters: sim.Waiters{PerNode: workers, Cost: cost},
	}
}

func (r Row) wantShared(fairness, calls float64) Row {
	r.Target = Target{ShareOfIdeal: 0.97, Calls: calls, Fairness: fairness}
	return r
}
