package transport_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/transport"
)

const (
	ms      = time.Millisecond
	timeout = 250 * ms
)

var (
	errStopped = errors.New("stopped")
	errBlocked = errors.New("blocked")
	errDown    = errors.New("down")
)

// behaviour is what a shard does with a round trip. Its error goes to every sync.
type behaviour func(ctx context.Context) error

func answersIn(d time.Duration) behaviour {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func failsWith(err error) behaviour { return func(context.Context) error { return err } }

func frozen(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// rig is a transport in virtual time, and its store. The key "a/1" is on the shard "a".
type rig struct {
	*testing.T
	*transport.Transport

	// starvation is how long a goroutine waits for a core, in nanoseconds.
	starvation atomic.Int64

	mu      sync.Mutex
	shards  map[string]behaviour
	batches [][]protocol.Request
	reports []transport.Report
	outages []error
}

func withRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, shards: map[string]behaviour{"a": answersIn(ms), "b": answersIn(ms)}}
		r.Transport = transport.New(transport.Config{
			Store: r, Timeout: timeout, ErrStopped: errStopped,
			Obstacle: func(_, key string) error {
				if key == "a/blocked" {
					return errBlocked
				}
				return nil
			},
			Yield:       r.awaitCore,
			OnRoundTrip: func(report transport.Report) { record(r, &r.reports, report) },
			OnOutage:    func(cause error) { record(r, &r.outages, cause) },
		})
		test(r)
		r.Stop(t.Context())
		r.awaitCore() // a watchdog may still be waiting for one
	})
}

func (r *rig) awaitCore() { time.Sleep(time.Duration(r.starvation.Load())) }

func record[T any](r *rig, list *[]T, item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

func recorded[T any](r *rig, list *[]T) []T {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(*list)
}

func (r *rig) set(shard string, b behaviour) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shards[shard] = b
}

func (r *rig) Shard(_, key string) string {
	shard, _, _ := strings.Cut(key, "/")
	return shard
}

func (r *rig) Sync(ctx context.Context, exchanges []*protocol.Exchange) {
	var batch []protocol.Request
	for _, e := range exchanges {
		batch = append(batch, e.Request)
	}
	record(r, &r.batches, batch)
	r.mu.Lock()
	behave := r.shards[r.Shard("", batch[0].Key)]
	r.mu.Unlock()
	err := behave(ctx)
	for _, e := range exchanges {
		e.Err = err
	}
}

func (r *rig) batchSizes() (sizes []int) {
	for _, batch := range recorded(r, &r.batches) {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

// answer is how a sync ended, and how long after it was sent.
type answer struct {
	method string
	err    error
	after  time.Duration
}

type testSync struct {
	exchange protocol.Exchange
	sentAt   time.Time
	answer   answer
	done     chan struct{} // a second answer panics on closing it
}

func (s *testSync) Message() *protocol.Exchange { return &s.exchange }
func (s *testSync) Finish()                     { s.end("Finish", s.exchange.Err) }
func (s *testSync) Fail(cause error)            { s.end("Fail", cause) }
func (s *testSync) Reject(cause error)          { s.end("Reject", cause) }

func (s *testSync) end(method string, err error) {
	s.answer = answer{method, err, time.Since(s.sentAt)}
	close(s.done)
}

func (s *testSync) wait() answer {
	<-s.done
	return s.answer
}

var bareRequest = protocol.Request{Name: "api", Limit: protocol.Limit{Rate: 1, Burst: 2}, TTL: time.Second, WarmUp: time.Minute}

// sendAll sends a sync for each key in one call, and lets the workers start.
func (r *rig) sendAll(keys ...string) (sent []*testSync) {
	var syncs []transport.Sync
	for _, key := range keys {
		s := &testSync{exchange: protocol.Exchange{Request: bareRequest}, sentAt: time.Now(), done: make(chan struct{})}
		s.exchange.Request.Key, s.exchange.Request.Take = key, []int{1}
		sent, syncs = append(sent, s), append(syncs, s)
	}
	r.Send(syncs...)
	synctest.Wait()
	return sent
}

func (r *rig) send(key string) *testSync { return r.sendAll(key)[0] }

func (r *rig) sendMany(shard string, n int) []*testSync {
	return r.sendAll(slices.Repeat([]string{shard}, n)...)
}

func (r *rig) takeDown(shard string) {
	r.set(shard, failsWith(errDown))
	for range 3 {
		require.Equal(r, answer{"Finish", errDown, 0}, r.send(shard).wait())
	}
}

func (r *rig) assertTimedOut(s *testSync, after time.Duration) {
	r.Helper()
	got := s.wait()
	assert.EqualError(r, got.err, "no reply within 250ms")
	assert.Equal(r, answer{"Fail", got.err, after}, got)
}

func TestALoneSyncGoesOutAtOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Equal(r, answer{"Finish", nil, ms}, r.send("a").wait())
		assert.Equal(r, []transport.Report{{Syncs: 1, Took: ms}}, recorded(r, &r.reports))
	})
}

