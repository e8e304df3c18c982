package e2e_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/lease"
)

func TestLostReplyWastesNoTokenAndIsNoOutage(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		f := harness.NewFleet(t, s, lease.Limit{Burst: 10}, harness.NoTimeout, harness.NoLapse)
		a := f.Join()
		a.Take("other", 1) // loads the script, so that the lost reply is not NOSCRIPT
		a.Network.LoseNextReply()
		before := a.Network.Counts().Scripts
		require.Equal(t, 1, a.Take(harness.Key, 1))
		require.Greater(t, a.Network.Counts().Scripts, before+1, "the call was sent again")

		assert.Equal(t, 9, a.Take(harness.Key, 20))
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

func TestLossyNetworkKeepsAQuotaExact(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, s harness.Site) {
		const quota = 1000
		f := harness.NewFleet(t, s, lease.Limit{Burst: quota}, harness.NoTimeout)
		harness.AtOnce(f.JoinMany(3), func(n *harness.Node) {
			n.Network.SetLoss(0.15)
			for range 100 {
				n.Call(harness.Key, 1)
			}
			for range 10 {
				assert.NoError(t, n.Charge(t.Context(), harness.Key, 5))
				assert.NoError(t, n.Refund(t.Context(), harness.Key, 2))
			}
			n.Network.SetLoss(0)
			n.AwaitRecovery()
		})
		left := float64(quota - f.All().Admitted() - 3*10*(5-2))
		harness.Eventually(t, "Redis has all that is left", func() bool {
			b := f.Bucket(harness.Key)
			return len(b.Leases) == 0 && b.Level == left
		})
		assert.EqualValues(t, left, f.Remaining(harness.Key))
		assert.Positive(t, f.All().Admitted())
	})
}
