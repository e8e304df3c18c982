package tune

import (
	"fmt"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/lease"
)

// Standing is the default with a standing lease.
var Standing = Setting{Standing: true}

// StandingNeeds goes with every recommendation of a standing lease.
const StandingNeeds = "Give lease.WithStandingLease() to every node of the limiter, and let the Redis user run SCAN; Remaining becomes an estimate (docs/standing.md)."

// leastBusyRate is the requests a second on a node below which a standing lease is not worth
// simulating. A node joins at about 50, which a rate a little lower reaches by chance.
const leastBusyRate = 40

// StandingObstacle says why a standing lease cannot help, or is empty if it is worth a try.
// busyRate is the requests a second that a node gets while it is busy.
func StandingObstacle(limit lease.Limit, keys int64, busyRate float64) string {
	const not = "lease.WithStandingLease() was not tried: "
	switch {
	case sim.StandingCap(limit) == 0:
		return not + "it changes nothing on a burst under 8, or a rate under 80 an hour."
	case keys == 1:
		return not + "it is for limits with many keys."
	case busyRate < leastBusyRate:
		return not + fmt.Sprintf("it needs about 50 requests a second on a node, and here a busy node gets %s.", report.Number(busyRate))
	}
	return ""
}

// StandingInVain explains a standing lease that was tried, and is not recommended.
func StandingInVain(o Outcome) string {
	return fmt.Sprintf("lease.WithStandingLease() does not pay here, at %s calls per 1,000 decisions and %s of the ideal: "+
		"it serves busy nodes whose calls are mostly for keys that stay well within their limit, and too rare for a lease of their own.",
		report.Number(o.Calls), report.Percent(o.ShareOfIdeal))
}
