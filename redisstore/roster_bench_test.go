package redisstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/redisstore"
)

// BenchmarkHeartbeat reports Redis's own time for a heartbeat, as fleets of several sizes send
// them at their real pace. That includes the scan of all members, which comes about once a TTL.
func BenchmarkHeartbeat(b *testing.B) {
	for _, nodes := range []int{8, 200} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			client := redistest.Real(b).Client(b)
			store, heartbeats := redisstore.New(client), make([]protocol.Heartbeat, nodes)
			seq := int64(0)
			round := func() {
				next := time.Now().Add(time.Second / 8)
				seq++
				for i := range heartbeats {
					h := &heartbeats[i]
					h.Role, h.Surveyed = protocol.Member, true
					e := &protocol.Exchange{Request: request{Key: protocol.RosterKey("api"), TTL: time.Second, Node: protocol.NewNodeID(uint64(i)), Seq: seq, Heartbeat: h}}
					store.Sync(b.Context(), []*protocol.Exchange{e})
					require.NoError(b, e.Err)
					h.Roster, h.Keep = e.Reply.Roster.Roster, e.Reply.Roster.Share
				}
				time.Sleep(time.Until(next))
			}
			round()
			require.NoError(b, client.ConfigResetStat(b.Context()).Err())
			for b.Loop() {
				round()
			}
			var calls, micros float64
			_, err := fmt.Sscanf(client.InfoMap(b.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%g,usec=%g", &calls, &micros)
			require.NoError(b, err)
			b.ReportMetric(micros/calls, "redis-us/heartbeat")
			b.ReportMetric(0, "ns/op")
		})
	}
}
