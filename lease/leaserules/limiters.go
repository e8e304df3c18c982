package leaserules

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/lease"
)

// newLimiter is the one place where a rule becomes a limiter.
func (e *Enforcer) newLimiter(rule *Rule) (*lease.Limiter, error) {
	options := []lease.Option{lease.WithLogger(e.logger)}
	options = append(options, e.limiterOptions...)
	options = append(options, lease.WithOutagePolicy(rule.outage.policy()))
	if !e.unreported {
		options = append(options, lease.WithReports())
	}
	if rule.standing {
		options = append(options, lease.WithStandingLease())
	}
	if rule.shadow {
		options = append(options, lease.WithShadow())
	}
	if rule.reset != (reset{}) {
		zone, err := time.LoadLocation(rule.reset.zone)
		if err != nil {
			return nil, err
		}
		options = append(options, lease.WithReset(periods[rule.reset.period], zone))
	}
	return lease.New(e.store, rule.Name, rule.Limit, options...)
}

// A slot holds a rule's limiter, from one version of the rules to the next. The limiter
// starts with the rule's first request, so that thousands of idle rules cost nothing.
type slot struct {
	limiter atomic.Pointer[lease.Limiter]

	mu     sync.Mutex
	rule   *Rule
	closed bool
}

func (e *Enforcer) limiterIn(s *slot) (*lease.Limiter, error) {
	if limiter := s.limiter.Load(); limiter != nil {
		return limiter, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if limiter := s.limiter.Load(); limiter != nil {
		return limiter, nil
	}
	if s.closed {
		return nil, lease.ErrClosed
	}
	limiter, err := e.newLimiter(s.rule)
	s.limiter.Store(limiter)
	return limiter, err
}

// adopt gives the slot a new version of its rule, if its limiter can follow that.
func (s *slot) adopt(rule *Rule) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rule.behaviour != rule.behaviour {
		return false
	}
	if limiter := s.limiter.Load(); limiter != nil && limiter.SetLimit(rule.Limit) != nil {
		return false
	}
	s.rule = rule
	return true
}

func (s *slot) close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	if limiter := s.limiter.Load(); limiter != nil {
		return limiter.Close()
	}
	return nil
}

// closeAll closes many limiters at a time, because in an outage each waits for its timeout.
func closeAll(slots []*slot) error {
	var group errgroup.Group
	group.SetLimit(256)
	errs := make([]error, len(slots))
	for i, s := range slots {
		group.Go(func() error { errs[i] = s.close(); return nil })
	}
	_ = group.Wait() // the errors are in errs
	return errors.Join(errs...)
}

// retirementDelay is how long a limiter outlives its rule. A request that got its checks
// just before the change uses them just after it, and must not find them closed.
const retirementDelay = 5 * time.Second

// retire closes limiters that no rule uses any more: after the delay, or when the enforcer closes.
func (e *Enforcer) retire(slots []*slot) {
	e.retiring.Go(func() {
		select {
		case <-time.After(retirementDelay):
		case <-e.running.Done():
		}
		if err := closeAll(slots); err != nil {
			e.logger.Warn("closing the limiters of earlier rules", "error", err)
		}
	})
}
