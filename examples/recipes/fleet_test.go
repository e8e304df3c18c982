package recipes_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

const (
	nodes     = 3
	roundTrip = time.Millisecond
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// countingStore is a round trip away, and counts script calls.
type countingStore struct {
	lease.Store
	calls atomic.Int64
}

func (s *countingStore) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	s.calls.Add(int64(len(exchanges)))
	time.Sleep(roundTrip)
	s.Store.Sync(ctx, exchanges)
}

func (s *countingStore) Apply(ctx context.Context, name, key string, change lease.Change) error {
	s.calls.Add(1)
	time.Sleep(roundTrip)
	return s.Store.Apply(ctx, name, key, change)
}

// fleet is several copies of a recipe on one store, in virtual time.
type fleet struct {
	store    *countingStore
	handlers []http.Handler
	sent     atomic.Int64
}

// inFleet starts the recipe on each node, runs the test, and stops the nodes.
func inFleet(t *testing.T, recipe func(lease.Store, func(http.Handler) error) error, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{store: &countingStore{Store: leasetest.NewStore()}}
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		started := make(chan http.Handler)
		for range nodes {
			running.Go(func() {
				assert.NoError(t, recipe(f.store, func(h http.Handler) error {
					started <- h
					<-t.Context().Done()
					return nil
				}))
			})
			f.handlers = append(f.handlers, <-started)
		}
		test(t, f)
	})
}

// send gives a request to the next node. Its headers are a name, a value, a name, a value.
func (f *fleet) send(method, path string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	f.handlers[f.sent.Add(1)%nodes].ServeHTTP(w, r)
	return w
}

// callsOf counts the script calls that work causes, with those that follow in the background.
func (f *fleet) callsOf(work func()) int {
	before := f.store.calls.Load()
	work()
	time.Sleep(5 * time.Second)
	return int(f.store.calls.Load() - before)
}

// tally sends n requests, one after the other, and counts each status.
func tally(n int, send func() *httptest.ResponseRecorder) map[int]int {
	statuses := map[int]int{}
	for range n {
		statuses[send().Code]++
	}
	return statuses
}

var ok = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
