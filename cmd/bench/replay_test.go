package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func saveLog(t *testing.T, log string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "requests")
	require.NoError(t, os.WriteFile(path, []byte(log), 0o600))
	return path
}

// scraperLog holds 20 seconds of one address at 200 requests a second, and of one visitor a second.
func scraperLog() string {
	var log strings.Builder
	for second := range 20 {
		const line = "%s - - [05/Mar/2024:10:00:%02d +0000] \"GET / HTTP/1.1\" 200 5\n"
		log.WriteString(strings.Repeat(fmt.Sprintf(line, "192.0.2.1", second), 200))
		fmt.Fprintf(&log, line, fmt.Sprint("198.51.100.", second), second)
	}
	return log.String()
}

func TestReplayJSONFromStandardInput(t *testing.T) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields("replay --limit 10/s --burst 20 --nodes 8 --json"))
	root.SetIn(strings.NewReader(scraperLog()))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	require.NoError(t, root.ExecuteContext(t.Context()))

	var got map[string]any
	require.NoError(t, json.Unmarshal([]byte(out.String()), &got))
	const ideal = 20 + 199 + 20.0 // the burst, the refill, and the visitors
	assert.Subset(t, got, map[string]any{"requests": 4020.0, "keys": 21.0, "ideal_admitted": ideal, "bad_lines": 0.0, "too_sparse": false})
	results := map[any]map[string]any{}
	for _, r := range got["results"].([]any) {
		results[r.(map[string]any)["name"]] = r.(map[string]any)
	}
	require.Len(t, results, 4)
	assert.Subset(t, results["pure-redis"], map[string]any{"admitted": ideal, "script_calls": 4020.0, "over": 0.0})
	assert.InDelta(t, ideal-15, results["tokenlease"]["admitted"], 15)
	assert.InDelta(t, 1000, results["tokenlease"]["script_calls"], 950)
	assert.InDelta(t, 0, results["tokenlease"]["over"], 0)
}

func TestReplayReportsBadLinesKeysAndSparseTraffic(t *testing.T) {
	path := saveLog(t, "time,key\n0,007\n60,\x1b[31m<b>\noops\n120,007\n")
	picture := filepath.Join(t.TempDir(), "replay.svg")
	out, progress := benchOK(t, "replay --speed 2 --lease-size 2,5", path, "--plot", picture)
	for _, want := range []string{
		"3 requests for 2 keys in 1m0s, at 2 times the logged speed",
		"Skipped 1 bad line; the first is line 4",
		`| "007" `, `| "\x1b[31m<b>" `, "| tokenlease-5 ",
		"too sparse for the default options to help",
		"needs about 50 requests a second on a node, and here a busy node gets 1.",
	} {
		assert.Contains(t, out, want)
	}
	assert.Contains(t, progress, "replaying")
	svg, err := os.ReadFile(picture)
	require.NoError(t, err)
	assert.Contains(t, string(svg), "Key &#34;007&#34;</text>")
}

func TestReplayScalesItsSizesToTheCosts(t *testing.T) {
	path := saveLog(t, "time,key,tokens\n0,a,1500\n1,a,2100\n")
	out, _ := benchOK(t, "replay --limit 200000/m", path)
	assert.Regexp(t, `(?s)prefetch-200000 .*tokenlease-20000 .*tokenlease-200000 `, out)

	out, _ = benchOK(t, "replay --limit 10/s", path)
	assert.Contains(t, out, "raise --burst")
}

// visitorsLog holds 100 seconds in which a new visitor comes each second, and makes three requests.
func visitorsLog() string {
	log := "time,key\n"
	for i := range 100 {
		log += fmt.Sprintf("%[1]d.1,v%[1]d\n%[1]d.4,v%[1]d\n%[1]d.8,v%[1]d\n", i)
	}
	return log
}

func TestReplayRecommendsTheStandingLeaseForACrowd(t *testing.T) {
	path := saveLog(t, visitorsLog())
	out, _ := benchOK(t, "replay --json --limit 100/m --nodes 2 --scale 100 --duration 8s --contenders tokenlease,tokenlease-standing", path)
	var got replayed
	require.NoError(t, json.Unmarshal([]byte(out), &got))
	assert.InDelta(t, 100*3*8, got.Requests, 20)
	require.Len(t, got.Results, 4)
	ours, standing := got.Results[2], got.Results[3]
	assert.InDelta(t, 1000, ours.SteadyCallsPer1000, 2)
	assert.InDelta(t, 1000*16/300, standing.SteadyCallsPer1000, 4, "heartbeats alone")
	assert.InDelta(t, 170, standing.CallsPer1000, 70, "the start goes to Redis")
	assert.True(t, got.StandingPays)
	assert.False(t, got.TooSparse)
	assert.Contains(t, got.Verdict, "every node")

	out, _ = benchOK(t, "replay --limit 100/m --scale 2 --sticky --contenders tokenlease-standing", path)
	assert.Contains(t, out, "2 times the clients of the log, which has 300 requests for 100 keys. The replay stops after 1m40s")
	assert.Contains(t, out, "does not pay here")
	assert.NotContains(t, out, "| tokenlease  ")
	assert.Contains(t, benchFails(t, "replay --scale 1000000 --duration 1h "+path), "lower --scale or --duration")
}

func TestALongLogTriesTheStandingLeaseOnItsBusiestPart(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,key\n")
	for i := range standingTrial + 1 {
		fmt.Fprintf(&log, "%de-3,%d\n", i, i)
	}
	out, _ := benchOK(t, "replay --nodes 1", saveLog(t, log.String()))
	assert.Regexp(t, `(?s)\| tokenlease +\| 200,001 .*on the busiest 3m20s .*\| tokenlease-standing \| [1-4],\d+ .*Use the standing lease: in the log's busiest`, out)
	assert.Contains(t, out, `Warning: Nearly every request has a new "key"`)
}

func TestReplayNamesTheCause(t *testing.T) {
	for flags, want := range map[string]string{
		"--limit 10":                "--limit",
		"--limit unlimited":         "--limit",
		"--burst 0":                 "--burst",
		"--nodes 0":                 "--nodes",
		"--latency -1s":             "--latency",
		"--speed NaN":               "--speed",
		"--scale 0":                 "--scale",
		"--duration 1m":             "--duration needs --scale",
		"--contenders tokenlease-0": "choose from",
		"--lease-size 0":            "--lease-size",
		"--lease-ttl 1ms":           "--lease-ttl",
		"--plot picture.gif":        ".svg or .png",
		"":                          "open absent.log",
	} {
		assert.Contains(t, benchFails(t, "replay absent.log "+flags), want)
	}
}
