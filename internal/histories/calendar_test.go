package histories

import (
	"context"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

const (
	leasedAtReset  state = "lease held just before the reset"
	troubleAtReset state = "trouble across the reset"
	waitedForReset state = "waiter admitted by the reset"
	toldOfReset    state = "refusal that names the reset"
)

// A calendarCase is a reset and the length of the period that it starts, worked out by hand.
type calendarCase struct {
	every       lease.Period
	zone, reset string
	length      time.Duration
}

var calendarCases = []calendarCase{
	{lease.Daily, "UTC", "2000-01-02T00:00:00Z", day},
	{lease.Daily, "America/New_York", "2031-03-09T05:00:00Z", 23 * time.Hour},
	{lease.Daily, "America/Sao_Paulo", "2018-11-04T03:00:00Z", 23 * time.Hour},
	{lease.Monthly, "Asia/Kolkata", "2032-01-31T18:30:00Z", 29 * day},
	{lease.Monthly, "Europe/Berlin", "1999-09-30T22:00:00Z", 31*day + time.Hour},
}

// A calendarFleet has one reset early in its history, on a clock that the nodes do not share.
type calendarFleet struct {
	*fleet
	reset, nextReset time.Duration
	// doubt is how far from the reset a node may believe it to be.
	doubt time.Duration
}

func newCalendarFleet(h *history) *calendarFleet {
	c := pick(h.dice, calendarCases...)
	zone, err := time.LoadLocation(c.zone)
	h.must("LoadLocation", err)
	instant, err := time.Parse(time.RFC3339, c.reset)
	h.must("Parse", err)
	f := &calendarFleet{fleet: newFleet(h, h.quota(), roomy, lease.WithReset(c.every, zone))}
	f.reset = spread(h.dice, 500*time.Millisecond, 6*time.Second).Truncate(time.Microsecond)
	f.nextReset, f.doubt = f.reset+c.length, f.roundTrip+2*time.Microsecond
	f.store = redisstore.New(luaredis.New(func() time.Time { return instant.Add(h.now() - f.reset) }))
	h.describe("%+v, at %v", c, f.reset)
	// A node goes by its own clock until it has heard from the store.
	for _, n := range f.nodes {
		f.running.Go(func() { _, _ = n.main.Allow(context.Background(), "stranger") })
	}
	f.running.Wait()
	return f
}

// spentSinceReset returns the least and the most that the calls can have
// spent in the new period. A call that was under way at the reset may count in either.
func (f *calendarFleet) spentSinceReset() (least, most int) {
	for _, c := range f.calls {
		switch spent := c.spent(); {
		case c.end < f.reset-f.doubt:
		case c.start >= f.reset:
			least, most = least+spent, most+spent
		default:
			least, most = least+min(0, spent), most+max(0, spent)
		}
	}
	return least, most
}

// play makes calls on both sides of the reset.
func (f *calendarFleet) play(faults []fault) {
	verbs, unrefunded := f.mix(wait, charge, refund, allowAll), 0
	seen := 0
	next := func(on *node, n int) {
		c := f.newCall(pick(f.dice, verbs...), on, n)
		if c.verb == refund && f.now() >= f.reset {
			// Only what the store has booked in this period is refunded, so that no refund meets a full quota.
			f.ledger.mu.Lock()
			for ; seen < len(f.calls); seen++ {
				if earlier := f.calls[seen]; earlier.start >= f.reset && earlier.admitted() && earlier.end > earlier.start {
					unrefunded += earlier.n
				}
			}
			f.ledger.mu.Unlock()
			c.n = min(n, unrefunded)
			unrefunded -= c.n
		}
		if len(faults) > 0 && f.oneIn(60) {
			f.disturb(pick(f.dice, faults...), len(f.nodes))
		}
		f.running.Go(func() { f.do(c) })
	}
	watcher := time.AfterFunc(f.reset-f.now()-10*time.Millisecond, func() {
		if b, err := f.store.Inspect(context.Background(), mainName, key); err == nil && len(b.Leases) > 0 {
			f.reach(leasedAtReset)
		}
	})
	defer watcher.Stop()
	for range 2 {
		for on, n := range f.traffic(250) {
			if next(on, n); f.now() > f.reset+time.Hour {
				return
			}
		}
		f.sleepUntil(f.reset - spread(f.dice, time.Millisecond, ttl))
	}
	f.sleepUntil(f.reset)
}

// checkNeverOver checks each period's admissions against its quota and its refunds.
func (f *calendarFleet) checkNeverOver() {
	var before, after int
	for _, c := range f.calls {
		spent := c.spent()
		if c.verb == charge {
			continue
		}
		if c.end < f.reset || spent < 0 && c.start < f.reset {
			before += spent
		}
		if c.start >= f.reset || spent < 0 && c.end >= f.reset-f.doubt {
			after += spent
		}
	}
	if max(before, after) > f.limit.Burst {
		f.failf("%d tokens were admitted before the reset and %d after it", before, after)
	}
}

// checkAdvice checks that decisions name the reset, and that the new period refuses nobody early.
func (f *calendarFleet) checkAdvice(healthy bool) {
	for _, c := range f.calls {
		if c.verb == wait && c.admitted() && c.start < f.reset-ttl/8 && c.end >= f.reset && c.end < f.reset+ttl/50 {
			f.reach(waitedForReset)
		}
		if !c.decided() || c.Name != mainName {
			continue
		}
		names := func(reset time.Duration) bool {
			return c.end+c.ResetAfter >= reset && c.start+c.ResetAfter <= reset+2*f.doubt
		}
		named := c.start < f.reset+f.doubt && names(f.reset) || c.end >= f.reset-f.doubt && names(f.nextReset)
		if !named || c.RetryAfter > c.ResetAfter {
			f.failAt(c.end, "%v has the wrong advice, with a reset after %v", c, c.ResetAfter)
		}
		if !c.Allowed && c.RetryAfter == c.ResetAfter {
			f.reach(toldOfReset)
		}
		if !c.Allowed && healthy && c.start >= f.reset {
			// Tokens may be missing for any call that was not plainly refused, and no refund is counted on.
			asked := 0
			for _, other := range f.calls {
				if other.start <= c.end && other.end >= f.reset-f.doubt && other.verb != refund && (other.admitted() || !other.decided()) {
					asked += other.n
				}
			}
			if asked+c.n <= f.limit.Burst*9/10 {
				f.failAt(c.end, "%v was refused when at most %d tokens had gone since the reset", c, asked)
			}
		}
	}
}

func TestNothingCrossesACalendarReset(t *testing.T) {
	explore(t, func(h *history) {
		f := newCalendarFleet(h)
		var faults []fault
		if h.oneIn(2) {
			faults, f.doubt = []fault{lostRequest, lostReply, runTwice, runLate, frozen, cut}, storeTimeout
		}
		f.play(faults)
		f.calm()
		if f.clearAt(f.reset-ttl) > f.reset {
			f.reach(troubleAtReset)
		}
		time.Sleep(quiet)

		f.checkNeverOver()
		f.checkAdvice(faults == nil)
		least, most := f.spentSinceReset()
		level, _ := f.stored(f.limit)
		if spent := f.limit.Burst - int(level); spent < least || spent > most {
			f.failf("the store has booked %d tokens since the reset, and the calls spent %d to %d", spent, least, most)
		}
		d, err := f.anyNode().main.Peek(context.Background(), key)
		if f.must("Peek", err); d.Remaining != max(0, int(level)) {
			f.failf("Peek shows %d tokens on an idle key that holds %v", d.Remaining, level)
		}
		f.stop()

		f.sleepUntil(f.nextReset + time.Second)
		if b, err := f.store.Inspect(context.Background(), mainName, key); err != nil || b.Stored {
			f.failf("the idle key outlived its period: %+v, %v", b, err)
		}
	}, leasedAtReset, troubleAtReset, toldOfReset, waitedForReset, leased, evicted)
}
