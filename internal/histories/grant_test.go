package histories

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

const spentGrants state = "more spent than the quota holds"

func TestEveryGrantedTokenIsSpentOnceOrKept(t *testing.T) {
	explore(t, func(h *history) {
		f := newFleet(h, h.quota(), pick(h.dice, roomy, h.anyLimit()))
		// There are no refunds, because one of granted tokens may rightly overflow the bucket.
		f.stormOf(f.mix(allowAll, wait, inspect), func(on *node) {
			// Under faults it may fail, and take effect all the same.
			_ = on.main.Grant(context.Background(), key, spread(f.dice, 1, 2*f.limit.Burst))
		})
		time.Sleep(quiet)
		f.stop()
		if slices.ContainsFunc(slices.Concat(f.nodes, f.gone), func(n *node) bool { return n.crashed }) {
			return
		}

		given, spent := f.limit.Burst, 0
		for _, a := range f.applied {
			given += a.Tokens
		}
		for _, c := range f.calls {
			spent += c.spent()
		}
		if spent > f.limit.Burst {
			f.reach(spentGrants)
		}
		left := float64(f.limit.Burst)
		b, err := f.store.Inspect(context.Background(), mainName, key)
		if f.must("Inspect", err); b.Stored && b.Limit != (lease.Limit{}) {
			left = b.Level
		}
		if left += b.Granted; left != float64(given-spent) {
			f.failf("%.3f are left, but %d were given and %d spent", left, given, spent)
		}
	}, leased, spentGrants)
}
