package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/redistarget"
)

// connect does not fail while Redis is away, because a gate that restarts in an outage
// must still apply its rules' outage policies. It calls fail if Redis then returns and
// turns out not to suit the client.
func (a *app) connect(ctx context.Context, fail context.CancelCauseFunc) (redis.UniversalClient, error) {
	rdb, err := a.target.Connect(ctx)
	if !redistarget.IsAway(err) {
		return rdb, err
	}
	a.logger.Warn("starting while Redis is away", "error", err)
	if rdb, err = a.target.Open(); err != nil {
		return nil, err
	}
	go func() {
		if err := a.confirm(ctx, rdb); err != nil {
			fail(err)
		}
	}()
	return rdb, nil
}

// confirm waits for Redis, and reports whether Connect would have made the same kind of client.
func (a *app) confirm(ctx context.Context, inUse redis.UniversalClient) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		rdb, err := a.target.Connect(ctx)
		if redistarget.IsAway(err) {
			continue
		} else if err != nil {
			return err
		}
		_ = rdb.Close()
		if isCluster(rdb) && !isCluster(inUse) {
			return errors.New("the server is a node of a Cluster: start again, and name a second node with ?addr=HOST:PORT")
		}
		return nil
	}
}

func isCluster(rdb redis.UniversalClient) bool {
	_, ok := rdb.(*redis.ClusterClient)
	return ok
}
