package leaserules

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

// reportCounter is a store that counts the reports for the console, and drops them.
type reportCounter struct {
	lease.Store
	reports atomic.Int64
}

func (c *reportCounter) Sync(ctx context.Context, exchanges []*lease.Exchange) {
	if exchanges[0].Request.NodeReport != nil {
		c.reports.Add(1)
		return
	}
	c.Store.Sync(ctx, exchanges)
}

func TestRulesReportOnceASecondUnlessToldNotTo(t *testing.T) {
	reportsInTenSeconds := func(options ...Option) (reports int64) {
		synctest.Test(t, func(t *testing.T) {
			store := &reportCounter{Store: leasetest.NewStore()}
			e, err := New(store, append(options, quiet)...)
			require.NoError(t, err)
			require.NoError(t, e.Use(mustParse(t, "rules: [{name: a, limit: 10/s}, {name: b, limit: 10/s}]")))
			time.Sleep(10 * time.Second)
			require.NoError(t, e.Close())
			reports = store.reports.Load()
		})
		return reports
	}
	assert.InDelta(t, 11, reportsInTenSeconds(), 2)
	assert.Zero(t, reportsInTenSeconds(WithoutReports()))
}
