package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/drive"
	"github.com/tokenlease/tokenlease/internal/redistest"
)

// benchOK runs a command line that must succeed, and returns what it prints.
func benchOK(t *testing.T, line string, more ...string) (out, progress string) {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Zero(t, execute(t.Context(), append(strings.Fields(line), more...), &stdout, &stderr), stderr.String())
	return stdout.String(), stderr.String()
}

// benchFails runs a command line that must fail, and returns its complaint.
func benchFails(t *testing.T, line string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Equal(t, 1, execute(t.Context(), strings.Fields(line), &stdout, &stderr), line)
	assert.Empty(t, stdout.String())
	return stderr.String()
}

// compareRows returns the rows of a run's only phase, by contender.
func compareRows(t *testing.T, flags string) map[string]comparedRow {
	t.Helper()
	out, _ := benchOK(t, "compare --json "+flags)
	var c comparison
	require.NoError(t, json.Unmarshal([]byte(out), &c))
	require.Len(t, c.Phases, 1)
	rows := map[string]comparedRow{}
	for _, row := range c.Phases[0].Results {
		rows[row.Name] = row
	}
	return rows
}

func TestCompareIsTheDefaultCommand(t *testing.T) {
	picture := filepath.Join(t.TempDir(), "flood.svg")
	out, progress := benchOK(t, "--nodes 2 --callers 2 --rate 200 --duration 40ms --plot", picture)
	assert.Contains(t, progress, "[18/18] users: tokenlease-standing\n")
	for name, phases := range map[string]int{"redis_rate": 4, "prefetch-100": 3, "tokenlease-10": 3, "tokenlease-100": 3, "tokenlease": 4, "tokenlease-standing": 1} {
		assert.Equal(t, phases, strings.Count(out, "\n| "+name+" "), name)
	}
	assert.Contains(t, out, "Timings on miniredis flatter leasing")
	svg, err := os.ReadFile(picture)
	require.NoError(t, err)
	assert.Contains(t, string(svg), "then a flood")
}

func TestCompareOnARealServerCountsCallsAndLeavesItsDataAlone(t *testing.T) {
	s := redistest.Real(t)
	rdb := s.Client(t)
	require.NoError(t, rdb.Set(t.Context(), "precious", 1, 0).Err())

	rows := compareRows(t, "--redis redis://"+s.Addr()+" --phases steady --nodes 2 --callers 16 --rate 1000 --duration 500ms --lease-size 7 --latency 2ms --skew 0.9")
	require.Len(t, rows, 5)
	assert.Contains(t, rows, "tokenlease-7")
	for _, name := range []string{"redis_rate", "rueidislimiter"} {
		row := rows[name]
		assert.InDelta(t, 400, row.Decisions+row.Failed+row.Shed, 80, name)
		assert.InDelta(t, row.Decisions, row.ScriptCalls, float64(row.Failed), name)
		assert.LessOrEqual(t, row.RoundTrips, row.ScriptCalls, name)
		assert.GreaterOrEqual(t, row.P50.Milliseconds(), int64(2), name)
	}
	assert.Zero(t, rows["redis_rate"].ShareSaved)
	ours := rows["tokenlease"]
	assert.Positive(t, ours.RoundTrips)
	assert.Less(t, ours.RoundTrips, ours.Decisions/2)
	assert.Zero(t, ours.Over)

	assert.Equal(t, "1", rdb.Get(t.Context(), "precious").Val())
	assert.Len(t, rdb.Keys(t.Context(), "[^b]*").Val(), 1, "every other key starts with bench-")
}

func TestOnlyTextbookPrefetchingOvershootsInAFlood(t *testing.T) {
	// Two nodes take 100 tokens each early on, and spend few before the bucket is full again.
	rows := compareRows(t, "--phases flood --nodes 2 --callers 8 --rate 500 --burst 100 --duration 2s --contenders prefetch-100,tokenlease")
	assert.InDelta(t, 120, rows["prefetch-100"].Over, 100)
	assert.Zero(t, rows["tokenlease"].Over)
}

func TestManyUsersOnAServerAndInTheSimulator(t *testing.T) {
	const phase = " --phases users --nodes 2 --requests 500 --duration 2s --contenders tokenlease,tokenlease-standing"
	simulated := compareRows(t, "--simulate"+phase)
	assert.InDelta(t, 1000, simulated["tokenlease"].ScriptCallsPer1000, 10)
	assert.InDelta(t, 32, simulated["tokenlease-standing"].ScriptCallsPer1000, 6, "16 heartbeats for each 500 requests")

	for name, row := range compareRows(t, "--redis redis://"+redistest.Real(t).Addr()+phase) {
		assert.Equal(t, simulated[name].IdealAdmitted, row.IdealAdmitted, name)
		assert.Positive(t, row.ScriptCalls, name)
		assert.InDelta(t, simulated[name].ScriptCallsPer1000, row.ScriptCallsPer1000, 400, name) // a busy machine joins late
		assert.Zero(t, row.Over, name)
	}
}

