package histories

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// A network is the store and what lies between it and the nodes.
type network struct {
	*history
	store lease.Store
	// roundTrip is the longest that a request takes when nothing is wrong.
	roundTrip time.Duration
	inFlight  sync.WaitGroup

	mu       sync.Mutex
	troubles []trouble
	// applied lists the operator's changes as the store ran them. Under faults the
	// caller cannot tell whether or when that was.
	applied []applied
}

type applied struct {
	lease.Change
	at time.Duration
}

// A link is one node's connection to the store.
type link struct {
	net  *network
	slot int

	mu      sync.Mutex
	dice    dice
	severed bool
	// stuck counts the requests that wait in a frozen store.
	stuck int
	// answered lists when each sync of the key was sent, if its reply came back.
	answered []time.Duration
}

var errConnection = errors.New("connection reset")

func (l *link) Shard(name, key string) string { return l.net.store.Shard(name, key) }

func (l *link) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	// The limiter reuses its exchanges once Sync returns, and the store may run later.
	sent, requests := l.net.now(), copyOf(exchanges)
	replies, err := carry(ctx, l, true, func() ([]*lease.Exchange, error) {
		run := copyOf(requests)
		l.net.store.Sync(context.Background(), run)
		for _, e := range run {
			if *logSyncs {
				l.net.logf("slot %d: sync %+v", l.slot, *e)
			}
		}
		return run, nil
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, e := range exchanges {
		if e.Err = err; err != nil {
			continue
		}
		e.Reply, e.Err = replies[i].Reply, replies[i].Err
		// A probe, which has no number, and a repeat settle nothing.
		if r := e.Request; r.Name == mainName && r.Key == key && r.Seq > 0 && !e.Reply.Repeat {
			l.answered = append(l.answered, sent)
		}
	}
}

func (l *link) Apply(ctx context.Context, name, key string, change lease.Change) error {
	_, err := carry(ctx, l, change.Op != lease.OpReset && change.Op != lease.OpGrant, func() (struct{}, error) {
		l.net.mu.Lock()
		defer l.net.mu.Unlock()
		l.net.applied = append(l.net.applied, applied{change, l.net.now()})
		l.net.logf("the store applies %+v", change)
		return struct{}{}, l.net.store.Apply(context.Background(), name, key, change)
	})
	return err
}

func (l *link) Inspect(ctx context.Context, name, key string) (lease.Bucket, error) {
	return carry(ctx, l, true, func() (lease.Bucket, error) {
		return l.net.store.Inspect(context.Background(), name, key)
	})
}

// sever drops every later request, as the death of the process would.
func (l *link) sever() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.severed = true
}

// carry takes a request to the store and its answer back, as its fate allows.
func carry[T any](ctx context.Context, l *link, repeatable bool, run func() (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	fate, answers := l.nextFate(repeatable), make(chan answer, 1)
	l.net.inFlight.Go(func() {
		var a answer
		for _, delay := range fate.runs {
			time.Sleep(delay)
			a.value, a.err = run()
		}
		time.Sleep(fate.back)
		switch fate.ending {
		case replied:
			answers <- a
		case reset:
			answers <- answer{err: errConnection}
		}
	})
	var a answer
	select {
	case a = <-answers:
	case <-ctx.Done():
		a.err = ctx.Err()
	case <-time.After(readTimeout):
		a.err = errConnection
	}
	return a.value, a.err
}

// readTimeout is how long the Redis client waits if no context stops it sooner.
const readTimeout = 3 * time.Second

// copyOf copies the requests and their lists. It uses reflection because their
// fields are not a stable API.
func copyOf(exchanges []*lease.Exchange) []*lease.Exchange {
	copies := make([]*lease.Exchange, len(exchanges))
	for i, e := range exchanges {
		copies[i] = &lease.Exchange{Request: e.Request}
		for _, field := range reflect.ValueOf(&copies[i].Request).Elem().Fields() {
			if field.Kind() == reflect.Slice && !field.IsNil() {
				field.Set(reflect.AppendSlice(reflect.MakeSlice(field.Type(), 0, field.Len()), field))
			}
		}
	}
	return copies
}
