package e2e_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/lease"
)

func TestLostReplyWastesAtMostOneTokenAndIsNoOutage(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerHour(10), harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		a.Take("other", 1) // loads the script, so that the lost reply is not NOSCRIPT
		a.Network.LoseNextReply()
		a.Call(harness.Key, 1)
		require.True(t, f.Bucket(harness.Key).Stored, "the script ran")

		a.Take(harness.Key, 20)
		harness.AssertBetween(t, 9, f.All().On(harness.Key).Admitted(), 10, "admitted")
		assert.Zero(t, a.Stats().Outages)
	})
}

func TestSurvivorTakesTheRateOfANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(200).WithBurst(50))
		a, b := f.Join(), f.Join()
		f.Offer([]*harness.Node{a, b}, 2*time.Millisecond, harness.Key)
		harness.Eventually(t, "both lease a fair rate", func() bool {
			leases := f.Bucket(harness.Key).Leases
			return len(leases) == 2 && min(leases[0].Rate, leases[1].Rate) > 80
		})

		b.Network.Cut()
		cut := time.Now()
		harness.Eventually(t, "B's lease has left Redis", func() bool { return len(f.Bucket(harness.Key).Leases) == 1 })
		time.Sleep(time.Until(cut.Add(2 * harness.DefaultTTL)))
		after := f.During(time.Second)

		assert.Zero(t, after.By(b).Admitted())
		if s.Virtual != nil {
			harness.AssertBetween(t, 196, after.By(a).Admitted(), 250, "A's admissions in a second")
		}
		harness.Eventually(t, "A leases the whole rate", func() bool {
			leases := f.Bucket(harness.Key).Leases
			return len(leases) == 1 && leases[0].Rate > 190
		})
		f.NeverOver()
	})
}

func TestLossyNetworkKeepsTheLimit(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.PerSecond(500).WithBurst(100))
		nodes := f.JoinMany(4)
		for _, n := range nodes {
			n.Network.SetLoss(0.15)
		}
		f.Offer(nodes, 4*time.Millisecond, harness.Key)
		harness.Eventually(t, "the fleet has admitted several bursts", func() bool { return f.All().Admitted() > 600 })
		f.NeverOver()
	})
}
