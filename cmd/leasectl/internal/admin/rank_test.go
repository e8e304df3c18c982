package admin

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func TestARankingKeepsTheFirstOfManyOnceEach(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{1, 7, 5000} {
		ranking, all := Ranking{Size: size}, make([]Entry, 1000)
		for i := range all {
			all[i] = Entry{ID{"api", strconv.Itoa(i)}, lease.Bucket{Limit: lease.Quota(50), Level: float64(random.IntN(50)), Refused: random.IntN(300) == 0}}
			ranking.Add(all[i])
			ranking.Add(all[random.IntN(i+1)])
		}
		slices.SortFunc(all, func(a, b Entry) int { return rank(&a, &b) })
		assert.Equal(t, all[:min(size, len(all))], ranking.Entries())
	}
}

func TestALeasedKeyIsRefusingOnlyWhenItIsOverItsLimit(t *testing.T) {
	for perMillisecond, want := range map[int]Pressure{1: Relaxed, 6: Refusing} {
		synctest.Test(t, func(t *testing.T) {
			lim, err := lease.New(leasetest.NewStore(), "api", lease.PerSecond(2000), lease.WithLogger(slog.New(slog.DiscardHandler)))
			require.NoError(t, err)
			defer lim.Close()
			for elapsed := range 5000 {
				for range perMillisecond {
					_, _ = lim.Allow(t.Context(), "k")
				}
				if time.Sleep(time.Millisecond); elapsed >= 2000 && elapsed%70 == 0 {
					b, err := lim.Inspect(t.Context(), "k")
					require.NoError(t, err)
					require.NotEmpty(t, b.Leases)
					require.Equal(t, want, (&Entry{Bucket: b}).Pressure(), "%+v", b)
				}
			}
		})
	}
}

func TestAnOldRefusalCountsOnlyWhileTheKeyIsEmpty(t *testing.T) {
	e := Entry{Bucket: lease.Bucket{Limit: lease.Quota(10), Refused: true, RefusedAgo: time.Hour}}
	assert.Equal(t, Empty, e.Pressure())
	e.Level = 3
	assert.Equal(t, Relaxed, e.Pressure())
}
