package redisstore_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/redisstore"
)

// watcher is a hook, such as tracing adds to a client. It counts the script calls
// outside pipelines, and can fail the pipelines.
type watcher struct {
	scripts     atomic.Int64
	pipelineErr error
}

func (*watcher) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *watcher) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if w.pipelineErr != nil {
			return w.pipelineErr
		}
		return next(ctx, cmds)
	}
}

func (w *watcher) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			w.scripts.Add(1)
		}
		return next(ctx, cmd)
	}
}

// inspectSoon makes a call with a deadline that comes before the client's own timeouts.
func inspectSoon(t *testing.T, store *redisstore.Store) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := store.Inspect(ctx, "api", "k")
	require.NoError(t, err)
}

func TestAHookSeesEveryCallAfterItIsAdded(t *testing.T) {
	client := redistest.Mini(t).Client(t)
	store := redisstore.New(client)
	var hooks [3]watcher
	for i := range hooks {
		client.AddHook(&hooks[i])
		inspectSoon(t, store)
	}
	for i := range hooks {
		assert.EqualValues(t, 2*(len(hooks)-i), hooks[i].scripts.Load()) // one for the bucket, and one for the roster
	}
}

func TestOnlyTheFirstConnectionAsksForMaintenanceNotifications(t *testing.T) {
	server := redistest.Real(t)
	store, admin := redisstore.New(server.Client(t)), server.Client(t)
	refusals := func() string { return admin.InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_ERR") }
	var counts [4]int
	for i := range counts {
		_, err := fmt.Sscanf(refusals(), "count=%d", &counts[i])
		require.NoError(t, err)
		inspectSoon(t, store)
		require.NoError(t, admin.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
	}
	first, second, third := counts[1]-counts[0], counts[2]-counts[1], counts[3]-counts[2]
	assert.Equal(t, [2]int{first - 1, first - 1}, [2]int{second, third}, "commands of the handshake that Redis refused")
}
