package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// socketGrace is the fraction of a timeout by which the socket's outlasts it. The
// limiter then gives up first and cancels the context, so go-redis does not retry.
const socketGrace = 64

// withClient calls use with a client whose socket I/O ends at about ctx's deadline,
// which by default go-redis ignores. Only a *redis.Client offers such a view of
// itself, so the round trips of other clients end at their own timeouts.
func (s *Store) withClient(ctx context.Context, use func(redis.UniversalClient)) {
	client, single := s.client.(*redis.Client)
	deadline, bounded := ctx.Deadline()
	if !single || !bounded {
		use(s.client)
		return
	}
	timeout := max(time.Until(deadline), time.Millisecond)
	if own := client.Options(); 0 < min(own.ReadTimeout, own.WriteTimeout) && max(own.ReadTimeout, own.WriteTimeout) <= timeout {
		use(client)
		return
	}
	// A view has a copy of the client's hooks, so one that was kept would miss later ones.
	view := client.WithTimeout(timeout + timeout/socketGrace)
	// It has a copy of the options too, where go-redis notes that the server has no
	// maintenance notifications. Without that note each new connection would spend a
	// round trip on asking again.
	notifications := view.Options().MaintNotificationsConfig
	if s.noNotifications.Load() {
		notifications.Mode = maintnotifications.ModeDisabled
	}
	use(view)
	if notifications.Mode == maintnotifications.ModeDisabled {
		s.noNotifications.Store(true)
	}
}

// Obstacle reports whether requests for a key are waiting for a connection of the
// client, and not for Redis. A limiter asks when one times out.
func (s *Store) Obstacle(name, key string) error {
	if s.inProcess {
		return nil
	}
	client := s.client
	if shard := s.shard(name, key); shard != nil {
		client = shard
	}
	size := 1 // a wrapper may hide the options
	if c, ok := client.(interface{ Options() *redis.Options }); ok {
		size = c.Options().PoolSize
	}
	pool := client.PoolStats()
	if inUse := int(pool.TotalConns) - int(pool.IdleConns); pool.PendingRequests > 0 && inUse >= size {
		return fmt.Errorf("the Redis client's pool has no free connection: %d in use", inUse)
	}
	return nil
}
