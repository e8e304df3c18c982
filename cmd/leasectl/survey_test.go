package main

import (
	"fmt"
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

func TestTopShowsRefusedKeysFirst(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		sh, rdb := at(s), s.Client(t)
		hot := node(t, rdb, "hot", lease.PerHour(1_000_000), lease.WithLeaseTTL(time.Minute))
		for i := 0; hot.Stats().Leases == 0; i++ {
			require.Less(t, i, 10_000, "no lease")
			admitted(t, hot, "leased", 1)
		}
		api := exact(t, rdb, "api", 10)
		admitted(t, api, "idle", 9)
		admitted(t, api, "spent", 10)
		admitted(t, api, "flooding", 11)
		sh.ok(t, "override", "api", "blocked", "blocked")
		admitted(t, api, "blocked", 1)
		admitted(t, api, "large", 3)
		_, err := api.AllowN(t.Context(), "large", 8)
		require.NoError(t, err)

		var got []string
		for _, r := range decode[[]display.Bucket](t, sh, "top") {
			got = append(got, r.Key+" "+r.Pressure)
		}
		assert.Equal(t, []string{"flooding refusing", "large refusing", "blocked refusing", "spent empty", "leased ", "idle "}, got)
		assert.Regexp(t, `\napi +flooding .* refusing\n$`, sh.ok(t, "top", "-n", "1"))
	})
}

func TestOverridesListsWhatIsInForceOnEveryShard(t *testing.T) {
	cluster := redistest.Cluster(t)
	sh, api := at(cluster.Servers[0]), exact(t, cluster.Client(t), "api", 10)
	assert.Equal(t, "[]\n", sh.ok(t, "overrides", "--json"))
	for i := range 30 {
		admitted(t, api, strconv.Itoa(i), 1)
	}
	sh.ok(t, "override", "api", "1", "5/15m", "--ttl", "1h")
	sh.ok(t, "pause", "api", "2", "1h")
	sh.ok(t, "grant", "api", "3", "500")
	sh.ok(t, "override", "api", "4", "blocked")
	sh.ok(t, "clear", "api", "4")
	sh.ok(t, "override", "web", "5", "unlimited", "--force")

	assert.Regexp(t, `^LIMITER.*\napi +1 .*5/15m +overridden for .*\napi +2 .*paused for .*\napi +3 .*500 granted\nweb +5 .*until cleared\n$`, sh.ok(t, "overrides"))
	assert.Len(t, decode[[]display.Bucket](t, sh, "overrides", "web"), 1)
	assert.Len(t, decode[[]display.Bucket](t, sh, "top", "api", "-n", "100"), 30)
}

func TestAGrantReachesTheFleet(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s *redistest.Server) {
		// The zone puts the reset half a day away.
		noon := time.FixedZone("", 12*3600-int(time.Now().Unix()%86400))
		sh, plan := at(s), node(t, s.Client(t), "plan", lease.Quota(10), lease.WithReset(lease.Daily, noon), lease.WithLeaseSize(1))
		assert.Equal(t, 10, admitted(t, plan, "spent", 11))
		assert.Regexp(t, `state +25 granted\n(.*\n)+resets in +1[12]h`, sh.ok(t, "grant", "plan", "spent", "25"))
		assert.EqualValues(t, 5, decode[display.Bucket](t, sh, "grant", "plan", "unused", "5").Granted)
		assert.Equal(t, [2]int{25, 15}, [2]int{admitted(t, plan, "spent", 40), admitted(t, plan, "unused", 40)})
	})
}

// BenchmarkTop ranks a million keys that the script has written, of which one in a hundred has an override.
func BenchmarkTop(b *testing.B) {
	const keys, batch = 1_000_000, 500
	server := redistest.Real(b)
	store := redisstore.New(server.Client(b))
	for first := 0; first < keys; first += batch {
		exchanges := make([]*protocol.Exchange, batch)
		for i := range exchanges {
			exchanges[i] = &protocol.Exchange{Request: protocol.Request{
				Name: "api", Key: fmt.Sprint("user:", first+i), Limit: protocol.Limit{Rate: 1.0 / 3600, Burst: 100},
				TTL: time.Second, Node: protocol.NewNodeID(1), Seq: 1, Take: []int{1 + first/batch%100},
			}}
		}
		store.Sync(b.Context(), exchanges)
		for i, e := range exchanges {
			require.NoError(b, e.Err)
			if i%100 == 0 {
				require.NoError(b, store.Apply(b.Context(), "api", e.Request.Key, lease.Change{Op: lease.OpOverride, Limit: lease.PerDay(500), For: lease.Never}))
			}
		}
	}
	sh := at(server)
	for b.Loop() {
		require.Zero(b, run(b.Context(), []string{"top"}, func(name string) string { return sh[name] }, nil, io.Discard, io.Discard))
	}
}