func TestFaults(t *testing.T) {
	const fleet = " --nodes 2 --callers 16 --rate 200 --burst 100 --duration 1500ms --contenders redis_rate,tokenlease"
	t.Run("crash", func(t *testing.T) {
		t.Parallel()
		rows := compareRows(t, "--fault crash"+fleet)
		assert.Zero(t, rows["redis_rate"].Fault.Lost)
		ours := rows["tokenlease"]
		assert.Positive(t, ours.Fault.Lost)
		assert.LessOrEqual(t, float64(ours.Fault.Lost), ours.Fault.LossBound)
		assert.Zero(t, ours.Over)
	})
	t.Run("freeze", func(t *testing.T) {
		t.Parallel()
		rows := compareRows(t, "--fault freeze"+fleet)
		assert.Positive(t, rows["redis_rate"].Failed)
		assert.Less(t, rows["redis_rate"].Fault.ShareOfIdeal, rows["redis_rate"].ShareOfIdeal)
		assert.Zero(t, rows["tokenlease"].Over)
	})
	t.Run("loss", func(t *testing.T) {
		t.Parallel()
		rows := compareRows(t, "--fault loss"+fleet)
		assert.Greater(t, rows["redis_rate"].ScriptCalls, rows["redis_rate"].Decisions, "go-redis sends a script again")
		assert.Zero(t, rows["tokenlease"].Over)
	})
	t.Run("table", func(t *testing.T) {
		t.Parallel()
		out, _ := benchOK(t, "--fault crash --nodes 2 --callers 1 --duration 20ms --contenders prefetch-100")
		assert.Regexp(t, `loss bound .*\n.*\n\| prefetch-100 \| 100 .*not in this run`, out)
	})
}

func TestRowsThatCouldMisleadSayWhy(t *testing.T) {
	p := comparedPhase{load: drive.Load{Duration: time.Second}, Results: []comparedRow{
		{Name: "sound", Overrun: 2 * time.Millisecond},
		{Name: "slow", Shed: 1200, Overrun: 300 * time.Millisecond, Failed: 3, Error: "timeout"},
	}}
	assert.Regexp(t, `^\n- slow fell behind: 1,200 .*\n- slow finished 300ms late.*\n- slow failed 3 calls: timeout\n$`, p.troubles())
}

func TestCompareNamesWhatIsWrongBeforeItRuns(t *testing.T) {
	for flags, want := range map[string]string{
		"--nodes 0":                          "--nodes",
		"--rate -1":                          "--rate",
		"--burst 0":                          "--burst",
		"--load 1,NaN":                       "--load",
		"--load +Inf":                        "at most 20,000,000 requests",
		"--skew 1.5":                         "--skew",
		"--duration 0s":                      "--duration",
		"--latency -1ms":                     "--latency",
		"--lease-size 0":                     "--lease-size",
		"--nodes 2000":                       "--callers",
		"--fault fire":                       "crash, freeze or loss",
		"--fault crash --nodes 1":            "2 nodes",
		"--fault crash --phases flood":       "fault",
		"--phases calm":                      "steady, flood, flat-out and users",
		"--users 0":                          "--users",
		"--zipf -1":                          "--zipf",
		"--requests 1e9":                     "--requests",
		"--user-limit many":                  "--user-limit",
		"--simulate --phases flood":          "only the users phase",
		"--simulate --contenders redis_rate": "only tokenlease",
		"--contenders nobody":                "choose from",
		"--contenders rueidislimiter":        "--redis",
		"--plot a.gif":                       "a.gif",
		"--plot a.svg --phases flat-out":     "--plot",
	} {
		complaint := benchFails(t, "compare "+flags)
		assert.Contains(t, complaint, want, flags)
		assert.NotContains(t, complaint, "[1/", flags)
	}
}

func TestMisplacedURLKeepsItsPassword(t *testing.T) {
	url := "redis://user:se@cret@" + redistest.Mini(t).Addr()
	for _, line := range []string{url, "compare " + url, "speed -redis=" + url, "soak --nodes " + url, "--redis " + url} {
		assert.NotContains(t, benchFails(t, line), "cret", line)
	}
}
