package lease_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/oracle"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
	"github.com/tokenlease/tokenlease/localcache"
)

const (
	key       = "user:42"
	ms        = time.Millisecond
	ttl       = localcache.DefaultTTL
	roundTrip = ms
)

// world is a store one round trip away, in virtual time.
type world struct {
	*testing.T
	lease.Store
	start time.Time

	mu                sync.Mutex
	away              error
	delay             time.Duration // added to each round trip
	syncs, roundTrips int
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) { test(&world{T: t, Store: leasetest.NewStore(), start: time.Now()}) })
}

func (w *world) Sync(ctx context.Context, syncs []*lease.Exchange) {
	w.mu.Lock()
	w.syncs, w.roundTrips = w.syncs+len(syncs), w.roundTrips+1
	away, delay := w.away, w.delay
	w.mu.Unlock()
	if errors.Is(away, errFrozen) {
		<-ctx.Done()
	}
	if away != nil {
		for _, s := range syncs {
			s.Err = away
		}
		return
	}
	time.Sleep(roundTrip / 2)
	w.Store.Sync(ctx, syncs)
	time.Sleep(roundTrip/2 + delay)
}

// errFrozen, given to setAway, leaves syncs unanswered.
var errFrozen = errors.New("frozen")

func (w *world) setAway(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.away = cause
}

func (w *world) setDelay(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delay = d
}

func (w *world) counts() (syncs, roundTrips int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.syncs, w.roundTrips
}

func (w *world) elapsed() time.Duration { return time.Since(w.start) }

func (w *world) named(name string, limit lease.Limit, options ...lease.Option) *lease.Limiter {
	l, err := lease.New(w, name, limit, append([]lease.Option{lease.WithLogger(slog.New(slog.DiscardHandler))}, options...)...)
	require.NoError(w, err)
	w.Cleanup(func() { _ = l.Close() })
	return l
}

func (w *world) node(limit lease.Limit, options ...lease.Option) *lease.Limiter {
	return w.named("api", limit, options...)
}

func (w *world) allow(l *lease.Limiter, key string) lease.Decision {
	d, err := l.Allow(w.Context(), key)
	assert.NoError(w, err)
	return d
}

// take makes calls back to back, and counts those admitted.
func (w *world) take(l *lease.Limiter, key string, calls int) (admitted int) {
	for range calls {
		if w.allow(l, key).Allowed {
			admitted++
		}
	}
	return admitted
}

// offer makes calls at a steady rate, and counts those admitted.
func (w *world) offer(l *lease.Limiter, perSecond int, d time.Duration) (admitted int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(ms) {
		admitted += w.take(l, key, perSecond/1000)
	}
	return admitted
}

// loop runs workers that wait for n tokens again and again, and returns the
// tokens that they got and the worst window's excess over the limit.
func (w *world) loop(l *lease.Limiter, limit lease.Limit, workers, n int, d time.Duration) (tokens int, over float64) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	window := oracle.NewWindow(float64(limit.Rate), float64(limit.Burst), d)
	ctx, cancel := context.WithCancel(w.Context())
	time.AfterFunc(d, cancel)
	for range workers {
		wg.Go(func() {
			for start := w.elapsed(); l.WaitN(ctx, key, n) == nil; start = w.elapsed() {
				mu.Lock()
				window.Admit(start, w.elapsed(), n)
				tokens += n
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return tokens, window.Over()
}

// together runs the functions at once, and waits for them.
func together(functions ...func()) {
	var wg sync.WaitGroup
	for f := range slices.Values(functions) {
		wg.Go(f)
	}
	wg.Wait()
}

func between[N int | uint64 | float64 | time.Duration](t *world, low, got, high N) {
	t.Helper()
	assert.True(t, low <= got && got <= high, "got %v, want %v to %v", got, low, high)
}
