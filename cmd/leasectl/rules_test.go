package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

func rulesFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestRulesCheckNeedsNoRedis(t *testing.T) {
	assert.Equal(t, "a\n  key    ip\n  limit  5/m\nThe file is good. Rules: 1\n",
		shell{}.ok(t, "rules", "check", rulesFile(t, "rules: [{name: a, key: ip, limit: 5/min}]")))
	assert.Contains(t, shell{}.fails(t, "rules", "check", rulesFile(t, "rules:\n- name: a\n  limits: 5/m\n")),
		`rules.yaml: line 3: unknown field "limits"`)
	assert.Contains(t, shell{}.fails(t, "rules", "aply"), "unknown command")
}

func TestRulesFromApplyToRollback(t *testing.T) {
	const first = "rules:\n  - {name: a,\tlimit: 5/m} # why\n"
	sh, one, two := at(redistest.Mini(t)), rulesFile(t, first), rulesFile(t, "rules: [{name: a, limit: 9/m}]")
	assert.Contains(t, sh.fails(t, "rules", "show"), "no rules in Redis")
	assert.Equal(t, "added a\n  limit  5/m\nVersion 1 is in force.\n", sh.ok(t, "rules", "apply", one))
	assert.Equal(t, "Nothing has changed. Version 1 is in force.\n", sh.ok(t, "rules", "apply", one))
	assert.Equal(t, first, sh.ok(t, "rules", "show"))

	assert.Equal(t, "changed a\n  limit  5/m -> 9/m\nTo make these changes, apply the file with --replaces 1\n", sh.ok(t, "rules", "diff", two))
	assert.Contains(t, sh.fails(t, "rules", "apply", two), "--replaces 1")
	sh.ok(t, "rules", "apply", two, "--replaces", "1", "--note", "a\nsale\x1b[2J")
	assert.Contains(t, sh.fails(t, "rules", "apply", one, "--replaces", "1"), "the rules are at version 2")
	sh.fails(t, "rules", "apply", rulesFile(t, ""), "--force")

	assert.Contains(t, sh.fails(t, "rules", "rollback", "7"), "no such version")
	sh.fails(t, "rules", "rollback", "1", "--replaces", "1")
	assert.Equal(t, "changed a\n  limit  9/m -> 5/m\nVersion 3 is in force.\n", sh.ok(t, "rules", "rollback", "1"))
	sh.ok(t, "rules", "apply", two, "--force")

	assert.Equal(t, first, decode[leaserules.Version](t, sh, "rules", "show", "3").Text)
	assert.Len(t, decode[[]leaserules.Version](t, sh, "rules", "history"), 4)
	assert.Contains(t, sh.ok(t, "rules", "history"), `a sale\u001b[2J`)
	assert.Empty(t, decode[[]leaserules.Version](t, sh, "--prefix", "other:", "rules", "history"))
	assert.NotContains(t, sh.ok(t, "list"), "rules")
}
