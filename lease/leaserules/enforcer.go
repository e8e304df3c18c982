package leaserules

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tokenlease/tokenlease/lease"
)

// An Enforcer is one node's rules, with a limiter for each. It is safe for concurrent use.
// Close it, or its leases are lost until they expire.
//
// Buckets belong to a rule's name and live in the store, so they last through any change
// of the rules that keeps the name and the key.
type Enforcer struct {
	store          lease.Store
	logger         *slog.Logger
	limiterOptions []lease.Option
	path           string // of the file that it follows, if any
	unreported     bool
	stopReports    func()

	inForce atomic.Pointer[ruleSet] // nil until there are rules

	running  context.Context // ends at Close
	stop     context.CancelFunc
	retiring sync.WaitGroup

	mu      sync.Mutex // held while the rules change
	problem error
}

// A ruleSet is one version of the rules, with their limiters by position.
type ruleSet struct {
	*Rules
	version int
	slots   []*slot
}

// An Option is a setting of an Enforcer.
type Option func(*Enforcer)

// WithLogger sets where the enforcer and its limiters log, by default slog.Default.
func WithLogger(logger *slog.Logger) Option { return func(e *Enforcer) { e.logger = logger } }

// WithLimiterOptions gives every rule's limiter more options, such as a store timeout.
// The outage policy is always the rule's.
func WithLimiterOptions(options ...lease.Option) Option {
	return func(e *Enforcer) { e.limiterOptions = append(e.limiterOptions, options...) }
}

// New returns an enforcer that has no rules until [Enforcer.Use] gives it some.
// [FromRedis] and [FromFile] return one that keeps its rules up to date by itself.
func New(store lease.Store, options ...Option) (*Enforcer, error) {
	e := &Enforcer{store: store, logger: slog.Default()}
	for _, option := range options {
		option(e)
	}
	// Limiters start late, and a bad option should be reported now.
	trial, err := e.newLimiter(&Rule{Name: "trial", Limit: lease.Unlimited})
	if err != nil {
		return nil, err
	}
	e.running, e.stop = context.WithCancel(context.Background())
	err = trial.Close()
	e.stopReports = e.startReports()
	return e, err
}

// Use puts rules in force on this node. Requests that are under way finish under the old ones.
func (e *Enforcer) Use(rules *Rules) error { return e.use(rules, 0) }

func (e *Enforcer) use(rules *Rules, version int) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.running.Err() != nil {
		return lease.ErrClosed
	}
	unused := map[string]*slot{}
	if old := e.inForce.Load(); old != nil {
		for i, rule := range old.list {
			unused[rule.Name] = old.slots[i]
		}
	}
	set := &ruleSet{Rules: rules, version: version, slots: make([]*slot, len(rules.list))}
	for i, rule := range rules.list {
		if s := unused[rule.Name]; s != nil && s.adopt(rule) {
			set.slots[i] = s
			delete(unused, rule.Name)
		} else {
			set.slots[i] = &slot{rule: rule}
		}
	}
	e.inForce.Store(set)
	if len(unused) > 0 {
		e.retire(slices.Collect(maps.Values(unused)))
	}
	return nil
}

// ErrNotReady says that a node has never had rules. It matches lease.ErrUnavailable, so
// that the adapters answer as they do when they cannot decide, and let nothing through.
var ErrNotReady error = notReady{}

type notReady struct{}

func (notReady) Error() string { return "no rules have been loaded" }
func (notReady) Unwrap() error { return lease.ErrUnavailable }

// Ready returns nil if the node has rules, and otherwise [ErrNotReady] with the cause.
func (e *Enforcer) Ready() error {
	switch status := e.Status(); {
	case status.Rules != nil:
		return nil
	case status.Problem != nil:
		return fmt.Errorf("%w: %w", ErrNotReady, status.Problem)
	}
	return ErrNotReady
}

// Status is what an Enforcer knows of its rules.
type Status struct {
	// Rules are those in force, or nil if there have never been any.
	Rules *Rules
	// Version is their number in the Repository, or 0 if they came from elsewhere.
	Version int
	// Problem is why the last look at Redis or the file gave no good rules, or nil.
	Problem error
}

// Status reports the rules in force, and whether they are up to date.
func (e *Enforcer) Status() Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	status := Status{Problem: e.problem}
	if set := e.inForce.Load(); set != nil {
		status.Rules, status.Version = set.Rules, set.version
	}
	return status
}

// Limiters returns the limiters of the rules in force that have had a request, for
// example to read their Stats. They stay the enforcer's to close.
func (e *Enforcer) Limiters() (limiters []*lease.Limiter) {
	if set := e.inForce.Load(); set != nil {
		for _, s := range set.slots {
			if limiter := s.limiter.Load(); limiter != nil {
				limiters = append(limiters, limiter)
			}
		}
	}
	return limiters
}

// Close stops following the rules, and closes every limiter.
func (e *Enforcer) Close() error {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	defer e.stopReports()
	defer e.retiring.Wait()
	if set := e.inForce.Load(); set != nil {
		return closeAll(set.slots)
	}
	return nil
}
