package histories

import (
	"flag"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var (
	onlySeed   = flag.Uint64("seed", 0, "play only the history with this seed")
	histories  = flag.Uint64("histories", defaultHistories, "how many histories each test plays")
	lastEvents = flag.Int("events", 30, "how many events a failure prints")
	logSyncs   = flag.Bool("syncs", false, "count each sync that the store runs as an event")
)

func TestMain(m *testing.M) {
	// The Lua interpreter makes much garbage and keeps little, so the default
	// setting would spend a fifth of the run collecting.
	debug.SetGCPercent(800)
	m.Run()
}

// The defaults that the promises are stated for. They are repeated here so that
// a change to the limiter cannot loosen the checks.
const (
	ttl          = time.Second
	storeTimeout = 250 * time.Millisecond
	// quiet is how long a healthy fleet must be idle for every lease to have returned.
	quiet = 5 * ttl
)

// A state is a situation that a test is only worth something if it reaches.
type state string

// enoughHistories is the shortest run that is expected to reach every state.
const enoughHistories = 50

// A history is one seeded run, with its log and its verdict.
type history struct {
	// dice belongs to the goroutine that directs the history. Others get their own.
	dice
	began time.Time

	mu      sync.Mutex
	setup   []string
	events  []event
	reached map[state]bool
	failure *event
}

// An event is formatted only if it is printed, which few are.
type event struct {
	at     time.Duration
	format string
	args   []any
}

func (e event) String() string {
	return fmt.Sprintf("%14.6f  ", e.at.Seconds()) + fmt.Sprintf(e.format, e.args...)
}

// explore plays a history for each seed, and checks that each of the wanted
// states was reached by at least one history in fifty.
func explore(t *testing.T, play func(*history), wanted ...state) {
	t.Parallel()
	first, last := uint64(1), *histories
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	reached := map[state]uint64{}
	for seed := first; seed <= last; seed++ {
		h := &history{dice: newDice(seed), reached: map[state]bool{}}
		synctest.Test(t, func(*testing.T) {
			h.began = time.Now()
			play(h)
		})
		if h.failure != nil {
			t.Errorf("seed %d: %v\n%s\nrepeat with: go test ./internal/histories -run '^%s$' -seed %d",
				seed, h.failure, h.story(), t.Name(), seed)
		}
		for s := range h.reached {
			reached[s]++
		}
	}
	played := last - first + 1
	t.Logf("of %d histories: %v", played, reached)
	for _, s := range wanted {
		if played >= enoughHistories && reached[s] < played/50 {
			t.Errorf("only %d of %d histories reached the state %q", reached[s], played, s)
		}
	}
}

// story returns the configuration, and the events that led up to the failure.
func (h *history) story() string {
	var lines []string
	for _, e := range h.events {
		if e.at <= h.failure.at {
			lines = append(lines, e.String())
		}
	}
	return strings.Join(h.setup, "; ") + "\n" + strings.Join(lines[max(0, len(lines)-*lastEvents):], "\n")
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) sleepUntil(at time.Duration) { time.Sleep(at - h.now()) }

func (h *history) describe(format string, args ...any) {
	h.setup = append(h.setup, fmt.Sprintf(format, args...))
}

func (h *history) logf(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event{h.now(), format, args})
}

func (h *history) reach(s state) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reached[s] = true
}

func (h *history) failf(format string, args ...any) { h.failAt(h.now(), format, args...) }

// failAt keeps only the first failure, since later ones mostly follow from it.
func (h *history) failAt(at time.Duration, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure == nil {
		h.failure = &event{at, format, args}
	}
}

// must fails the history if a step that has no reason to fail did.
func (h *history) must(step string, err error) {
	if err != nil {
		h.failf("%s failed: %v", step, err)
	}
}
