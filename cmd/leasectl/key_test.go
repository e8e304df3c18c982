package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func TestEveryKeyMayBeACredentialOnStandardInput(t *testing.T) {
	for _, credential := range []string{"Bearer s3cret", `"s3cret`, strings.Repeat("s3cret", lease.MaxKeyLength)} {
		for _, ending := range []string{"", "\n", "\r\n", " \n\n"} {
			s := redistest.Mini(t)
			lim, key := quotaOf10(t, s.Client(t), "api"), lease.HashCredential(credential)
			admitted(t, lim, key, 1)

			for _, args := range [][]string{{"inspect"}, {"pause", "1h"}, {"clear"}, {"override", "2/d"}, {"reset"}} {
				status, stdout, stderr := at(s).pipe(t, credential+ending, append([]string{args[0], "api", "-", "--json"}, args[1:]...)...)
				require.Zero(t, status, stderr)
				assert.Contains(t, stdout, key)
				assert.NotContains(t, stdout+stderr, "s3cret")
			}
			assert.Equal(t, 2, admitted(t, lim, key, 5))
		}
	}
}

func TestBadStandardInputChangesNothing(t *testing.T) {
	s := redistest.Mini(t)
	for stdin, want := range map[string]string{
		"":                 "no credential",
		"\r\n":             "no credential",
		"s3cret\ns3cret\n": "one line",
		strings.Repeat("s3cret", maxCredentialLength): "too long",
	} {
		status, stdout, stderr := at(s).pipe(t, stdin, "override", "api", "-", "blocked", "--force")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stdout+stderr, "s3cret")
	}
	assert.Empty(t, s.Client(t).Keys(t.Context(), "*").Val())
}
