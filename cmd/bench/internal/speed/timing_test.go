package speed

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func taking(d time.Duration, admitted bool, err error) Side {
	return Each(func(string) (bool, error) {
		time.Sleep(d)
		return admitted, err
	})
}

func TestRatesAndRatios(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := errors.New("down")
		plan := Plan{Callers: 3, Keys: Among(1), Rounds: 3, Round: 30 * time.Millisecond}
		results, err := plan.Run(t.Context(), map[string]Side{
			"fast":    taking(10*time.Microsecond, true, nil),  // in batches
			"slow":    taking(20*time.Millisecond, false, nil), // runs past the end of its round
			"failing": taking(time.Millisecond, true, down),
		})
		require.NoError(t, err)
		fast, slow, failing := results["fast"], results["slow"], results["failing"]

		assert.InEpsilon(t, 300_000, fast.PerSecond(), 1e-9)
		assert.InEpsilon(t, 150, slow.PerSecond(), 1e-9)
		assert.InEpsilon(t, 2000, fast.Times(slow), 1e-9)
		assert.Equal(t, Tally{Refused: 18}, slow.Tally, "warm-up is not counted")
		assert.Equal(t, Tally{Failed: 270, Err: down}, failing.Tally)
		assert.Zero(t, failing.PerSecond(), "a failure is not work done")
		assert.Zero(t, fast.Times(failing))
	})
}

func TestSidesTakeTurnsAndOneSlowRoundIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns []string
		side := func(name string) Side {
			return Each(func(string) (bool, error) {
				turns = slices.Compact(append(turns, name))
				if len(turns) == 1 {
					time.Sleep(time.Second)
				}
				time.Sleep(time.Millisecond)
				return true, nil
			})
		}
		plan := Plan{Callers: 1, Keys: Fresh(), Rounds: 3, Round: 9 * time.Millisecond}
		results, err := plan.Run(t.Context(), map[string]Side{"a": side("a"), "b": side("b"), "c": side("c")})
		require.NoError(t, err)
		assert.Equal(t, []string{"a", "b", "c", "b", "c", "a", "c", "a", "b"}, turns)
		assert.InEpsilon(t, 1, results["a"].Times(results["b"]), 1e-9)
	})
}

var kept *[64]byte

func TestAllocationsAreTheSidesOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Callers: 1, Keys: Fresh(), Rounds: 3, Round: 10 * time.Millisecond}
		results, err := plan.Run(t.Context(), map[string]Side{"none": taking(time.Microsecond, true, nil), "one": Each(func(string) (bool, error) {
			time.Sleep(time.Microsecond)
			kept = new([64]byte)
			return true, nil
		})})
		require.NoError(t, err)
		assert.InDelta(t, 0, results["none"].Allocs(), 0.02)
		assert.InDelta(t, 1, results["one"].Allocs(), 0.02)
	})
}

func TestRunStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Plan{Callers: 1, Keys: Fresh(), Rounds: 1, Round: time.Hour}.Run(ctx, map[string]Side{"never called": nil})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestKeys(t *testing.T) {
	for name, c := range map[string]struct {
		keys     Keys
		distinct int
	}{
		"one":   {Among(1), 1},
		"among": {Among(1500), 1500},
		"fresh": {Fresh(), 12 * (1 + 1024 + 600)},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]bool{}
			for caller := range 12 {
				next := c.keys(caller)
				for _, n := range []int{1, 1024, 600} {
					batch := next(n)
					require.Len(t, batch, n)
					for _, key := range batch {
						seen[key] = true
					}
				}
			}
			assert.Len(t, seen, c.distinct)
		})
	}
}
