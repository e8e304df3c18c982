package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestEachCommandThatChangesSomethingIsLogged(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		sh, file := at(s), filepath.Join(t.TempDir(), "rules.yaml")
		require.NoError(t, os.WriteFile(file, []byte("rules:\n  - name: api\n    limit: 5/s\n"), 0o600))
		admitted(t, exact(t, s.Client(t), "api", 5), "raw", 1)
		sh.ok(t, "override", "api", `"k\xff"`, "10/s", "--ttl", "1h")
		sh.ok(t, "pause", "api", "k", "30s")
		sh.ok(t, "grant", "api", "k", "7")
		sh.ok(t, "inspect", "api", "k")
		sh.fails(t, "pause", "misspelt", "k", "30s")
		sh.ok(t, "rules", "apply", file, "--note", "first")
		sh.ok(t, "rules", "apply", file, "--force")
		sh.ok(t, "hash-keys", "api", "--starting-with", "raw")

		records, err := admin.New(s.Client(t), redisstore.DefaultPrefix, admin.Author{}).Log.Read(t.Context(), nil)
		require.NoError(t, err)
		var lines []string
		for _, r := range records {
			id, _ := r.Bucket()
			lines = append(lines, fmt.Sprintf("%d %s %q %s (%s)", r.Number, r.Action, id.Key, r.Detail, r.Note))
			assert.Equal(t, admin.ThisUser("command"), r.Author)
		}
		assert.Equal(t, []string{
			`5 hash-keys "" keys moved: 1 ()`, `4 rules "" version 1: added api (first)`, `3 grant "k" 7 tokens ()`,
			`2 pause "k" for 30s ()`, `1 override "k\xff" 10/s for 1h ()`,
		}, lines)
	})
}

func TestTheLogKeepsItsStatedLength(t *testing.T) {
	client := redistest.Real(t).Client(t)
	fleet := admin.New(client, redisstore.DefaultPrefix, admin.Author{})
	fleet.Timeout = time.Minute
	var known []admin.Record
	for range 3 {
		for range 400 {
			fleet.Record(t.Context(), admin.Record{Action: "reset"})
		}
		var err error
		known, err = fleet.Log.Read(t.Context(), known)
		require.NoError(t, err)
	}
	require.Len(t, known, admin.KeptChanges)
	for i, r := range known {
		require.Equal(t, 1200-i, r.Number)
	}
	assert.EqualValues(t, admin.KeptChanges+1, client.HLen(t.Context(), "tl::changes").Val())
}
