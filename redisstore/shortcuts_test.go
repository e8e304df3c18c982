package redisstore

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/protocol"
)

// The script has two shortcuts: the cold path, and doing the same to each missing key of a
// call. Random syncs must get the same answers with them as from the general path alone.
func TestTheShortcutsAnswerAsTheGeneralPathDoes(t *testing.T) {
	for seed := range uint64(40) {
		dice, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1_800_000_000, 0)
		clock := func() time.Time { return now }
		short, general := New(luaredis.New(clock)), New(luaredis.New(clock))
		r := protocol.Request{Name: "api", TTL: time.Second, Limit: protocol.Limit{Rate: []float64{0, 2, 16}[dice.IntN(3)], Burst: 64}}
		r.Standing.On, r.WarmUp = seed%2 == 0, time.Duration(max(0, dice.IntN(8)-6))*time.Minute*time.Duration(seed%2)
		for range 60 {
			now = now.Add([]time.Duration{0, time.Second / 4, 4 * time.Second, 32 * time.Second}[dice.IntN(4)])
			r.Node, r.Seq, r.Take = protocol.NewNodeID(uint64(dice.IntN(3))), r.Seq+1, []int{1 << dice.IntN(7)}
			if r.Standing.On {
				r.Standing.TopUp = float64(dice.IntN(2) * 3)
				r.Standing.Insist = r.Standing.TopUp > 0 && dice.IntN(2) == 0
			}
			batch := []*protocol.Exchange{{Request: r}, {Request: r}}
			batch[0].Request.Key, batch[1].Request.Key = "first", "second"
			short.Sync(t.Context(), batch)

			want := protocol.Exchange{Request: r}
			calls := []scriptCall{{key: "k", request: strings.Replace(encodeSync(&r, nil), `"plain":true,`, "", 1)}}
			general.run(t.Context(), calls, false)
			require.NoError(t, decodeReply(calls[0].reply, &want))
			want.Reply.Lease.Life = 0 // it means nothing without a lease
			for _, got := range batch {
				require.NoError(t, got.Err)
				if got.Reply.Lease.Life = 0; len(got.Reply.Turns) == 0 {
					got.Reply.Turns = nil
				}
				require.Equal(t, want.Reply, got.Reply, "seed %d, %+v", seed, r)
			}
			r.Standing.Completed = want.Reply.Standing.Recall
		}
	}
}
