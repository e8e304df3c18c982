package redisstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
)

// inspectBatch is how many buckets one script call reads, which takes Redis about a millisecond.
const inspectBatch = 32

// Found is a bucket that InspectAll has read, or a key that it could not.
type Found struct {
	Name, Key string
	Bucket    lease.Bucket
	// Err is nil, or matches lease.ErrBadBucket.
	Err error
}

// InspectAll reads every bucket of a limiter, or with an empty name of all limiters. It visits
// them one at a time, until visit returns an error. It reads in batches, so it is many times as
// fast as Scan with Inspect. Like Scan, it never blocks Redis and may visit a bucket twice.
func (s *Store) InspectAll(ctx context.Context, name string, visit func(Found) error) error {
	var mu sync.Mutex
	return s.scanPages(ctx, name, func(ctx context.Context, server redis.Cmdable, keys []string) error {
		page, err := s.inspectPage(ctx, server, keys)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, found := range page {
			if !found.Bucket.Stored && found.Err == nil { // it has expired since the scan
				continue
			}
			if err := visit(found); err != nil {
				return err
			}
		}
		return nil
	})
}

// inspectPage reads some keys of one server. Nearly all are cold, and GET with decodeCold
// costs Redis a small part of what the script does. The script reads the others.
func (s *Store) inspectPage(ctx context.Context, server redis.Cmdable, keys []string) ([]Found, error) {
	page, bucketKeys := make([]Found, 0, len(keys)), make([]string, 0, len(keys))
	for _, redisKey := range keys {
		if name, key, ok := s.parseKey(redisKey); ok {
			page, bucketKeys = append(page, Found{Name: name, Key: key}), append(bucketKeys, redisKey)
		}
	}
	values, now, err := s.getAll(ctx, server, bucketKeys)
	if err != nil {
		return nil, err
	}
	var others []*Found
	for i := range page {
		var cold bool
		if page[i].Bucket, cold = decodeCold(values[i], now); !cold {
			others = append(others, &page[i])
		}
	}
	for batch := range slices.Chunk(others, inspectBatch) {
		if err := s.inspectByScript(ctx, batch); err != nil {
			return nil, err
		}
	}
	return page, nil
}

// getAll returns each key's string, or "" if it cannot be read as one, and the server's time.
func (s *Store) getAll(ctx context.Context, server redis.Cmdable, keys []string) ([]string, time.Time, error) {
	values := make([]string, len(keys))
	if s.inProcess || len(keys) == 0 { // the store for tests runs only scripts
		return values, time.Time{}, nil
	}
	pipe, gets := server.Pipeline(), make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		gets[i] = pipe.Get(ctx, key)
	}
	clock := pipe.Time(ctx)
	_, _ = pipe.Exec(ctx) // a GET that failed is left to the script, and a lost connection fails TIME too
	for i, get := range gets {
		values[i] = get.Val()
	}
	return values, clock.Val(), clock.Err()
}

func (s *Store) inspectByScript(ctx context.Context, batch []*Found) error {
	text := (&request{Op: opInspect}).encode()
	calls := make([]scriptCall, len(batch))
	for i, found := range batch {
		calls[i] = scriptCall{key: s.Key(found.Name, found.Key), request: text}
	}
	s.run(ctx, calls, false)
	for i, found := range batch {
		if found.Err = calls[i].err; found.Err == nil && calls[i].reply != "" {
			found.Bucket, found.Err = decodeBucket(calls[i].reply)
		}
		if found.Err != nil && !errors.Is(found.Err, lease.ErrBadBucket) {
			return found.Err
		}
	}
	return nil
}
