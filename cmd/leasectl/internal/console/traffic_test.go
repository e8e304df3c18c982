package console

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/internal/reportstore"
)

func TestASeriesSpreadsCountsOverTheirTimeAndForgetsOldOnes(t *testing.T) {
	var s series
	start := time.Unix(1_800_000_000, 0)
	s.add(reports.Counts{Admitted: 100}, 10, start.Add(-2500*time.Millisecond))
	p := s.pointsUntil(start.Unix())
	assert.InDelta(t, 5, p[len(p)-1].Admitted, 1e-6)
	assert.InDelta(t, 10, p[len(p)-2].Admitted, 1e-6)
	assert.InDelta(t, 100, p.total().Admitted, 1e-6)

	later := start.Add(keptSeconds * time.Second)
	s.add(reports.Counts{Refused: 3600}, 3600, later) // after an outage of an hour
	p = s.pointsUntil(later.Unix())
	assert.Zero(t, p.total().Admitted)
	assert.InDelta(t, shownSeconds, p.total().Refused, 1e-6)
}

func TestEachCountIsBookedOnceHoweverOftenItIsRead(t *testing.T) {
	fleet := traffic{store: reportstore.Store{Client: redistest.Mini(t).Client(t)}}
	write := func(node, status string, number int64, seconds, admitted int) {
		step := fmt.Appendf(nil, `{"seconds": %d, "limiters": [{"name": "api", "a": %d}]}`, seconds, admitted)
		require.NoError(t, fleet.store.Write(t.Context(), &protocol.NodeReport{Node: node, Status: []byte(status), Step: step, StepNumber: number}))
	}
	total := func() float64 {
		fleet.snapshot = nil
		_, err := fleet.read(t.Context())
		require.NoError(t, err)
		p := fleet.series["api"].pointsUntil(time.Now().Unix() + 1)
		return p.total().Admitted
	}
	write("A", "{}", 1, 1, 10)
	write("B", "{}", 1, 1, 1000)
	write("C", "damaged", 1, 1, 5)
	assert.InDelta(t, 1010, total(), 0.01)
	assert.InDelta(t, 1010, total(), 0.01)
	write("A", "{}", 1, 5, 50)
	write("A", "{}", 2, 2, 20)
	assert.InDelta(t, 1070, total(), 0.01)
}

func TestTheOverviewShowsAnOutageThoughAShardIsLost(t *testing.T) {
	cluster := redistest.Cluster(t)
	store := reportstore.Store{Client: cluster.Client(t), Prefix: "tl:"}
	c := newConsole(t, cluster.Client(t), false)
	c.config.Timeout = 4 * time.Second
	lost, survivors := cluster.ShardOf(t, "tl::nodes"), 0
	for i := range 6 {
		status := []byte(`{"limiters": [{"name": "api", "outage": true}]}`)
		require.NoError(t, store.Write(t.Context(), &protocol.NodeReport{Node: fmt.Sprint(i), Status: status, Step: []byte("{}"), StepNumber: 1}))
		if cluster.ShardOf(t, fmt.Sprint("tl::node:", i)) != lost {
			survivors++
		}
	}
	require.Positive(t, survivors)
	before := call[overview](t, c, "overview", struct{}{})
	assert.False(t, before.Partial)
	assert.Equal(t, 1, before.Outages)

	cluster.Servers[lost].Kill()
	c.fleet.traffic.snapshot = nil
	after := call[overview](t, c, "overview", struct{}{})
	assert.True(t, after.Partial)
	assert.Len(t, after.Nodes, 6)
}
