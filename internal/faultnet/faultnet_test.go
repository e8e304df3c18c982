package faultnet_test

import (
	"context"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/faultnet"
)

const increment = `return redis.call("INCR", KEYS[1])`

// rig is a client that never retries, and a server, in virtual time.
type rig struct {
	*faultnet.Network
	server *miniredis.Miniredis
	client *redis.Client
}

func withRig(t *testing.T, test func(t *testing.T, r rig)) {
	synctest.Test(t, func(t *testing.T) {
		server := miniredis.NewMiniRedis()
		network := faultnet.New(func(context.Context, string, string) (net.Conn, error) { return server.Dial() })
		client := redis.NewClient(&redis.Options{
			Addr:   "127.0.0.1:0", // never dialled; a host name would be resolved outside the bubble
			Dialer: network.Dial, MaxRetries: -1, ReadTimeout: time.Second,
		})
		defer server.Close()
		defer func() { assert.NoError(t, client.Close()) }()
		require.NoError(t, client.Ping(t.Context()).Err())
		test(t, rig{network, server, client})
	})
}

func (r rig) increment() error {
	return r.client.Eval(context.Background(), increment, []string{"n"}).Err()
}

func (r rig) runs() string {
	synctest.Wait()
	n, _ := r.server.Get("n")
	return n
}

func TestCountsScriptsAndTheirRoundTrips(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.increment())
		_, err := r.client.Pipelined(t.Context(), func(p redis.Pipeliner) error {
			for range 1000 { // more than one buffer
				p.Eval(t.Context(), increment, []string{"n"})
			}
			return p.Set(t.Context(), "eval", "eval", 0).Err()
		})
		require.NoError(t, err)
		assert.Equal(t, faultnet.Counts{RoundTrips: 2, Scripts: 1001}, r.Counts())
	})
}

func TestLatency(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.SetLatency(30 * time.Millisecond)
		start := time.Now()
		require.NoError(t, r.increment())
		assert.Equal(t, 30*time.Millisecond, time.Since(start))
	})
}

func TestFrozenRequestRunsAfterItsClientHasGone(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.Freeze()
		require.ErrorIs(t, r.increment(), os.ErrDeadlineExceeded)
		assert.Empty(t, r.runs())
		r.Heal()
		assert.Equal(t, "1", r.runs())
	})
}

func TestHoldLetsNewConnectionsSendScripts(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.Hold()
		require.ErrorIs(t, r.increment(), os.ErrDeadlineExceeded)
		require.ErrorIs(t, r.increment(), os.ErrDeadlineExceeded)
		assert.Empty(t, r.runs())
		r.Heal()
		assert.Equal(t, "2", r.runs())
	})
}

func TestHoldRepliesLetsScriptsRun(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.HoldReplies()
		require.ErrorIs(t, r.increment(), os.ErrDeadlineExceeded)
		answered := make(chan error, 1)
		go func() { answered <- r.increment() }()
		assert.Equal(t, "2", r.runs())
		assert.Empty(t, answered)
		r.Heal()
		assert.NoError(t, <-answered)
	})
}

func TestCut(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.Cut()
		require.ErrorIs(t, r.increment(), faultnet.ErrCut)
		r.Heal()
		require.NoError(t, r.increment())
		assert.Equal(t, "1", r.runs())
	})
}

func TestLostReplyComesAfterTheScriptRan(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.LoseNextReply()
		require.ErrorIs(t, r.increment(), io.EOF)
		assert.Equal(t, "1", r.runs())
		require.NoError(t, r.increment())
	})
}

func TestLossTakesItsShare(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.SetLoss(0.25)
		lost := 0
		for range 400 {
			if r.increment() != nil {
				lost++
			}
		}
		assert.InDelta(t, 100, lost, 52) // six standard deviations
		assert.Equal(t, "400", r.runs())
	})
}

func TestRepeatLast(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		require.Error(t, r.RepeatLast(t.Context()))
		require.NoError(t, r.increment())
		require.NoError(t, r.RepeatLast(t.Context()))
		assert.Equal(t, "2", r.runs())
	})
}
