package tune

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// outcome is for 2,000 decisions a second.
func outcome(s Setting, calls, refusals, loss float64) Outcome {
	return Outcome{Setting: s, Calls: calls, CallsPerSecond: 2 * calls, WrongfulRefusals: refusals, ShareOfIdeal: 1 - refusals/1000, CrashLoss: loss}
}

func TestAdvise(t *testing.T) {
	short, long, small, large := Setting{LeaseTTL: shortTTL}, Setting{LeaseTTL: LongTTL}, Setting{LeaseSize: 10}, Setting{LeaseSize: 300}
	pure := outcome(PureRedis, 1000, 0, 0)
	dense := []Outcome{
		outcome(Setting{}, 2, 0, 2000), outcome(short, 7, 0, 600), outcome(long, 0.5, 0, 9000),
		pure, outcome(small, 125, 0, 10), outcome(large, 17, 0, 120),
	}
	none := math.Inf(1)
	for name, c := range map[string]struct {
		outcomes []Outcome
		budget   Budget
		want     *Setting
		says     []string
		sparse   bool
	}{
		"a small gain leaves the default": {
			outcomes: dense, budget: NoBudget, want: &Setting{}, says: []string{"The default is best"}},
		"a large gain does not": {
			outcomes: []Outcome{outcome(Setting{}, 400, 0, 9), outcome(long, 100, 1, 40), pure}, budget: NoBudget,
			want: &long, says: []string{"The default makes 800 calls", "With adaptive, TTL 5s", "up to 5s"}},
		"refusals outweigh calls": {
			outcomes: []Outcome{outcome(Setting{}, 400, 0, 9), outcome(long, 100, 40, 40), pure}, budget: NoBudget, want: &Setting{}},
		"a budget of calls": {
			outcomes: dense, budget: Budget{none, 1}, want: &long, says: []string{"makes 4 calls a second, not 1"}},
		"a loose budget of loss": {
			outcomes: dense, budget: Budget{600, none}, want: &short, says: []string{"lose 2,000 tokens in a crash, not 600", "guarantees a bound"}},
		"a size is held to its guarantee": {
			outcomes: dense, budget: Budget{200, none}, want: &small},
		"no loss at all": {
			outcomes: dense, budget: Budget{0, none}, want: &PureRedis},
		"budgets that conflict": {
			outcomes: dense, budget: Budget{10, 20},
			says: []string{"No setting meets the budget", "come with size 10, which makes 250", "comes with adaptive, TTL 250ms"}},
		"a budget met at a price": {
			outcomes: []Outcome{outcome(Setting{}, 50, 100, 9), pure}, budget: Budget{none, 200},
			want: &Setting{}, says: []string{"admits only 90.00%"}},
		"a run too short to call sparse": {
			outcomes: []Outcome{{Calls: 990, ShareOfIdeal: 1, CutAt: time.Millisecond}, pure}, budget: NoBudget,
			want: &Setting{}, says: []string{"simulate only 1ms"}},
		"a standing lease in vain": {
			outcomes: []Outcome{outcome(Setting{}, 300, 0, 9), outcome(Standing, 290, 0, 9), pure}, budget: NoBudget,
			want: &Setting{}, says: []string{"does not pay here, at 290 calls"}},
		"sparse traffic": {
			outcomes: []Outcome{outcome(Setting{}, 990, 0, 9), pure}, budget: NoBudget,
			want: &Setting{}, says: []string{"too sparse"}, sparse: true},
		"sparse traffic where leases do harm": {
			outcomes: []Outcome{outcome(Setting{}, 990, 45, 9), pure}, budget: NoBudget,
			want: &PureRedis, sparse: true},
	} {
		t.Run(name, func(t *testing.T) {
			advice := Advise(c.outcomes, c.budget)
			var got *Setting
			if advice.Choice != nil {
				got = &advice.Choice.Setting
			}
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.sparse, advice.TooSparse)
			for _, phrase := range c.says {
				assert.Contains(t, strings.Join(advice.Reasons, " "), phrase)
			}
		})
	}
}
