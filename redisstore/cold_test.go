package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/luaredis"
	"github.com/tokenlease/tokenlease/internal/protocol"
)

func TestDecodeColdRefillsAsTheScriptDoes(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	for stored, r := range map[string]protocol.Request{
		`1,90,1800000000000000,2,100,{},"c0000000001:1:10"`:                {Limit: protocol.Limit{Rate: 2, Burst: 100}, Take: []int{10}},
		`1,90,1800000000000000,-1800,100,{"refused":1},"c0000000001:1:10"`: {Limit: protocol.Limit{Rate: 0.5, Burst: 100}, Take: []int{10, 95}},
		`1,90,1800000000000000,2,100,{"standing":1},"c0000000001:1:10"`:    {Limit: protocol.Limit{Rate: 2, Burst: 100}, Take: []int{10}, Standing: protocol.StandingRequest{On: true}},
	} {
		now := start
		store := New(luaredis.New(func() time.Time { return now }))
		r.Name, r.TTL, r.Node, r.Seq = "api", time.Second, protocol.NewNodeID(1), 1
		store.Sync(t.Context(), []*protocol.Exchange{{Request: r}})
		now = now.Add(4 * time.Second)
		want, err := store.Inspect(t.Context(), "api", "")
		require.NoError(t, err)
		got, ok := decodeCold(stored, now)
		assert.True(t, ok)
		assert.Equal(t, want, got)
	}
}
