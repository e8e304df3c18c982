package console

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/internal/reportstore"
)

const (
	// parallelReads hides the network's delay, and is too few to hold up the fleet's own calls.
	parallelReads = 8
	// A node whose last report is older than silentAfter has stopped, or cannot reach Redis.
	silentAfter = 5 * reports.Interval
	// Pages that ask within freshFor of a read share it.
	freshFor = reports.Interval / 2
)

// traffic follows the nodes' reports. Each read fetches only the steps that are new.
type traffic struct {
	store reportstore.Store

	mu       sync.Mutex
	nodes    map[string]node
	series   map[string]*series
	snapshot *snapshot
}

// node is a process that has reported.
type node struct {
	id string
	reports.Status
	// last is its latest step, which may yet grow.
	last reportstore.DatedStep
}

// snapshot is the fleet's traffic at one time. It never changes.
type snapshot struct {
	at           time.Time
	live, silent []node
	// points has an entry for each limiter that has counted something lately.
	points map[string]*points
	// partial says that some reports could not be read.
	partial bool
}

// end is the Unix time at which the points end.
func (s *snapshot) end() int64 { return s.at.Unix() - settleSeconds }

func (t *traffic) read(ctx context.Context) (*snapshot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.snapshot != nil && time.Since(t.snapshot.at) < freshFor {
		return t.snapshot, nil
	}
	s := &snapshot{at: time.Now(), points: map[string]*points{}}
	ids, listErr := t.listNodes(ctx)
	read, readErr := t.readNodes(ctx, ids)
	// The loss of one shard of a Cluster is just when the nodes on the others have most to tell.
	if s.partial = listErr != nil || readErr != nil; listErr != nil && read == 0 {
		return nil, listErr
	}
	slices.Sort(ids)
	for _, id := range ids {
		if n, known := t.nodes[id]; known && s.at.Sub(n.last.End) < silentAfter {
			s.live = append(s.live, n)
		} else if known {
			s.silent = append(s.silent, n)
		}
	}
	tooOld := s.end() - 2*shownSeconds
	maps.DeleteFunc(t.nodes, func(_ string, n node) bool { return n.last.End.Unix() < tooOld })
	maps.DeleteFunc(t.series, func(_ string, old *series) bool { return old.newest < s.end()-shownSeconds })
	for name, series := range t.series {
		s.points[name] = new(series.pointsUntil(s.end()))
	}
	t.snapshot = s
	return s, nil
}

// halfOf leaves half of a request's time for what follows, in case a shard does not answer.
func halfOf(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)/2)
}

// listNodes returns, with an error, the nodes that were known before. Those heard from last come
// first, so that the ones on a lost shard cannot use up the time of the others.
func (t *traffic) listNodes(ctx context.Context) ([]string, error) {
	ctx, cancel := halfOf(ctx)
	defer cancel()
	ids, err := t.store.Nodes(ctx)
	if err != nil {
		ids = slices.Collect(maps.Keys(t.nodes))
	}
	slices.SortFunc(ids, func(a, b string) int { return t.nodes[b].last.End.Compare(t.nodes[a].last.End) })
	return ids, err
}

// readNodes returns how many it could read, and the first error.
func (t *traffic) readNodes(ctx context.Context, ids []string) (read int, err error) {
	ctx, cancel := halfOf(ctx)
	defer cancel()
	if t.nodes == nil {
		t.nodes, t.series = map[string]node{}, map[string]*series{}
	}
	before := maps.Clone(t.nodes)
	var booking sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, id := range ids {
		group.Go(func() error {
			status, steps, err := t.store.Read(ctx, id, before[id].last.Number)
			if errors.Is(err, reportstore.ErrUnreadable) { // one such node must not hide the others
				return nil
			} else if err != nil || len(steps) == 0 {
				return err
			}
			booking.Lock()
			defer booking.Unlock()
			// The first step is usually one that was booked when it was shorter.
			for _, step := range steps {
				var earlier reports.Step
				if last := before[id].last; last.Number == step.Number {
					earlier = last.Step
				}
				t.bookGrowth(earlier, step)
			}
			t.nodes[id] = node{id, status, steps[len(steps)-1]}
			read++
			return nil
		})
	}
	err = group.Wait()
	return read, err
}

// bookGrowth adds to the series what a step has gained since an earlier report of it.
func (t *traffic) bookGrowth(earlier reports.Step, step reportstore.DatedStep) {
	span := step.Seconds - earlier.Seconds
	if span <= 0 {
		return
	}
	booked := map[reports.Text]reports.Counts{}
	for _, limiter := range earlier.Limiters {
		booked[limiter.Name] = limiter.Counts
	}
	for _, limiter := range step.Limiters {
		name := string(limiter.Name)
		if t.series[name] == nil {
			t.series[name] = new(series)
		}
		limiter.Add(booked[limiter.Name], -1)
		t.series[name].add(limiter.Counts, span, step.End)
	}
}
