package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTargetsPrintsEachTargetBesideItsMeasureAndFailsOnAMiss(t *testing.T) {
	// In so short a run the first leases alone cost more calls than the target allows.
	var out, errOut strings.Builder
	args := []string{"targets", "--duration", "200ms", "--only", `10000/s, 1ms, 0.8x|^slow: 1 nodes, 100/m.*burst|^waiting: 3 nodes`}
	assert.Equal(t, 1, execute(t.Context(), args, &out, &errOut))
	assert.Regexp(t, `\| 0.8x, even +\| [\d.]+% +\| 99.9% +\| [\d.]+ +\| 2 +\| 0 +\| 0 +\| calls +\|`, out.String())
	assert.Regexp(t, `(?s)Slow limits.*\| 1 +\| 100/m .*\| 1,030 .*always wait.*slowest node`, out.String())
	assert.Contains(t, errOut.String(), "[3/3] waiting: 3 nodes")
	assert.Contains(t, errOut.String(), "1 of 3 rows missed a target:\n  target: 8 nodes, 10000/s, 1ms, 0.8x, even (calls)\n")
}

func TestTargetsJSON(t *testing.T) {
	out, _ := benchOK(t, "targets --json --duration 3s --only 10x,.even")
	var got struct{ Rows []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(out), &got))
	require.Len(t, got.Rows, 1)
	assert.Subset(t, got.Rows[0], map[string]any{
		"name":           "target: 8 nodes, 10000/s burst 1000, 1ms, 10x, even",
		"over":           0.0,
		"early_refusals": 0.0,
		"target":         map[string]any{"share_of_ideal": 0.99, "calls_per_1000": 1.0},
	})
	assert.InDelta(t, 300_000, got.Rows[0]["requests"], 3000)
}

func TestTargetsNamesABadFlag(t *testing.T) {
	assert.Contains(t, benchFails(t, "targets --only ("), "--only")
	assert.Contains(t, benchFails(t, "targets --only nothing"), `no row's name matches "nothing"`)
	assert.Contains(t, benchFails(t, "targets --duration 0s"), "--duration")
}
