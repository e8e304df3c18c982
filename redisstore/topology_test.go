package redisstore_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/faultnet"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/redisstore"
)

// wrapper hides what kind of client it holds.
type wrapper struct{ redis.UniversalClient }

func newRing(t *testing.T, servers ...*redistest.Server) *redis.Ring {
	addrs := map[string]string{}
	for i, s := range servers {
		addrs[strconv.Itoa(i)] = s.Addr()
	}
	ring := redis.NewRing(&redis.RingOptions{Addrs: addrs})
	t.Cleanup(func() { assert.NoError(t, ring.Close()) })
	return ring
}

// scriptCalls counts the calls of the store's script that a real server has had.
func scriptCalls(t *testing.T, server *redistest.Server, during func()) string {
	admin := server.Client(t)
	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())
	during()
	return admin.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
}

func TestKeysShareACallOnlyOnOneServer(t *testing.T) {
	type connect func(t *testing.T, servers ...*redistest.Server) redis.UniversalClient
	proxy := func(keyless redistest.Keyless) connect {
		return func(t *testing.T, servers ...*redistest.Server) redis.UniversalClient {
			return redistest.Proxy(t, keyless, servers...).Client(t)
		}
	}
	var plain, wrapped, ring connect
	plain = func(t *testing.T, s ...*redistest.Server) redis.UniversalClient { return s[0].Client(t) }
	wrapped = func(t *testing.T, s ...*redistest.Server) redis.UniversalClient { return wrapper{s[0].Client(t)} }
	ring = func(t *testing.T, s ...*redistest.Server) redis.UniversalClient { return wrapper{newRing(t, s...)} }
	var keys []string
	for i := range 40 {
		keys = append(keys, strconv.Itoa(i))
	}
	for name, c := range map[string]struct {
		connect connect
		servers int
		calls   string // for a batch, where there is one server
	}{
		"a plain client":                {plain, 1, "calls=1,"},
		"a wrapped client":              {wrapped, 1, "calls=1,"},
		"a wrapped ring":                {ring, 2, ""},
		"a wrapped ring that may grow":  {ring, 1, "calls=40,"},
		"a proxy like Envoy":            {proxy(redistest.RefuseKeyless), 2, ""},
		"a proxy that may grow":         {proxy(redistest.RefuseKeyless), 1, "calls=40,"},
		"a proxy like twemproxy":        {proxy(redistest.HangUpOnKeyless), 2, ""},
		"a proxy that forwards keyless": {proxy(redistest.ForwardKeyless), 2, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var servers []*redistest.Server
			for range c.servers {
				servers = append(servers, redistest.Real(t))
			}
			store := redisstore.New(c.connect(t, servers...))
			assertLevels(t, 99, takeOne(t, store, "api", keys...))
			for _, key := range keys {
				assertLevels(t, 98, takeOne(t, store, "api", key))
			}
			calls := scriptCalls(t, servers[0], func() { assertLevels(t, 97, takeOne(t, store, "api", keys...)) })
			assert.Contains(t, calls, c.calls)
			if c.calls == "calls=1," {
				assert.EqualValues(t, len(keys), servers[0].Client(t).DBSize(t.Context()).Val(), "the proof leaves no key")
			}
		})
	}
}

func TestAProofThatMetAnOutageIsTriedAgainAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := miniredis.NewMiniRedis()
		// The network buffers a long pipeline, which miniredis's own pipe does not.
		network := faultnet.New(func(context.Context, string, string) (net.Conn, error) { return server.Dial() })
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: network.Dial})
		hook := &watcher{}
		client.AddHook(hook)
		store := redisstore.New(client)

		hook.pipelineErr = errors.New("down")
		require.Error(t, takeOne(t, store, "api", "a", "b")[0].Err)
		hook.pipelineErr = nil
		time.Sleep(time.Minute - time.Second)
		assertLevels(t, 99, takeOne(t, store, "api", "a", "b"))
		assert.Zero(t, hook.scripts.Load(), "the batch went in a pipeline")
		time.Sleep(time.Second)
		assertLevels(t, 98, takeOne(t, store, "api", "a", "b"))
		assert.EqualValues(t, 1, hook.scripts.Load())

		require.NoError(t, client.Close())
		server.Close()
		time.Sleep(2 * time.Second) // miniredis's goroutines outlast its Close
	})
}

func TestScanThroughAWrapperIsWholeOrAnError(t *testing.T) {
	one, ring := redistest.Real(t).Client(t), newRing(t, redistest.Real(t), redistest.Real(t))
	cluster := redistest.Cluster(t).Client(t)
	scan := func(client redis.UniversalClient) (keys []string, err error) {
		store := redisstore.New(client)
		takeOne(t, store, "api", awkwardKeys...)
		err = store.Scan(t.Context(), func(_, key string) error {
			keys = append(keys, key)
			return nil
		})
		return keys, err
	}
	for _, client := range []redis.UniversalClient{wrapper{one}, struct{ *redis.Ring }{ring}, struct{ *redis.ClusterClient }{cluster}} {
		keys, err := scan(client)
		require.NoError(t, err)
		assert.ElementsMatch(t, awkwardKeys, keys)
	}
	for _, client := range []redis.UniversalClient{wrapper{ring}, wrapper{cluster}} {
		keys, err := scan(client)
		assert.ErrorContains(t, err, "wrapper that hides the servers")
		assert.Empty(t, keys)
	}
}
