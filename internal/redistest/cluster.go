package redistest

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const (
	shardCount = 3
	slotCount  = 16384
)

// Shards is a Redis Cluster of three primaries with no replicas.
type Shards struct {
	Servers []*Server

	admins []*redis.Client
	moved  map[int]int // slot to shard, where MoveSlot changed it
}

// Cluster starts a cluster from the PATH's redis-server. Its healthy shards
// keep serving when another is down.
func Cluster(t testing.TB) *Shards {
	t.Helper()
	c := &Shards{moved: map[int]int{}}
	for i := range shardCount {
		var bus string
		s := start(t, defaultBinary, func(port string) []string {
			bus = freePort()
			return plain([]string{
				"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no",
			})(port)
		})
		admin := s.Client(t)
		require.NoError(t, admin.Do(t.Context(), "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		require.NoError(t, admin.Do(t.Context(), "CLUSTER", "ADDSLOTSRANGE", firstSlot(i), firstSlot(i+1)-1).Err())
		for _, earlier := range c.admins {
			require.NoError(t, earlier.Do(t.Context(), "CLUSTER", "MEET", host, s.port(), bus).Err())
		}
		c.Servers, c.admins = append(c.Servers, s), append(c.admins, admin)
	}
	for _, admin := range c.admins {
		require.Eventually(t, func() bool {
			info := admin.ClusterInfo(t.Context()).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		}, patience, pollInterval, "the cluster did not form")
	}
	return c
}

func firstSlot(shard int) int { return (shard*slotCount + shardCount - 1) / shardCount }

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.addr)
	return port
}

// Client returns a new client with default options, closed when the test ends.
func (c *Shards) Client(t testing.TB) *redis.ClusterClient {
	var addrs []string
	for _, s := range c.Servers {
		addrs = append(addrs, s.Addr())
	}
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}

// ShardOf returns the index in Servers of the shard that owns a Redis key.
func (c *Shards) ShardOf(t testing.TB, key string) int {
	t.Helper()
	slot := c.slotOf(t, key)
	if shard, ok := c.moved[slot]; ok {
		return shard
	}
	return slot * shardCount / slotCount
}

func (c *Shards) slotOf(t testing.TB, key string) int {
	t.Helper()
	slot, err := c.admins[0].ClusterKeySlot(t.Context(), key).Result()
	require.NoError(t, err)
	return int(slot)
}

// MoveSlot migrates the slot of a Redis key to the next shard. It calls midway
// when the keys have moved and the slot has not, which is when clients get ASK.
func (c *Shards) MoveSlot(t testing.TB, key string, midway func()) {
	t.Helper()
	c.StartMove(t, key)(midway)
}

// StartMove begins what MoveSlot does, and holds the slot in MIGRATING with its keys
// still on the old shard. The function that it returns does the rest.
func (c *Shards) StartMove(t testing.TB, key string) (finish func(midway func())) {
	t.Helper()
	ctx, slot, from := t.Context(), c.slotOf(t, key), c.ShardOf(t, key)
	to := (from + 1) % shardCount
	source, target := c.admins[from], c.admins[to]
	setSlot := func(on *redis.Client, state string, node *redis.Client) {
		id, err := node.Do(ctx, "CLUSTER", "MYID").Text()
		require.NoError(t, err)
		require.NoError(t, on.Do(ctx, "CLUSTER", "SETSLOT", slot, state, id).Err())
	}

	setSlot(target, "IMPORTING", source)
	setSlot(source, "MIGRATING", target)
	return func(midway func()) {
		keys, err := source.ClusterGetKeysInSlot(ctx, slot, 1<<20).Result()
		require.NoError(t, err)
		for _, k := range keys {
			require.NoError(t, source.Migrate(ctx, host, c.Servers[to].port(), k, 0, patience).Err())
		}
		midway()
		// The target goes first, or the two would redirect to each other.
		for _, admin := range slices.Concat(c.admins[to:], c.admins[:to]) {
			setSlot(admin, "NODE", target)
		}
		c.moved[slot] = to
	}
}
