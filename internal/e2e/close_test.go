package e2e_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

// Not parallel: it keeps a core and a server busy.
func TestCloseReturnsSixtyThousandLeases(t *testing.T) {
	const leases, quota = 60_000, 100_000
	s := harness.Site{Connect: harness.SiteAt(redistest.Real(t).Addr()).Connect}
	f := harness.NewFleet(t, s, lease.Limit{Burst: quota}, lease.WithLeaseSize(20), lease.WithLeaseTTL(time.Minute))
	a, keys := f.Join(), harness.ManyKeys(leases)
	const calls = 8 // show that a key is hot, even when a busy machine spreads them out
	for some := range slices.Chunk(keys, 200) {
		harness.AtOnce(some, func(key string) { a.Take(key, calls) })
	}
	harness.Eventually(t, "every key is leased", func() bool { return a.Stats().Leases == leases })

	require.NoError(t, a.Close())
	var stranded int
	for some := range slices.Chunk(keys, 200) {
		var reads []*lease.Exchange
		for _, key := range some {
			read := &lease.Exchange{}
			read.Request.Name, read.Request.Key, read.Request.Limit.Burst, read.Request.TTL = harness.FleetName, key, quota, time.Minute
			read.Request.Node, read.Request.Seq = protocol.NewNodeID(1), 1 // a probe is told no level
			reads = append(reads, read)
		}
		f.Store.Sync(t.Context(), reads)
		for _, read := range reads {
			require.NoError(t, read.Err)
			if read.Reply.Level != quota-calls {
				stranded++
			}
		}
	}
	assert.Zero(t, stranded, "keys that lack tokens")
}
