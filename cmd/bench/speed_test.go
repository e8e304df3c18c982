package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/speed"
	"github.com/tokenlease/tokenlease/internal/redistest"
)

func TestSpeedRunsTheChosenPaths(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cpu.prof")
	out, _ := benchOK(t, "speed --json --rounds 1 --round 5ms --redis redis://"+redistest.Real(t).Addr(),
		"--only", "^Allow, hot, 1 caller$", "--cpuprofile", profile)
	var got struct{ Results []speed.Line }
	require.NoError(t, json.Unmarshal([]byte(out), &got))
	require.Len(t, got.Results, 2)
	assert.Equal(t, "x/time/rate", got.Results[0].Peer.Name)
	assert.NotNil(t, got.Results[0].Met)
	assert.Equal(t, "rueidislimiter", got.Results[1].Peer.Name)
	written, err := os.Stat(profile)
	require.NoError(t, err)
	assert.Positive(t, written.Size())
}

func TestSpeedFlags(t *testing.T) {
	out, _ := benchOK(t, "speed --list --only ^AllowAll.*cold")
	assert.Equal(t, "AllowAll of 3, cold, 1 caller\nAllowAll of 3, cold, 256 callers\n", out)
	assert.Contains(t, benchFails(t, "speed"), "--redis URL")
	assert.Contains(t, benchFails(t, "speed --only ("), "--only")
	assert.Contains(t, benchFails(t, "speed --only nothing"), "--list")
	assert.Contains(t, benchFails(t, "speed --rounds 0 --redis redis://"+redistest.Mini(t).Addr()), "--rounds")
}
