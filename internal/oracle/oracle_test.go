package oracle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

const ms = time.Millisecond

type call struct {
	start, end time.Duration
	n          int
}

// bruteForce tries every window from one call's start to another's end.
func bruteForce(calls []call, rate, burst float64) (over float64) {
	for _, first := range calls {
		for _, last := range calls {
			if last.end < first.start {
				continue
			}
			tokens := 0
			for _, c := range calls {
				if c.start >= first.start && c.end <= last.end {
					tokens += c.n
				}
			}
			over = max(over, float64(tokens)-burst-rate*(last.end-first.start).Seconds())
		}
	}
	return over
}

func TestWindowAgreesWithBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := rapid.SampledFrom([]float64{0, 7, 100, 333.3, 1000}).Draw(t, "rate")
		burst := float64(rapid.IntRange(0, 12).Draw(t, "burst"))
		longest := rapid.IntRange(0, 100).Draw(t, "longest")
		exact, forgetful := NewWindow(rate, burst, time.Duration(longest)*ms), NewWindow(rate, burst, 0)
		var calls []call
		var end time.Duration
		for range 40 {
			end += time.Duration(rapid.IntRange(0, 30).Draw(t, "gap")) * ms
			c := call{end - time.Duration(rapid.IntRange(0, longest).Draw(t, "took"))*ms, end, rapid.IntRange(1, 8).Draw(t, "n")}
			calls = append(calls, c)
			exact.Admit(c.start, c.end, c.n)
			forgetful.Admit(c.start, c.end, c.n)

			want := bruteForce(calls, rate, burst)
			require.InDelta(t, want, exact.Over(), 1e-5)
			require.GreaterOrEqual(t, forgetful.Over(), want-1e-5, "a short horizon hid an excess")
		}
	})
}

func TestWindowChargesOnlyCallsWhollyInside(t *testing.T) {
	w := NewWindow(1, 1, time.Second)
	w.Admit(time.Second, time.Second, 1)
	w.Admit(0, time.Second, 1) // may have been admitted a second earlier
	assert.Zero(t, w.Over())
	w.Admit(time.Second/2, time.Second, 1)
	assert.InDelta(t, 1, w.Over(), 1e-9)
}

func TestTheIdealIsNeverOverAndUsesTheWholeLimit(t *testing.T) {
	for _, rate := range []float64{1e-3, 1.0 / 3, 10_000, 1e7} {
		j := NewJudge(rate, 50, 0)
		spec := traffic.Spec{Rate: 3 * rate, Duration: time.Duration(10_000 / rate * 1e9), MaxCost: 3}
		for a := range spec.Arrivals() {
			if j.Offer(a) {
				j.Admit(a, a.At)
			}
		}
		score := j.Score()
		assert.Zero(t, score.Over, "rate %g", rate)
		assert.InDelta(t, 10_048, score.Tokens, 2, "rate %g", rate)
	}
}

func TestTheIdealAdmitsARequestThatComesWithItsToken(t *testing.T) {
	for period := 1; period <= 100; period++ {
		for n := 1; n <= 100; n++ {
			j := NewJudge(float64(n)/float64(period), float64(n), 0)
			require.True(t, j.Offer(traffic.Arrival{N: n}))
			require.True(t, j.Offer(traffic.Arrival{At: time.Duration(period) * time.Second, N: n}), "%d every %d s", n, period)
		}
	}
}

func TestScore(t *testing.T) {
	j := NewJudge(0, 4, 0)
	assert.InDelta(t, 1, j.Score().ShareOfIdeal(), 0)

	for _, key := range []string{"a", "a", "a", "b", "b"} {
		j.Offer(traffic.Arrival{Key: key, N: 2})
	}
	for range 3 {
		j.Admit(traffic.Arrival{Key: "a", N: 2}, 0)
	}
	score := j.Score()
	assert.Equal(t, Score{Requests: 5, Admitted: 3, IdealAdmitted: 4, Tokens: 6, IdealTokens: 8, Over: 2}, score)
	assert.Equal(t, Score{Requests: 10, Admitted: 6, IdealAdmitted: 8, Tokens: 12, IdealTokens: 16, Over: 2}, score.Add(score))
	assert.InDelta(t, 0.75, score.ShareOfIdeal(), 0)
	assert.EqualValues(t, 1, score.WrongfulRefusals())
	assert.Zero(t, Score{Admitted: 2, IdealAdmitted: 1}.WrongfulRefusals())
}

func TestJudgeForgetsOnlySettledKeys(t *testing.T) {
	j := NewJudge(1000, 200_000, 10*ms)
	drain := traffic.Arrival{Key: "drained", N: 200_000}
	require.True(t, j.Offer(drain))
	j.Admit(drain, 0)
	for i := range 100_000 {
		a := traffic.Arrival{At: time.Duration(i) * ms, Key: traffic.Key(i), N: 1}
		j.Offer(a)
		j.Admit(a, a.At)
	}
	assert.LessOrEqual(t, len(j.demands.states), 2*int(freshAfter/ms)+2)
	assert.LessOrEqual(t, len(j.windows.states), minSweep)

	drain.At = 100 * time.Second
	assert.False(t, j.Offer(drain))
	j.Admit(drain, drain.At)
	assert.InDelta(t, 100_000, j.Score().Over, 1e-6)
}
