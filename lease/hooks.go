package lease

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"
)

// repeatedLogInterval keeps a fault that recurs on every call from flooding the log.
const repeatedLogInterval = time.Minute

func newLogThrottle() *rate.Limiter { return rate.NewLimiter(rate.Every(repeatedLogInterval), 1) }

// hooks stands between a limiter and the application's logger and Observer, so
// that neither can end the process by panicking or hold up a call by blocking.
// Each has a dispatcher of its own, so one that is stuck does not silence the others.
type hooks struct {
	// logger waits for a quick logger to write each line. loggerNoWait is for code
	// that holds a lock.
	logger, loggerNoWait *slog.Logger
	observer             Observer

	limiter                    string
	lines, roundTrips, outages dispatcher
}

func newHooks(limiter string, logger *slog.Logger, o Observer) *hooks {
	h := &hooks{limiter: limiter}
	h.logger = slog.New(dispatchedHandler{logger.Handler(), h, true})
	h.loggerNoWait = slog.New(dispatchedHandler{logger.Handler(), h, false})
	h.lines.onDrop = h.dropLogger("logger")
	h.roundTrips.onDrop = h.dropLogger("Observer.RoundTrip")
	h.outages.onDrop = h.dropLogger("Observer.Outage")

	if o.Decision != nil {
		logPanic := h.panicLogger("Observer.Decision")
		// This one stays on the caller's goroutine: a queue would cost more than the decision.
		h.observer.Decision = func(key string, d Decision, err error) {
			defer logPanic()
			o.Decision(key, d, err)
		}
	}
	if o.RoundTrip != nil {
		logPanic := h.panicLogger("Observer.RoundTrip")
		h.observer.RoundTrip = func(syncs int, took time.Duration, err error) {
			h.roundTrips.post(func() {
				defer logPanic()
				o.RoundTrip(syncs, took, err)
			})
		}
	}
	if o.Outage != nil {
		logPanic := h.panicLogger("Observer.Outage")
		h.observer.Outage = func(cause error) {
			h.outages.post(func() {
				defer logPanic()
				o.Outage(cause)
			})
		}
	}
	return h
}

const panicMessage = "rate limit hook panicked"

// panicLogger returns a function to defer, which turns a panic into a log line.
func (h *hooks) panicLogger(hook string) func() {
	throttle := newLogThrottle()
	return func() {
		if value := recover(); value != nil && throttle.Allow() {
			h.logger.Error(panicMessage, h.describePanic(hook, value)...)
		}
	}
}

func (h *hooks) describePanic(hook string, value any) []any {
	return []any{"limiter", h.limiter, "hook", hook, "panic", fmt.Sprint(value), "stack", string(debug.Stack())}
}

func (h *hooks) dropLogger(hook string) func(calls int) {
	return func(calls int) {
		h.loggerNoWait.Warn("rate limit hook was too slow and missed events", "limiter", h.limiter, "hook", hook, "missed", calls)
	}
}

// awaitOutageReport lets quick hooks report an outage before the call that met it returns.
func (h *hooks) awaitOutageReport() {
	h.outages.awaitIfQuick()
	h.lines.awaitIfQuick()
}

// await waits until ctx ends for every event to be delivered. The log comes last,
// because the other hooks may add to it.
func (h *hooks) await(ctx context.Context) {
	h.roundTrips.await(ctx)
	h.outages.await(ctx)
	h.lines.await(ctx)
}

// dispatchedHandler passes records to the application's handler through the dispatcher.
type dispatchedHandler struct {
	handler slog.Handler
	hooks   *hooks
	waits   bool
}

// Enabled leaves the question to Handle, because asking may block or panic too.
func (dispatchedHandler) Enabled(context.Context, slog.Level) bool { return true }

func (d dispatchedHandler) Handle(ctx context.Context, record slog.Record) error {
	ctx, record = context.WithoutCancel(ctx), record.Clone()
	d.hooks.lines.post(func() {
		defer d.logOwnPanic()
		if d.handler.Enabled(ctx, record.Level) {
			_ = d.handler.Handle(ctx, record) // slog.Logger ignores this error too
		}
	})
	if d.waits {
		d.hooks.lines.awaitIfQuick()
	}
	return nil
}

// logOwnPanic reports a panic of the handler to the handler, since one record may
// have caused it. If that panics too, standard error is all that is left.
func (d dispatchedHandler) logOwnPanic() {
	value := recover()
	if value == nil {
		return
	}
	details := d.hooks.describePanic("logger", value)
	defer func() {
		if recover() != nil {
			slog.New(slog.NewTextHandler(os.Stderr, nil)).Error(panicMessage, details...)
		}
	}()
	slog.New(d.handler).Error(panicMessage, details...)
}

func (d dispatchedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	d.handler = d.handler.WithAttrs(attrs)
	return d
}

func (d dispatchedHandler) WithGroup(name string) slog.Handler {
	d.handler = d.handler.WithGroup(name)
	return d
}
