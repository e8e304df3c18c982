// Package testbed is what a benchmark runs on and what it runs. The server is
// either a user's own Redis, where the benchmark keeps to its own key prefix, or
// an embedded miniredis. The contenders are tokenlease and the limiters that it
// is compared with, behind one type, each with the settings that suit it best.
package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/faultnet"
)

// A Server is one Redis server that has answered a ping.
type Server struct {
	options  redis.Options
	admin    *redis.Client
	embedded *miniredis.Miniredis
	name     string
	prefix   string
	spaces   atomic.Int64
}

// errURL quotes nothing, because a parser's complaint may quote the password.
var errURL = errors.New("the Redis URL is malformed: want redis://HOST:PORT/DB or rediss:// for TLS, with any password percent-encoded")

// Open connects to the server at a redis://, rediss:// or unix:// URL, or starts
// miniredis if the URL is empty.
func Open(ctx context.Context, rawURL string) (*Server, error) {
	s := &Server{prefix: "bench-" + strings.ToLower(rand.Text()[:5]) + ":"}
	if rawURL == "" {
		s.embedded = miniredis.NewMiniRedis()
		s.embedded.ClockTTL(true)
		if err := s.embedded.Start(); err != nil {
			return nil, fmt.Errorf("start miniredis: %w", err)
		}
		rawURL = "redis://" + s.embedded.Addr()
	}
	options, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	s.options = *options
	s.options.Dialer = redis.NewDialer(options) // TLS too, so that faultnet sits above it
	s.admin = redis.NewClient(s.Options(nil))

	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := s.admin.Ping(ctx).Err(); err != nil {
		s.Close()
		return nil, fmt.Errorf("connect to Redis at %s: %w", options.Addr, err)
	}
	s.name = "miniredis (embedded)"
	if s.embedded == nil {
		// An ACL may forbid INFO, and then the version is unknown.
		info := s.admin.InfoMap(ctx, "server")
		if info.Item("Server", "redis_mode") == "cluster" || info.Item("Server", "server_mode") == "cluster" {
			s.Close()
			return nil, fmt.Errorf("%s is part of a Redis Cluster; the benchmark needs a single server", options.Addr)
		}
		product := cmp.Or(info.Item("Server", "server_name"), "redis")
		s.name = strings.TrimSpace(product+" "+info.Item("Server", product+"_version")) + " at " + options.Addr
	}
	return s, nil
}

func parseURL(rawURL string) (*redis.Options, error) {
	// An unescaped / ? or # in a password makes its start look like an address.
	if u, err := url.Parse(rawURL); err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errURL
	}
	options, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, errURL
	}
	return options, nil
}

// String names the server, without credentials.
func (s *Server) String() string { return s.name }

// Embedded reports whether the server is miniredis.
func (s *Server) Embedded() bool { return s.embedded != nil }

// Options returns go-redis's default options for the server. Connections go
// through the network, or straight to the server if it is nil.
func (s *Server) Options(network *faultnet.Network) *redis.Options {
	options := s.options
	if network != nil {
		options.Dialer = network.Dial
	}
	return &options
}

// Network returns a new network to the server, with latency added to each round trip.
func (s *Server) Network(latency time.Duration) *faultnet.Network {
	network := faultnet.New(s.options.Dialer)
	network.SetLatency(latency)
	return network
}

// NewPrefix returns a key prefix that nothing has used, inside the benchmark's own.
func (s *Server) NewPrefix() string {
	return s.prefix + strconv.FormatInt(s.spaces.Add(1), 36) + ":"
}

// UsedMemory returns the bytes that the server has allocated.
func (s *Server) UsedMemory(ctx context.Context) (int64, error) {
	info := s.admin.InfoMap(ctx, "memory")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
}

// Sweep deletes the benchmark's own keys, sooner than they would expire.
func (s *Server) Sweep(ctx context.Context) error {
	for cursor := uint64(0); ; {
		keys, next, err := s.admin.Scan(ctx, cursor, s.prefix+"*", 1000).Result()
		if err == nil && len(keys) > 0 {
			err = s.admin.Del(ctx, keys...).Err()
		}
		if err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// Close disconnects, and stops miniredis. Keys on a real server expire by themselves.
func (s *Server) Close() {
	_ = s.admin.Close()
	if s.embedded != nil {
		s.embedded.Close()
	}
}
