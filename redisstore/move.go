package redisstore

import (
	"context"
	"errors"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/localcache"
)

// Move merges what the bucket from has used, and its override and pause, into
// the bucket to, and then deletes from. A missing from is no error.
func (s *Store) Move(ctx context.Context, name, from, to string) error {
	b, err := s.Inspect(ctx, name, from)
	if err != nil || !b.Stored {
		return err
	}
	if b.Overridden {
		err = s.Apply(ctx, name, to, lease.Change{Op: lease.OpOverride, Limit: b.Limit, For: b.OverrideFor})
	}
	if b.PausedFor > 0 {
		err = errors.Join(err, s.Apply(ctx, name, to, lease.Change{Op: lease.OpPause, For: b.PausedFor}))
	}
	if used := float64(b.Limit.Burst) - b.Level; used > 0 {
		charge := &protocol.Exchange{Request: protocol.Request{
			Name: name, Key: to, TTL: localcache.DefaultTTL, Owed: used,
			Limit: protocol.Limit{Rate: float64(b.Limit.Rate), Burst: b.Limit.Burst},
		}}
		s.Sync(ctx, []*protocol.Exchange{charge})
		err = errors.Join(err, charge.Err)
	}
	if err != nil {
		return err
	}
	return s.client.Del(ctx, s.Key(name, from)).Err()
}
