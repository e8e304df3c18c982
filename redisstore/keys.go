package redisstore

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Braces are escaped so that no name or key can choose its Cluster slot, and a
// name's colons so that no two pairs of name and key meet.
var (
	keyEscaper  = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D")
	nameEscaper = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D", ":", "%3A")
	globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)
)

// Key returns the Redis key of a bucket.
func (s *Store) Key(name, key string) string {
	return s.prefix + nameEscaper.Replace(name) + ":" + keyEscaper.Replace(key)
}

func (s *Store) parseKey(redisKey string) (name, key string, ok bool) {
	name, key, _ = strings.Cut(strings.TrimPrefix(redisKey, s.prefix), ":")
	name, _ = url.PathUnescape(name)
	key, _ = url.PathUnescape(key)
	return name, key, name != "" && s.Key(name, key) == redisKey
}

// Scan visits the buckets under the store's prefix, one at a time, until visit
// returns an error. It uses SCAN on every primary, so it never blocks Redis and
// may visit a bucket twice. It returns an error if a wrapper around the client
// hides the primaries.
func (s *Store) Scan(ctx context.Context, visit func(name, key string) error) error {
	var mu sync.Mutex
	return s.scanPages(ctx, "", func(_ context.Context, _ redis.Cmdable, keys []string) error {
		mu.Lock()
		defer mu.Unlock()
		for _, redisKey := range keys {
			if name, key, ok := s.parseKey(redisKey); ok {
				if err := visit(name, key); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// scanPage is how many keys one SCAN looks at, which takes Redis about half a millisecond.
const scanPage = 500

// scanPages passes the Redis keys of a limiter, or with an empty name of all, to visit, a page
// at a time and with their server. Pages of different servers are visited concurrently.
func (s *Store) scanPages(ctx context.Context, name string, visit func(context.Context, redis.Cmdable, []string) error) error {
	stem := s.prefix
	if name != "" {
		stem = s.Key(name, "")
	}
	scan := func(ctx context.Context, server redis.Cmdable) error {
		for cursor := uint64(0); ; {
			keys, next, err := server.Scan(ctx, cursor, globEscaper.Replace(stem)+"*", scanPage).Result()
			if err == nil {
				err = visit(ctx, server, keys)
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	shard := func(ctx context.Context, server *redis.Client) error { return scan(ctx, server) }
	switch c := s.client.(type) {
	case clusterClient:
		return c.ForEachMaster(ctx, shard)
	case ringClient:
		return c.ForEachShard(ctx, shard)
	}
	if !s.inProcess && routesByKey(ctx, s.client) {
		return errors.New("cannot scan through a wrapper that hides the servers of a Ring or Cluster client: " +
			"make a store on the client itself, or embed the client by its own type")
	}
	return scan(ctx, s.client)
}
