package transport

import (
	"context"
	"math"
	"time"
)

// A timeout should measure the store, and not this process. When the process is
// stopped, or other goroutines fill its cores, a reply can lie unread for longer
// than the timeout though the store is healthy. So timeouts count only running
// time: the time in which the process was able to run.
//
// To tell that time from the rest, whoever waits for a timeout checks in several
// times during it. It sleeps, and then yields. The yield matters because Go runs a
// timer's goroutine ahead of the others that are ready, while a goroutine that the
// network wakes goes behind them, as one that yields does. The time by which the
// check ends late is time in which a worker could not have read a reply either.
const (
	// checksPerTimeout is therefore also about how many turns on a core a starved
	// worker gets before it times out. A round trip on a new connection needs up to a
	// dozen: the dial, TLS, go-redis's handshake, and loading the script.
	checksPerTimeout = 16
	// timerSlack is how late a check may be in a healthy process, where Go's timers
	// are exact to about a millisecond.
	timerSlack = 2 * time.Millisecond

	never = time.Duration(math.MaxInt64)
)

// lostTime is the part of a check's lateness that does not count as running time.
func lostTime(late time.Duration) time.Duration { return max(late, timerSlack) - timerSlack }

// alarmClock keeps a shard's running time, and has one timer for all its deadlines.
// The alarm is only ever moved to an earlier time, so a sync that returns in time
// costs no work on a timer. The shard queue's lock guards it.
type alarmClock struct {
	origin time.Time
	ring   func()

	timer    *time.Timer
	alarm    time.Duration // in running time, or never
	lost     time.Duration // since origin
	lastLost time.Duration // by the latest ring
}

// now is the running time. It stands still while the alarm is overdue.
func (c *alarmClock) now() time.Duration {
	now := time.Since(c.origin) - c.lost
	return now - lostTime(now-c.alarm)
}

// ringBy makes the alarm ring no later than the given time.
func (c *alarmClock) ringBy(at time.Duration) {
	if at >= c.alarm {
		return
	}
	wait := at - c.now()
	c.alarm = at
	if c.timer == nil {
		c.timer = time.AfterFunc(wait, c.ring)
	} else {
		c.timer.Reset(wait)
	}
}

// acknowledge clears the alarm that has rung, and lets the clock run on.
func (c *alarmClock) acknowledge() {
	c.lastLost = lostTime(time.Since(c.origin) - c.lost - c.alarm)
	c.lost += c.lastLost
	c.alarm = never
}

// realDeadline estimates when a timeout that starts now will end, if the process
// stays as starved as it is.
func (c *alarmClock) realDeadline(timeout time.Duration, now time.Time) time.Time {
	return now.Add(timeout + checksPerTimeout*c.lastLost)
}

func (c *alarmClock) stop() {
	if c.timer != nil {
		c.timer.Stop()
	}
}

// countDown returns a context that ends with the given cause after d of running
// time. If restartedAt is not nil, the count starts again from the instant that it
// returns. The cancel function waits for the goroutine that counts.
func (t *Transport) countDown(
	parent context.Context, d time.Duration, restartedAt func() time.Time, cause func() error,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	done, checkedAt := make(chan struct{}), time.Now()
	go func() {
		defer close(done)
		for left := d; left > 0; {
			step := min(left, t.checkInterval())
			select {
			case <-ctx.Done():
				return
			case <-time.After(step):
			}
			t.config.Yield()
			now := time.Now()
			passed := now.Sub(checkedAt)
			ran := passed - lostTime(passed-step)
			left -= ran
			if restartedAt != nil {
				if at := restartedAt(); !at.Before(checkedAt) {
					left = d - min(ran, now.Sub(at))
				}
			}
			checkedAt = now
		}
		cancel(cause())
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}

func (t *Transport) checkInterval() time.Duration { return t.config.Timeout / checksPerTimeout }
