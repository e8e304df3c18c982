package speed

import (
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func openServer(t *testing.T) *testbed.Server {
	server, err := testbed.Open(t.Context(), "redis://"+redistest.Real(t).Addr())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

func TestEveryPathOfModestSizeRuns(t *testing.T) {
	server, names := openServer(t), map[string]bool{}
	for _, path := range Paths() {
		require.False(t, names[path.Name], "two paths are called %s", path.Name)
		names[path.Name] = true
		if strings.Contains(path.Name, "0,000 ") || strings.Contains(path.Name, "standing") { // the second take seconds to get a share
			continue
		}
		t.Run(path.Name, func(t *testing.T) {
			lines, err := path.Measure(t.Context(), server, Effort{Rounds: 1, Round: 5 * time.Millisecond})
			require.NoError(t, err)
			require.NotEmpty(t, lines)
			for _, line := range lines {
				assert.Equal(t, path.Name, line.Path)
				assert.True(t, line.Value >= 0 && !math.IsInf(line.Value, 0), "%+v", line)
			}
		})
	}
}

func TestMemory(t *testing.T) {
	r := &rig{ctx: t.Context(), server: openServer(t)}
	defer r.close()
	inRedis, onHeap := redisMemory(r, 5000)[0], heapGrowth(r, 10_000, 100)[0]
	require.NoError(t, r.err)
	assert.InDelta(t, 200, inRedis.Peer.Value, 150, "a key, a short string and an expiry")
	assert.InDelta(t, 200, inRedis.Value, 150)
	assert.InDelta(t, 2.5, onHeap.Peer.Value, 2, "a limiter and a map entry for each key")

	shares := shareMemory(r, 10_000)
	require.NoError(t, r.err)
	assert.InDelta(t, 90, shares[0].Value, 50, "a key, a share and a map entry")
	assert.Zero(t, shares[1].Value)
}

func TestAStandingPathFailsUnlessTheShareServedIt(t *testing.T) {
	server := openServer(t)
	measure := func(t *testing.T, maxKeys int) ([]Line, error) {
		t.Parallel()
		c := race{workload: cold, ours: allowByShare(lease.WithMaxKeys(maxKeys))}
		return Path{"Allow", c.run}.Measure(t.Context(), server, Effort{Rounds: 1, Round: 30 * time.Millisecond})
	}
	t.Run("room", func(t *testing.T) {
		lines, err := measure(t, roomForARace)
		require.NoError(t, err)
		assert.Empty(t, lines[0].Doubt)
	})
	t.Run("full", func(t *testing.T) {
		_, err := measure(t, 100)
		assert.ErrorContains(t, err, "the table of shares was full")
	})
}

func TestVerdicts(t *testing.T) {
	taking := func(d time.Duration, admitted bool, err error) setup {
		return func(*rig) Side {
			return Each(func(string) (bool, error) {
				time.Sleep(d)
				return admitted, err
			})
		}
	}
	synctest.Test(t, func(t *testing.T) {
		c := race{workload: hot, ours: taking(time.Microsecond, true, nil), peers: []peer{
			{"slow", taking(3*time.Microsecond, true, nil), times(2.9)},
			{"not slow enough", taking(3*time.Microsecond, true, nil), times(3.1)},
			{"strict", taking(3*time.Microsecond, false, nil), times(1)},
			{"broken", taking(3*time.Microsecond, true, errors.New("down")), target{}},
		}}
		lines, err := Path{"Allow", c.run}.Measure(t.Context(), nil, Effort{Rounds: 1, Round: time.Millisecond})
		require.NoError(t, err)
		text := Format(lines)
		assert.Regexp(t, `Allow \| 1,000 ns, \S+ allocs \| slow +\| 3,000 ns, \S+ allocs \| 3x +\| 2.9x +\| yes `, text)
		assert.Regexp(t, `not slow enough .* 3.1x +\| NO `, text)
		assert.Regexp(t, `strict .* 1x +\| NO `, text, "a ratio in doubt meets no target")
		assert.Contains(t, text, "- Allow: strict refused 100.00% of calls.")
		assert.Contains(t, text, "- Allow: broken failed 100.00% of calls (down).")
	})
}
