package localcache

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShortcutsLeadToTheRightFastPathAndEndWithTheirKeys(t *testing.T) {
	const keys = 1000
	c := New(Config{TTL: time.Second, Timeout: DefaultTimeout, MaxKeys: keys, Now: func() Time { return 0 }, Wake: func(Time) {}})
	paths := map[string]*FastPath{}
	for range 2 { // The slots grow in the first round, and all keys open again in the second.
		for i := range keys {
			e := c.entry(strconv.Itoa(i))
			paths[e.key] = e.ownFastPath()
		}
	}
	withShortcut := 0
	for key, f := range paths {
		require.Same(t, f, c.FastPath(key))
		require.Nil(t, c.FastPath("other "+key))
		if c.shortcuts.find(key) != nil {
			withShortcut++
		}
	}
	// About 940 are expected. The hash has a random seed, but moves the count by only about 7.
	assert.InDelta(t, 940, withShortcut, 55)

	c.busiest.Store(paths["0"])
	for i := range keys { // These evict the others.
		c.entry("new " + strconv.Itoa(i))
	}
	for key := range paths {
		require.Nil(t, c.FastPath(key))
	}
}
