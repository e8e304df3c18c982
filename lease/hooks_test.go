package lease_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// eventLog collects events from any goroutine. As a logger it keeps each line's
// message, limiter, hook and count of missed events.
type eventLog struct {
	slog.Handler
	before func(event string) // may block or panic

	mu     sync.Mutex
	events []string
}

func (e *eventLog) add(event string) {
	if e.before != nil {
		e.before(event)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, event)
}

func (e *eventLog) all() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.events)
}

func (*eventLog) Enabled(context.Context, slog.Level) bool { return true }

func (e *eventLog) Handle(_ context.Context, r slog.Record) error {
	line := r.Message
	for attr := range r.Attrs {
		if attr.Key == "limiter" || attr.Key == "hook" || attr.Key == "missed" {
			line += ", " + attr.Value.String()
		}
	}
	e.add(line)
	return nil
}

func (e *eventLog) asLogger() lease.Option { return lease.WithLogger(slog.New(e)) }

func (e *eventLog) onOutage(cause error) { e.add(fmt.Sprint(cause)) }

// goThroughOutage fails three calls, and waits until a probe finds the store again.
func (w *world) goThroughOutage(l *lease.Limiter, cause string) (callersWaited time.Duration) {
	w.setAway(errors.New(cause))
	start := w.elapsed()
	for i := range 3 {
		_, err := l.Allow(w.Context(), cause+strconv.Itoa(i))
		require.ErrorIs(w, err, lease.ErrUnavailable)
	}
	callersWaited = w.elapsed() - start
	w.setAway(nil)
	time.Sleep(time.Second)
	require.False(w, l.Stats().Outage)
	return callersWaited
}

const (
	startedLine = "rate limit store outage started, api"
	endedLine   = "rate limit store outage ended, api"
	changedLine = "rate limit changed, api"
)

func TestAPanicInAnObserverIsOneLogLineAndLeaksNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		var log eventLog
		l := w.node(lease.Limit{Burst: 1000}, log.asLogger(), lease.WithObserver(lease.Observer{
			Decision:  func(string, lease.Decision, error) { panic("decision") },
			RoundTrip: func(int, time.Duration, error) { panic("round trip") },
			Outage:    func(error) { panic("outage") },
		}))
		w.goThroughOutage(l, "down")
		assert.Equal(w, 50, w.take(l, key, 50))
		require.NoError(w, l.Wait(w.Context(), key))
		d, err := lease.AllowAll(w.Context(), lease.Check{Limiter: l, Key: key}, lease.Check{Limiter: l, Key: "other"})
		require.NoError(w, err)
		assert.True(w, d.Allowed)
		require.NoError(w, l.Close())

		const panicked = "rate limit hook panicked, api, Observer."
		assert.ElementsMatch(w, []string{startedLine, endedLine, panicked + "Decision", panicked + "RoundTrip", panicked + "Outage"}, log.all())
		b, err := w.Inspect(w.Context(), "api", key)
		require.NoError(w, err)
		assert.InDelta(w, 948, b.Level, 1e-6)
	})
}

func TestAPanicInTheLoggerIsLogged(t *testing.T) {
	inWorld(t, func(w *world) {
		log := eventLog{before: func(line string) {
			if line == startedLine || line == changedLine {
				panic(line)
			}
		}}
		l := w.node(lease.PerHour(10), log.asLogger())
		w.goThroughOutage(l, "down")
		require.NoError(w, l.Reset(w.Context(), key))
		const panicked = "rate limit hook panicked, api, logger"
		assert.Equal(w, []string{panicked, endedLine, panicked}, log.all())

		log.before = func(string) { panic("this line goes to standard error") }
		assert.NoError(w, l.Reset(w.Context(), key))
	})
}

func TestAQuickLoggerHasItsLineWhenTheCallReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		log := eventLog{before: func(string) { time.Sleep(ms) }}
		l := w.node(lease.PerHour(10), log.asLogger())
		require.NoError(w, l.SetLimit(lease.PerHour(20)))
		assert.Equal(w, []string{changedLine}, log.all())
		w.setAway(errors.New("down"))
		for i := range 3 {
			_, err := l.Allow(w.Context(), strconv.Itoa(i))
			require.Error(w, err)
		}
		assert.Equal(w, []string{changedLine, startedLine}, log.all())
	})
}

func TestBlockedHooksHoldUpNoCallAndKeepTheirOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		release := make(chan struct{})
		block := func(string) { <-release }
		log, outages := eventLog{before: block}, eventLog{before: block}
		l := w.node(lease.PerHour(10), log.asLogger(), lease.WithObserver(lease.Observer{
			RoundTrip: func(int, time.Duration, error) { <-release },
			Outage:    outages.onOutage,
		}))
		assert.Equal(w, 10*ms, w.goThroughOutage(l, "first"), "it takes this long to find that a hook is not quick")
		assert.Zero(w, w.goThroughOutage(l, "second"))
		start := w.elapsed()
		require.NoError(w, l.Override(w.Context(), key, lease.PerHour(5), 0))
		assert.True(w, w.allow(l, key).Allowed)
		assert.Equal(w, roundTrip, w.elapsed()-start)

		time.AfterFunc(100*ms, func() { close(release) })
		require.NoError(w, l.Close())
		assert.Equal(w, []string{"first", "<nil>", "second", "<nil>"}, outages.all())
		assert.Equal(w, []string{startedLine, endedLine, startedLine, endedLine, changedLine}, log.all())
	})
}

func TestAStuckHookMissesTheOldestEventsAndDoesNotHoldClose(t *testing.T) {
	inWorld(t, func(w *world) {
		const roundTrips = 7000
		release := make(chan struct{})
		log, seen := eventLog{}, eventLog{before: func(string) { <-release }}
		l := w.node(lease.PerHour(10), log.asLogger(), lease.WithObserver(lease.Observer{
			RoundTrip: func(_ int, _ time.Duration, err error) { seen.add(fmt.Sprint(err)) },
		}))
		for i := range roundTrips - 3 { // the last call adds its own, and two tries to learn what became of it
			w.allow(l, strconv.Itoa(i))
		}
		w.setAway(errors.New("last"))
		_, err := l.Allow(w.Context(), key)
		require.Error(w, err)
		start := w.elapsed()
		require.Error(w, l.Close())
		assert.Equal(w, 500*ms, w.elapsed()-start)

		close(release)
		synctest.Wait()
		require.Len(w, seen.all(), roundTrips-4096)
		assert.Equal(w, "last", seen.all()[roundTrips-4096-1])
		assert.Equal(w, []string{"rate limit hook was too slow and missed events, api, Observer.RoundTrip, 4096"}, log.all())
	})
}

// spoiled is a store in which every bucket of the limiter "bad" is unreadable.
type spoiled struct{ lease.Store }

func (s *spoiled) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	s.Store.Sync(ctx, exchanges)
	for _, e := range exchanges {
		if e.Request.Name == "bad" {
			e.Err = lease.ErrBadBucket
		}
	}
}

func TestAllowAllLogsABadBucketUnderItsOwnLimiter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Store = &spoiled{w.Store}
		var goodLog, badLog eventLog
		good, bad := w.named("good", lease.PerHour(10), goodLog.asLogger()), w.named("bad", lease.PerHour(10), badLog.asLogger())
		_, err := lease.AllowAll(w.Context(), lease.Check{Limiter: good, Key: key}, lease.Check{Limiter: bad, Key: key})
		require.ErrorIs(w, err, lease.ErrBadBucket)
		assert.Empty(w, goodLog.all())
		assert.Equal(w, []string{"rate limit bucket is unreadable, bad"}, badLog.all())
	})
}
