package reports

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATallyFindsTheTopKeysOfACrowdInBoundedMemory(t *testing.T) {
	var tally Tally
	for i := range 300_000 {
		tally.Add(fmt.Sprint("once", i), 1, 0)
		if i%10 == 0 {
			tally.Add("busy", 1, 0)
		}
		if i%100_000 == 0 {
			tally.Add("refused", 0, 1)
		}
	}
	assert.LessOrEqual(t, len(tally.admitted.counts), sketchSize)
	assert.InDelta(t, 4600, tally.admitted.samples.Load(), 500, "the calls that took the lock")

	var rates keyRates
	rates.update(&tally, time.Second)
	assert.Len(t, rates.rates, ratesKept+1)
	top := rates.top(1)
	require.Len(t, top, 2)
	assert.EqualValues(t, "busy", top[0].Key)
	assert.InEpsilon(t, 30_000, top[0].Admitted, 0.35)
	assert.Equal(t, KeyRate{Key: "refused", Refused: 3}, top[1])

	for range 300 {
		rates.update(&tally, time.Second)
	}
	assert.Empty(t, rates.rates, "keys that have gone quiet are forgotten")
}
