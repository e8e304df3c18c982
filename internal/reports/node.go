package reports

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

const (
	// Interval is the time between a node's reports.
	Interval = time.Second
	// StepLength is the least time that a finished Step covers. Each report until then repeats the step, grown.
	StepLength = 5 * time.Second
	// timeout bounds one report. A node has one in flight at most.
	timeout = 2 * time.Second

	// A report lists up to keysOfLimiter in each ranking of a limiter. Where many limiters have
	// keys, they divide keysOfNode between them, down to one each.
	keysOfLimiter, keysOfNode = 20, 200
)

// node sends the reports of one process to one store.
type node struct {
	store    Store
	id, host string

	leaving, stopped chan struct{}
	abandon          context.CancelFunc

	mu      sync.Mutex
	members []*member
	step    map[Text]Counts

	// The rest belongs to the goroutine that sends.
	stepNumber, enlistedIn int64
	stepStart, lastReport  time.Time
	filesSent              map[string]string
}

func startNode(store Store) *node {
	host, _ := os.Hostname() // a node without a name still has its ID
	ctx, cancel := context.WithCancel(context.Background())
	n := &node{
		store: store, id: rand.Text()[:12], host: host,
		leaving: make(chan struct{}), stopped: make(chan struct{}), abandon: cancel,
		step: map[Text]Counts{}, stepNumber: 1, stepStart: time.Now(), lastReport: time.Now(),
	}
	go n.run(ctx)
	return n
}

func (n *node) run(ctx context.Context) {
	defer close(n.stopped)
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			n.report(ctx)
		case <-n.leaving:
			if n.enlistedIn > 0 || len(n.step) > 0 { // no member is left to write the step
				n.report(ctx)
			}
			return
		}
	}
}

func (n *node) stop(ctx context.Context) {
	defer n.abandon()
	close(n.leaving)
	select {
	case <-n.stopped:
	case <-ctx.Done():
	}
}

// report sends one report. If that fails the step stays open, so its counts go with a later one.
func (n *node) report(ctx context.Context) {
	now := time.Now()
	status, step, enforcers := n.gather(now)
	files := map[string]string{}
	for _, rulesOf := range enforcers {
		rules := rulesOf()
		if status.Rules = append(status.Rules, rules); rules.Digest != "" {
			files[rules.Digest] = rules.File
		}
	}
	r := &protocol.NodeReport{
		Node: n.id, Status: encode(status), Step: encode(step), StepNumber: n.stepNumber, Enlist: n.enlistedIn != n.stepNumber,
	}
	if !maps.Equal(files, n.filesSent) {
		r.Files = encode(files)
	}

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	exchange := &protocol.Exchange{Request: protocol.Request{NodeReport: r}}
	if n.store.Sync(ctx, []*protocol.Exchange{exchange}); exchange.Err != nil {
		n.filesSent = nil // the reply that was lost may have asked for them
		return
	}
	if n.enlistedIn, n.filesSent = n.stepNumber, files; r.Fresh && r.Files == nil {
		n.filesSent = nil
	}
	if now.Sub(n.stepStart) > StepLength-Interval/2 {
		n.finishStep(step, now)
	}
}

// gather reads the limiters. It leaves the sources of rules to be called without the lock,
// because an enforcer holds its own while its limiters join.
func (n *node) gather(now time.Time) (status Status, step Step, enforcers []func() Rules) {
	n.mu.Lock()
	defer n.mu.Unlock()
	elapsed := max(now.Sub(n.lastReport), time.Millisecond)
	n.lastReport = now
	withKeys := 0
	for _, m := range n.members {
		if m.Tally != nil {
			m.keys.update(m.Tally, elapsed)
			withKeys += min(1, len(m.keys.rates))
		}
	}
	keysEach := max(1, min(keysOfLimiter, keysOfNode/max(1, withKeys)))

	status = Status{Host: n.host, PID: os.Getpid()}
	for _, m := range n.members {
		if m.Rules != nil {
			enforcers = append(enforcers, m.Rules)
			continue
		}
		limiter := n.count(m)
		limiter.Keys = m.keys.top(keysEach)
		status.Limiters = append(status.Limiters, limiter)
	}
	step = Step{Seconds: now.Sub(n.stepStart).Seconds()}
	for name, counts := range n.step {
		step.Limiters = append(step.Limiters, NamedCounts{name, counts})
	}
	return status, step, enforcers
}

// count adds to the step what a limiter has done since it was last counted.
func (n *node) count(m *member) Limiter {
	limiter, total := m.Limiter()
	added := total
	added.Add(m.counted, -1)
	m.counted = total
	n.addToStep(limiter.Name, added, 1)
	return limiter
}

func (n *node) addToStep(name Text, counts Counts, times float64) {
	sum := n.step[name]
	sum.Add(counts, times)
	if n.step[name] = sum; sum == (Counts{}) {
		delete(n.step, name)
	}
}

// finishStep starts the next step. That keeps the counts of limiters that left while the last was being sent.
func (n *node) finishStep(sent Step, at time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, limiter := range sent.Limiters {
		n.addToStep(limiter.Name, limiter.Counts, -1)
	}
	n.stepNumber++
	n.stepStart = at
}

func encode[T Status | Step | map[string]string](value T) []byte {
	text, _ := json.Marshal(value) // these types hold nothing that can fail
	return text
}
