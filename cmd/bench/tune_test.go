package main

import (
	"encoding/json"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tuneOK runs where the clock stands still, so that a slow machine cuts no run short.
func tuneOK(t *testing.T, flags string, more ...string) (out string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { out, _ = benchOK(t, "tune --nodes 2 "+flags, more...) })
	return out
}

func TestTuneRecommendsOptionsWithinTheBudget(t *testing.T) {
	picture := filepath.Join(t.TempDir(), "tune.png")
	out := tuneOK(t, "--limit 200/s --load 0.5 --max-loss 25 --plot", picture)
	assert.Contains(t, out, "100 requests a second")
	assert.Contains(t, out, "The default is over the budget")
	assert.Contains(t, out, "lease.New(store, name, limit, lease.WithLeaseSize(25))")
	assert.FileExists(t, picture)
}

func TestTuneSaysWhenTheDefaultIsBest(t *testing.T) {
	out := tuneOK(t, "--limit 1000/s")
	assert.Contains(t, out, "The default is best")
	assert.Contains(t, out, "lease.New(store, name, limit)\n")
}

func TestTuneSaysWhenNothingMeetsTheBudget(t *testing.T) {
	out := tuneOK(t, "--limit 50/s --requests 40 --max-loss 0 --max-calls 10")
	assert.Contains(t, out, "No setting meets the budget")
	assert.NotContains(t, out, "lease.New")
}

func TestTuneRecommendsTheStandingLeaseWhereNodesAreBusy(t *testing.T) {
	out := tuneOK(t, "--limit 10/s --keys 5000 --requests 400")
	assert.Regexp(t, `\| the standing lease +\| (39|40|41)`, out, "16 heartbeats for each 400 requests")
	assert.Contains(t, out, "SCAN")
	assert.Contains(t, out, "lease.New(store, name, limit, lease.WithStandingLease())")

	assert.Contains(t, tuneOK(t, "--limit 10/s --keys 5000 --requests 20"), "here a busy node gets 10.")
}

func TestTuneOnATrace(t *testing.T) {
	var got struct {
		Trace       struct{ Requests int }
		Recommended tunedRow
		TooSparse   bool `json:"too_sparse"`
	}
	path := saveLog(t, "when,who\n0,a\n60,b\n120,a\n")
	out := tuneOK(t, "--json --time-field when --key-field who --trace", path)
	require.NoError(t, json.Unmarshal([]byte(out), &got))
	assert.Equal(t, 3, got.Trace.Requests)
	assert.True(t, got.TooSparse)
	assert.InDelta(t, 3.0/120, got.Recommended.CallsPerSecond, 1e-9)
}

func TestTuneNamesABadFlag(t *testing.T) {
	for flags, want := range map[string]string{
		"--load 0":                "--load",
		"--requests Inf":          "--requests",
		"--shape square":          `no shape is called "square"`,
		"--keys 0":                "--keys",
		"--zipf -1":               "--zipf",
		"--skew 2":                "--skew",
		"--burst 5 --max-cost 6":  "--max-cost",
		"--max-loss -1":           "--max-loss",
		"--max-calls NaN":         "--max-calls",
		"--speed 2":               "--speed needs --trace",
		"--trace a.log --keys 10": "[keys trace]",
	} {
		assert.Contains(t, benchFails(t, "tune "+flags), want)
	}
}
