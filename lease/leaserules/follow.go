package leaserules

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const (
	// pollInterval gives a node a change well within 2 s, even from a file, which takes two looks.
	pollInterval = 400 * time.Millisecond
	// pollTimeout is long enough to fetch the largest file over a slow link.
	pollTimeout = 5 * time.Second
)

// FromRedis returns an enforcer that follows the rules in a repository, and has a change
// within 2 s. It looks once before it returns, but does not fail if that finds no rules
// or no Redis: see [Enforcer.Ready]. Once it has rules it keeps them until Redis has
// other good ones, so neither an outage nor a loss of data lifts a limit.
func FromRedis(store lease.Store, repository *Repository, options ...Option) (*Enforcer, error) {
	e, err := New(store, options...)
	if err != nil {
		return nil, err
	}
	source := &redisSource{repository: repository}
	e.refresh(source)
	go e.follow(source)
	return e, nil
}

// FromFile returns an enforcer that follows a rules file, and has a change within 2 s. The
// file must be good now. If it is bad or missing later, the last good rules stay in force.
func FromFile(store lease.Store, path string, options ...Option) (*Enforcer, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	source := &fileSource{path: path, lastRead: data, parsed: data}
	if source.rules, err = parseNamed(path, data); err != nil {
		return nil, err
	}
	e, err := New(store, append([]Option{func(e *Enforcer) { e.path = path }}, options...)...)
	if err != nil {
		return nil, err
	}
	e.adopt(source.rules, 0)
	go e.follow(source)
	return e, nil
}

// A source is where rules come from.
type source interface {
	// latest returns the same *Rules for as long as they have not changed.
	latest(ctx context.Context) (rules *Rules, version int, err error)
}

func (e *Enforcer) follow(s source) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-e.running.Done():
			return
		case <-ticker.C:
			e.refresh(s)
		}
	}
}

// refresh looks at the source once. It logs a problem when it starts, and not at every look.
func (e *Enforcer) refresh(s source) {
	ctx, cancel := context.WithTimeout(e.running, pollTimeout)
	defer cancel()
	rules, version, err := s.latest(ctx)
	if e.running.Err() != nil {
		return
	}
	before := e.Status()
	if err == nil && rules != before.Rules {
		e.adopt(rules, version)
	}
	e.mu.Lock()
	e.problem = err
	e.mu.Unlock()

	switch {
	case err == nil:
		if before.Problem != nil && rules == before.Rules {
			e.logger.Info("the rules can be read again, and have not changed")
		}
	case before.Problem != nil && sameProblem(before.Problem, err):
	case before.Rules == nil:
		e.logger.Error("not ready: no rules have been loaded", "error", err)
	default:
		e.logger.Error("keeping the last good rules", "error", err)
	}
}

// sameProblem takes all failures of the network for one, because each names another local port.
func sameProblem(a, b error) bool {
	var network net.Error
	return a.Error() == b.Error() || errors.As(a, &network) && errors.As(b, &network)
}

func (e *Enforcer) adopt(rules *Rules, version int) {
	if e.use(rules, version) != nil {
		return // the enforcer has closed
	}
	details := []any{"rules", len(rules.list)}
	if version > 0 {
		details = append(details, "version", version)
	}
	e.logger.Info("rules loaded", details...)
}

// A redisSource fetches and parses the rules only when their stamp has changed.
type redisSource struct {
	repository *Repository
	fetched    Version
	rules      *Rules
	rejection  error
}

func (s *redisSource) latest(ctx context.Context) (*Rules, int, error) {
	stamp, err := s.repository.stamp(ctx)
	if err != nil {
		return nil, 0, err
	}
	if s.fetched.Number == 0 || stamp != s.fetched.stamp {
		current, err := s.repository.Current(ctx)
		if err != nil {
			return nil, 0, err
		}
		s.fetched = current
		s.rules, s.rejection = current.Parse()
	}
	return s.rules, s.fetched.Number, s.rejection
}

// A fileSource reads its file at every look. Unlike notifications from the system, that
// works through renames, swapped symbolic links and network mounts.
type fileSource struct {
	path             string
	lastRead, parsed []byte
	rules            *Rules
	rejection        error
}

func (s *fileSource) latest(context.Context) (*Rules, int, error) {
	data, err := readFile(s.path)
	if err != nil {
		return nil, 0, err
	}
	// The first half of a file that is being written can be a good file with fewer
	// rules. So a change counts only when two looks in a row agree.
	if bytes.Equal(data, s.lastRead) && !bytes.Equal(data, s.parsed) {
		s.parsed = data
		s.rules, s.rejection = parseNamed(s.path, data)
	}
	s.lastRead = data
	return s.rules, 0, s.rejection
}
