package lease_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

// strictFormat makes %d reject a fraction, as Dragonfly's Lua does. Redis's cuts it off.
const strictFormat = `
lenientFormat = lenientFormat or string.format
string.format = function(pattern, ...)
  local values, i = { ... }, 0
  for verb in string.gmatch(pattern, '%%[%d.]*(%a)') do
    i = i + 1
    if verb == 'd' and values[i] % 1 ~= 0 then error('%d got ' .. values[i] .. ' in ' .. pattern) end
  end
  return lenientFormat(pattern, ...)
end
`

type strictLua struct{ *luaredis.Server }

func (s strictLua) Process(ctx context.Context, cmd redis.Cmder) error {
	if args := cmd.Args(); cmd.Name() == "eval" {
		args[1] = strictFormat + args[1].(string)
	}
	return s.Server.Process(ctx, cmd)
}

func TestAnOddTTLWorksWhereLuaFormatsOnlyWholeNumbers(t *testing.T) {
	eachInWorld(t, []time.Duration{1001 * ms, 333 * ms, 777_777 * time.Microsecond}, func(w *world, odd time.Duration) {
		w.Store = redisstore.New(strictLua{luaredis.New(time.Now)})
		limit := lease.PerSecond(1000)
		nodes := w.nodes(2, limit, lease.WithLeaseTTL(odd), lease.WithWarmUp(odd))
		busy, waiting := nodes[0], nodes[1]
		var admitted int
		together(func() { admitted = w.offer(busy, 2000, 4*time.Second) }, func() {
			time.Sleep(time.Second)
			assert.NoError(w, waiting.WaitN(w.Context(), key, limit.Burst))
			assert.NoError(w, waiting.Pause(w.Context(), key, odd/3))
			assert.NoError(w, waiting.Wait(w.Context(), key))
			assert.NoError(w, waiting.Override(w.Context(), key, limit, odd))
			_, err := waiting.Inspect(w.Context(), key)
			assert.NoError(w, err)
		})
		between(w, 3000, admitted+limit.Burst+1, limit.Burst+refillIn(limit, w.elapsed()))
		for _, l := range nodes {
			require.NoError(w, l.Close())
			assert.Zero(w, l.Stats().SyncErrors)
		}
	})
}