func TestSyncsSentTogetherShareARoundTripPerShard(t *testing.T) {
	withRig(t, func(r *rig) {
		r.sendAll("a/1", "b/1", "a/2", "b/2", "a/3")
		assert.ElementsMatch(r, []int{3, 2}, r.batchSizes())
	})
}

func TestSyncsBehindTwoRoundTripsFormABatchUntilThoseAreSlow(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", answersIn(10*ms))
		var last *testSync
		for range 10 {
			last = r.send("a")
		}
		assert.Equal(r, answer{"Finish", nil, 10*ms + ms/2}, last.wait())
		assert.Equal(r, []int{1, 1, 8}, r.batchSizes())
	})
}

func TestBatchesRoundTripsAndTheQueueAreBounded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", frozen)
		r.sendMany("a", 16*128+1<<15-1)
		assert.Equal(r, slices.Repeat([]int{128}, 16), r.batchSizes())
		last, refused := r.send("a"), r.send("a").wait()
		assert.Equal(r, "Reject", refused.method)
		assert.EqualError(r, refused.err, "more than 32768 syncs are queued")
		r.assertTimedOut(last, timeout)
	})
}

func TestASyncFailsAtTheTimeoutThoughTheStoreIgnoresItsContext(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", answersIn(time.Minute))
		stuck := r.send("a")
		assert.Equal(r, answer{"Finish", nil, ms}, r.send("b").wait())
		r.assertTimedOut(stuck, timeout)
		r.set("a", answersIn(ms))
		assert.Equal(r, answer{"Finish", nil, ms}, r.send("a").wait())
		time.Sleep(time.Minute)
		assert.Len(r, recorded(r, &r.reports), 3, "the late reply is not reported again")
	})
}

func TestTimeInTheQueueCountsAgainstTheSyncAndNotTheShard(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", answersIn(200*ms))
		syncs := r.sendMany("a", 2*16*128)
		assert.Equal(r, answer{"Finish", nil, 200 * ms}, syncs[0].wait())
		r.assertTimedOut(syncs[len(syncs)-1], timeout)
		time.Sleep(time.Second)
		assert.Empty(r, recorded(r, &r.outages))
	})
}

func TestOnlyThreeFailuresInARowAreAnOutage(t *testing.T) {
	withRig(t, func(r *rig) {
		badBucket := fmt.Errorf("%w: text", protocol.ErrBadBucket)
		for _, err := range []error{errDown, errDown, nil, errDown, errDown, badBucket, badBucket, badBucket} {
			r.set("a", failsWith(err))
			assert.Equal(r, answer{"Finish", err, 0}, r.send("a").wait())
		}
		assert.Empty(r, recorded(r, &r.outages))
		r.takeDown("a")
		assert.Equal(r, []error{errDown}, recorded(r, &r.outages))
		assert.Equal(r, answer{"Reject", errDown, 0}, r.send("a").wait())
		assert.Equal(r, answer{"Finish", nil, ms}, r.send("b").wait())
	})
}

func TestProbesTakeNothingAndEndTheOutage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.takeDown("a")
		time.Sleep(10 * time.Second)
		probes, want := recorded(r, &r.batches)[3:], bareRequest
		want.Key = "a"
		assert.InDelta(r, 75, len(probes), 25, "one every 100 to 200 ms")
		for _, batch := range probes {
			require.Equal(r, []protocol.Request{want}, batch)
		}
		r.set("a", answersIn(ms))
		time.Sleep(201 * ms)
		assert.Equal(r, []error{errDown, nil}, recorded(r, &r.outages))
	})
}

func TestAnOutageLastsWhileAnyShardIsAway(t *testing.T) {
	withRig(t, func(r *rig) {
		r.takeDown("a")
		r.takeDown("b")
		for _, shard := range []string{"a", "b"} {
			assert.Equal(r, []error{errDown}, recorded(r, &r.outages))
			r.set(shard, answersIn(ms))
			time.Sleep(time.Second)
			away, total := r.Outage()
			assert.Equal(r, []any{shard == "a", uint64(1)}, []any{away, total})
		}
		assert.Equal(r, []error{errDown, nil}, recorded(r, &r.outages))
	})
}

