package lease_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

func (w *world) resultsOf(checks ...lease.Check) (lease.Decision, []lease.Decision) {
	results := make([]lease.Decision, len(checks))
	d, err := lease.AllowAllInto(w.Context(), results, checks...)
	require.NoError(w, err)
	return d, results
}

// observed keeps AllowAll off the fast path, so that a leased key is decided by a claim on the node.
var observed = lease.WithObserver(lease.Observer{Decision: func(string, lease.Decision, error) {}})

func TestEachLimitGivesItsOwnResult(t *testing.T) {
	type path struct {
		earlierCalls int // Enough of them make the keys hot.
		options      []lease.Option
	}
	eachInWorld(t, []path{{0, nil}, {2000, nil}, {2000, []lease.Option{observed}}}, func(w *world, p path) {
		requests, tokens := w.named("requests", lease.Quota(10_000), p.options...), w.named("tokens", lease.Quota(200_000), p.options...)
		gate := w.named("gate", lease.Blocked)
		checks := []lease.Check{{Limiter: tokens, Key: key, N: 3}, {Limiter: requests, Key: key}}
		for range p.earlierCalls {
			w.allowAll(checks...)
			w.allow(gate, key)
		}
		tokensLeft, requestsLeft := 200_000-3*(p.earlierCalls+1), 10_000-(p.earlierCalls+1)

		time.Sleep(5 * ms)
		d, results := w.resultsOf(checks...)
		assert.Equal(w, d, results[1])
		assert.Equal(w, []any{true, "tokens", tokensLeft}, []any{results[0].Allowed, results[0].Name, results[0].Remaining})
		assert.Equal(w, []any{true, "requests", requestsLeft}, []any{d.Allowed, d.Name, d.Remaining})

		// The second refusal is known on the node, so cold checks are only asked what they would say.
		for range 2 {
			refusal, after := w.resultsOf(append(checks, lease.Check{Limiter: gate, Key: key})...)
			assert.Equal(w, refusal, after[2])
			assert.Equal(w, []any{false, "gate"}, []any{refusal.Allowed, refusal.Name})
			assert.Equal(w, results, after[:2], "a refusal leaves the other limits as they were")
		}
	})
}

func TestEveryRefusingLimitGivesItsOwnWait(t *testing.T) {
	inWorld(t, func(w *world) {
		checks := []lease.Check{{Limiter: w.named("minute", lease.PerMinute(1))}, {Limiter: w.named("hour", lease.PerHour(1))}}
		w.allowAll(checks...)
		d, results := w.resultsOf(checks...)
		assert.Equal(w, d, results[1])
		between(w, time.Minute-time.Second, results[0].RetryAfter, time.Minute)
		between(w, time.Hour-time.Second, results[1].RetryAfter, time.Hour)
	})
}

func TestResultsOfShadowAndOutageLimits(t *testing.T) {
	inWorld(t, func(w *world) {
		shadow := lease.Check{Limiter: w.named("shadow", lease.Blocked, lease.WithShadow())}
		small := lease.Check{Limiter: w.named("small", lease.Quota(1), lease.WithOutagePolicy(lease.FailLocal(1)))}
		large := lease.Check{Limiter: w.named("large", lease.Quota(10), lease.WithOutagePolicy(lease.FailLocal(1)))}
		w.setAway(errors.New("down"))
		_, results := w.resultsOf(shadow, small, large)
		assert.Equal(w, []any{lease.Shadowed, lease.OutageLocal, 9}, []any{results[0].Reason, results[1].Reason, results[2].Remaining})
		_, results = w.resultsOf(shadow, small, large)
		assert.Equal(w, lease.Decision{Name: "shadow", Shadow: true}, results[0])
		assert.Equal(w, []any{false, true, 9}, []any{results[1].Allowed, results[2].Allowed, results[2].Remaining})
	})
}

func TestTooFewResultsIsAnErrorAndTakesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.node(lease.Quota(1))
		_, err := lease.AllowAllInto(w.Context(), nil, lease.Check{Limiter: l, Key: key})
		assert.ErrorContains(w, err, "room for 0")
		assert.Equal(w, 1, w.take(l, key, 2))
	})
}

func TestChecksThatTheNodeDecidesAllocateNothing(t *testing.T) {
	if poolsAreLossy {
		t.Skip("under the race detector, sync.Pool drops what it is given at random")
	}
	eachInWorld(t, [][]lease.Option{nil, {observed}}, func(w *world, options []lease.Option) {
		checks, results, ctx := make([]lease.Check, 8), make([]lease.Decision, 8), w.Context()
		for i := range checks {
			checks[i] = lease.Check{Limiter: w.named(strconv.Itoa(i), lease.PerHour(1e9), options...), Key: key}
			w.take(checks[i].Limiter, key, 20_000)
		}
		gate := lease.Check{Limiter: w.named("gate", lease.Blocked), Key: key}
		w.take(gate.Limiter, key, 3)
		time.Sleep(5 * ms)
		before, _ := w.counts()
		var admitted int
		assert.Zero(w, testing.AllocsPerRun(100, func() {
			for _, last := range []lease.Check{checks[7], gate} {
				few := [8]lease.Check(checks)
				few[7] = last
				if d, _ := lease.AllowAllInto(ctx, results, few[:]...); d.Allowed {
					admitted++
				}
			}
		}))
		after, _ := w.counts()
		assert.Equal(w, []int{101, before}, []int{admitted, after})
	})
}

func TestChecksThatStandingSharesDecideAllocateNothing(t *testing.T) {
	if poolsAreLossy {
		t.Skip("under the race detector, sync.Pool drops what it is given at random")
	}
	inWorld(t, func(w *world) {
		checks, results, ctx := make([]lease.Check, 3), make([]lease.Decision, 3), w.Context()
		for i := range checks {
			checks[i].Limiter = w.named(strconv.Itoa(i), lease.PerHour(100_000), lease.WithStandingLease())
		}
		for user := range 1000 { // Such traffic makes the node take its shares.
			for i := range checks {
				checks[i].Key = strconv.Itoa(user)
			}
			w.allowAll(checks...)
			time.Sleep(ms)
		}
		before, _ := w.counts()
		assert.Zero(w, testing.AllocsPerRun(100, func() { _, _ = lease.AllowAllInto(ctx, results, checks...) }))
		after, _ := w.counts()
		assert.Equal(w, []int{100_000 - 102, before}, []int{results[2].Remaining, after})
	})
}
