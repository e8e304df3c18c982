package lease

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxBacklog bounds the memory behind a hook that is stuck. A busy limiter makes
	// that many round trips in a tenth of a second, so a short delay loses nothing.
	maxBacklog = 4096
	// quickHook is far longer than it takes to write a log line, and a small part of
	// the default store timeout.
	quickHook = 10 * time.Millisecond
)

// dispatcher runs the calls to one of the application's hooks in order, on a
// goroutine that exists only while there are some. So a hook that blocks holds up
// nothing but its own later calls.
type dispatcher struct {
	// onDrop is told, once the hook moves again, how many calls it missed.
	onDrop func(calls int)

	mu        sync.Mutex
	backlog   []func()
	dropped   int
	idle      chan struct{} // closed when the goroutine ends, and nil while there is none
	busySince time.Time
}

// post queues a call, which must not panic. It never blocks.
func (d *dispatcher) post(call func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.backlog) == maxBacklog {
		// The oldest go, so that the hook ends up with the present state. Their number is
		// even, so the starts and ends of outages still alternate.
		d.backlog = slices.Delete(d.backlog, 0, maxBacklog/2)
		d.dropped += maxBacklog / 2
	}
	d.backlog = append(d.backlog, call)
	if d.idle == nil {
		d.idle, d.busySince = make(chan struct{}), time.Now()
		go d.run()
	}
}

func (d *dispatcher) run() {
	for call := d.next(); call != nil; call = d.next() {
		call()
	}
}

// next returns the next thing to do, or nil after marking the dispatcher idle.
func (d *dispatcher) next() func() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if dropped := d.dropped; dropped > 0 {
		d.dropped = 0
		return func() { d.onDrop(dropped) }
	}
	if len(d.backlog) == 0 {
		close(d.idle)
		d.idle, d.backlog = nil, nil
		return nil
	}
	call := d.backlog[0]
	d.backlog = d.backlog[1:]
	return call
}

func (d *dispatcher) state() (idle <-chan struct{}, busySince time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.idle, d.busySince
}

// awaitIfQuick lets a quick hook finish, so that what it does is done by the time
// that the call which caused it returns. The wait ends when the hook has been busy
// for quickHook, so one that is stuck costs that much once, and nothing after.
func (d *dispatcher) awaitIfQuick() {
	if idle, busySince := d.state(); idle != nil {
		select {
		case <-idle:
		case <-time.After(quickHook - time.Since(busySince)):
		}
	}
}

// await waits for the backlog until ctx ends. A quick hook finishes even after that.
func (d *dispatcher) await(ctx context.Context) {
	if idle, _ := d.state(); idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
			d.awaitIfQuick()
		}
	}
}
