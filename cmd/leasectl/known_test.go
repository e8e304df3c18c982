package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/redistest"
)

func TestAMisspeltLimiterIsRefusedUnlessForced(t *testing.T) {
	for _, command := range []string{"override %s k 1/h", "pause %s k 1h", "clear %s k", "reset %s k", "grant %s k 5", "hash-keys %s"} {
		s := redistest.Real(t)
		sh, rdb := at(s), s.Client(t)
		admitted(t, quotaOf10(t, rdb, "api"), "other", 1)
		on := func(limiter string) []string { return strings.Fields(fmt.Sprintf(command, limiter)) }

		for _, misspelt := range []string{"apj", "ap", "API"} {
			assert.Regexp(t, "no such limiter: .*"+misspelt+".*--force", sh.fails(t, on(misspelt)...))
		}
		assert.Equal(t, []string{"tl:api:other"}, rdb.Keys(t.Context(), "*").Val())
		sh.ok(t, on("api")...)
		sh.ok(t, append(on("new"), "--force")...)
	}
}

func TestALimiterIsKnownFromAnyShard(t *testing.T) {
	cluster := redistest.Cluster(t)
	sh, rdb := at(cluster.Servers[0]), cluster.Client(t)
	for i := range 10 {
		name := fmt.Sprint("api", i)
		admitted(t, quotaOf10(t, rdb, name), "other", 1)
		assert.Contains(t, sh.ok(t, "override", name, "k", "1/h"), "overridden")
	}
	assert.Contains(t, sh.fails(t, "override", "api", "k", "1/h"), "no such limiter")
}

func TestAChangeNeedsNoScanIfItsBucketIsStoredOrItIsForced(t *testing.T) {
	sh := at(redistest.Real(t, "--rename-command", "SCAN", ""))
	assert.Contains(t, sh.fails(t, "pause", "api", "k", "1h"), "which --force skips")
	sh.ok(t, "pause", "api", "k", "1h", "--force")
	sh.ok(t, "clear", "api", "k")
}
