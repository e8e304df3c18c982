package targets

import (
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/internal/traffic"
	"github.com/tokenlease/tokenlease/lease"
)

const (
	us  = time.Microsecond
	day = 24 * time.Hour
)

// slowRows returns limits whose burst takes a minute or more to refill, or never
// does. A token that sits in the wrong node's lease is missed for a long time there.
func slowRows() []Row {
	return []Row{
		slow(3, lease.PerMinute(10)).firstBurst(10, ms),
		slow(4, lease.PerMinute(100)).firstBurst(100, 10*us),
		slow(4, lease.PerMinute(100)).firstBurst(100, 2*ms),
		slow(4, lease.PerMinute(100)).firstBurst(100, 50*ms),
		slow(1, lease.PerMinute(100)).firstBurst(100, 2*ms),
		slow(16, lease.PerHour(256)).firstBurst(256, 500*us),
		slow(2, lease.Quota(50)).firstBurst(50, 5*ms),
		slow(8, lease.PerMinute(1000)).firstBurst(880, 100*us),
		slow(8, lease.PerMinute(1000)).firstBurst(880, 5*ms),
		slow(50, lease.PerHour(5000)).firstBurst(4490, 200*us),
		slow(5, lease.PerDay(300)).firstBurst(269, 20*ms),
		slow(12, lease.PerDay(50_000)).firstBurst(44_990, 50*us),
		slow(8, lease.Quota(1_000_000)).firstBurst(900_000, 10*us),

		slow(2, lease.PerMinute(10)).insidePromise(time.Hour),
		slow(4, lease.PerMinute(100)).insidePromise(5 * time.Minute),
		slow(3, lease.PerMinute(600).WithBurst(60)).insidePromise(2 * time.Minute),
		slow(8, lease.PerMinute(6000)).insidePromise(time.Minute),
		slow(50, lease.PerMinute(60_000)).insidePromise(10 * time.Second),
		slow(1, lease.PerHour(1000)).insidePromise(time.Minute),
		slow(6, lease.PerHour(100_000)).insidePromise(time.Minute),
		slow(20, lease.PerDay(1000)).insidePromise(2 * day),
		slow(10, lease.PerDay(1_000_000)).insidePromise(time.Minute),
		slow(3, lease.Quota(10_000)).insidePromise(30 * time.Second),

		slow(3, lease.PerMinute(10)).overLimit(3, time.Hour),
		slow(4, lease.PerMinute(100)).overLimit(2, 10*time.Minute),
		slow(1, lease.PerMinute(100)).overLimit(20, 2*time.Minute),
		slow(8, lease.PerMinute(6000)).overLimit(3, 2*time.Minute),
		slow(50, lease.PerHour(1000)).overLimit(2, 2*time.Hour),
		slow(8, lease.PerHour(5000)).overLimit(200, time.Minute),
		slow(5, lease.PerDay(500)).overLimit(2, 3*day),
		slow(12, lease.PerDay(1_000_000)).overLimit(5000, 30*time.Second),

		slow(3, lease.Quota(10)).twiceOver(ms),
		slow(4, lease.Quota(100)).twiceOver(2 * ms),
		slow(1, lease.Quota(1000)).twiceOver(100 * us),
		slow(3, lease.Quota(1000)).twiceOver(20 * ms),
		slow(50, lease.Quota(10_000)).twiceOver(200 * us),
		slow(8, lease.Quota(1_000_000)).twiceOver(10 * us),
	}
}

func slow(nodes int, limit lease.Limit) Row {
	// The spare calls let each node take, renew and return one lease that saves nothing.
	target := Target{ShareOfIdeal: 0.99, Calls: pureRedis, SpareCalls: 3}
	return Row{Group: Slow, Nodes: nodes, Limit: limit, RoundTrip: ms, Target: target}
}

// paced spreads so many calls evenly over a duration, each to a random node.
func (r Row) paced(calls int, duration time.Duration) Row {
	r.spec, r.duration = traffic.Spec{Paced: true, Rate: float64(calls) / duration.Seconds()}, duration
	return r
}

// firstBurst is a new client that quickly spends all that it is promised.
func (r Row) firstBurst(calls int, gap time.Duration) Row {
	r.Traffic = fmt.Sprintf("a first burst of %d calls, %v apart", calls, gap)
	return r.paced(calls, time.Duration(calls)*gap)
}

// insidePromise is a steady client whose last call all but empties a bucket with
// 90% of the rate, and the burst less the slack.
func (r Row) insidePromise(duration time.Duration) Row {
	perSecond, burst := float64(r.Limit.Rate), float64(r.Limit.Burst)
	calls := int(burst-oracle.Slack(perSecond, burst)+0.9*perSecond*duration.Seconds()) - 1
	r.Traffic = fmt.Sprintf("just inside the promise: %d calls in %v", calls, duration)
	return r.paced(calls, duration)
}

// overLimit is Poisson traffic at a multiple of the rate, which empties the bucket.
func (r Row) overLimit(load float64, duration time.Duration) Row {
	r.Traffic = fmt.Sprintf("%gx for %v", load, duration)
	r.load, r.duration = load, duration
	return r
}

// twiceOver asks for a quota twice over, and must get every token of it.
func (r Row) twiceOver(gap time.Duration) Row {
	r.Traffic = fmt.Sprintf("twice the quota, %v apart", gap)
	r.Target.ShareOfIdeal = 1
	calls := 2 * r.Limit.Burst
	return r.paced(calls, time.Duration(calls)*gap)
}