func TestTheLastSyncsAreSentEvenInAnOutage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.takeDown("a")
		r.set("a", answersIn(ms))
		_, cancel := r.Drain()
		defer cancel()
		assert.Equal(r, answer{"Finish", nil, ms}, r.send("a").wait())
	})
}

func TestStopAnswersEverySync(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", frozen)
		syncs := r.sendMany("a", 17*128)
		r.Stop(r.Context())
		for _, s := range syncs {
			require.Equal(r, answer{"Fail", errStopped, 0}, s.wait())
		}
		assert.Equal(r, answer{"Reject", errStopped, 0}, r.send("b").wait())
	})
}

func TestATimeoutNamesTheStoresObstacle(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", frozen)
		ctx, cancel := r.WithTimeout(r.Context(), "api", "a/blocked")
		defer cancel()
		err := r.send("a/blocked").wait().err
		assert.EqualError(r, err, "no reply within 250ms: blocked")
		assert.ErrorIs(r, err, errBlocked)
		synctest.Wait()
		assert.Equal(r, err, context.Cause(ctx))
	})
}

func TestAStarvedProcessIsSlowerAndNotInAnOutage(t *testing.T) {
	const turn = 400 * ms
	withRig(t, func(r *rig) {
		r.starvation.Store(int64(turn))
		r.set("a", answersIn(12*turn)) // as on a new connection
		assert.Equal(r, answer{"Finish", nil, 12 * turn}, r.send("a").wait())

		r.set("a", func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.InDelta(r, 16*turn, time.Until(deadline), float64(turn), "the store's deadline allows for it")
			return answersIn(12 * turn)(ctx)
		})
		for range 5 {
			assert.Equal(r, answer{"Finish", nil, 12 * turn}, r.send("a").wait())
		}
		assert.Empty(r, recorded(r, &r.outages))

		r.set("a", frozen)
		got := r.send("a").wait()
		assert.Error(r, got.err)
		assert.InDelta(r, 15*turn, got.after, float64(2*turn), "a frozen store is still found")
	})
}

func TestAStallIsLeftOutOfTheTimeoutsThatItInterruptsAndNoOthers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", frozen)
		r.starvation.Store(int64(time.Hour))
		before := r.send("a")
		time.Sleep(time.Minute)
		r.starvation.Store(0)
		time.Sleep(time.Hour - time.Minute)
		atItsEnd := r.send("a")
		assert.InDelta(r, time.Hour+timeout, before.wait().after, float64(3*ms))
		assert.InDelta(r, timeout, atItsEnd.wait().after, float64(timeout/15))
		r.assertTimedOut(r.send("a"), timeout)
	})
}

func TestADirectRequestTimesOutInRunningTime(t *testing.T) {
	for turn, want := range map[time.Duration]time.Duration{0: timeout, time.Second: 15 * time.Second} {
		withRig(t, func(r *rig) {
			r.starvation.Store(int64(turn))
			start := time.Now()
			ctx, cancel := r.WithTimeout(r.Context(), "api", "a")
			defer cancel()
			<-ctx.Done()
			assert.InDelta(r, want, time.Since(start), float64(turn))
		})
	}
}

func TestTheLastSyncsWaitForAsLongAsTheStoreAnswers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.set("a", answersIn(100*ms))
		ctx, cancel := r.Drain()
		defer cancel()
		start, syncs := time.Now(), r.sendMany("a", 120*3*128) // more than the queue holds
		r.set("b", frozen)
		r.assertTimedOut(r.send("b"), timeout)
		for i, s := range syncs {
			require.Equal(r, answer{"Finish", nil, time.Duration(1+i/(3*128)) * 100 * ms}, s.wait())
		}
		<-ctx.Done()
		assert.Equal(r, 12*time.Second+2*timeout, time.Since(start))
	})
}

func TestALastSyncOnADeadConnectionFailsWhileOthersAreAnswered(t *testing.T) {
	withRig(t, func(r *rig) {
		_, cancel := r.Drain()
		defer cancel()
		r.set("a", frozen)
		lost := r.send("a")
		r.set("a", answersIn(200*ms))
		r.send("a")
		r.assertTimedOut(lost, timeout)
	})
}
