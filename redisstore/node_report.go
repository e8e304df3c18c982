package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/reportstore"
)

// writeReport stores what a process has to tell the console.
func (s *Store) writeReport(ctx context.Context, r *protocol.NodeReport) (err error) {
	if s.inProcess { // no console can reach this store
		return nil
	}
	s.withClient(ctx, func(client redis.UniversalClient) {
		err = reportstore.Store{Client: client, Prefix: s.prefix}.Write(ctx, r)
	})
	return err
}
