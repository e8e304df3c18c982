package tune

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/internal/sim"
)

// A Setting is a choice of options. Its zero value is the default.
type Setting struct {
	LeaseSize int           `json:"lease_size"`   // 0 is adaptive
	LeaseTTL  time.Duration `json:"lease_ttl_ns"` // 0 is the library's
	Standing  bool          `json:"standing"`
}

// PureRedis is the setting that takes no lease.
var PureRedis = Setting{LeaseSize: 1}

// Options returns the Go expressions that choose the setting.
func (s Setting) Options() []string {
	options := []string{}
	if s.LeaseSize > 0 {
		options = append(options, fmt.Sprintf("lease.WithLeaseSize(%d)", s.LeaseSize))
	}
	if s.Standing {
		options = append(options, "lease.WithStandingLease()")
	}
	switch {
	case s.LeaseTTL%time.Second != 0:
		options = append(options, fmt.Sprintf("lease.WithLeaseTTL(%d*time.Millisecond)", s.LeaseTTL.Milliseconds()))
	case s.LeaseTTL > 0:
		options = append(options, fmt.Sprintf("lease.WithLeaseTTL(%d*time.Second)", s.LeaseTTL/time.Second))
	}
	return options
}

func (s Setting) String() string {
	var words []string
	switch {
	case s == Setting{}:
		return "the default"
	case s == Standing:
		return "the standing lease"
	case s == PureRedis:
		return "pure Redis (size 1)"
	case s.LeaseSize == 0:
		words = append(words, "adaptive")
	default:
		words = append(words, fmt.Sprintf("size %d", s.LeaseSize))
	}
	if s.LeaseTTL > 0 {
		words = append(words, fmt.Sprintf("TTL %v", s.LeaseTTL))
	}
	return strings.Join(words, ", ")
}

// The TTLs tried beside the library's. A short one bounds the adaptive lease's
// crash loss, and a long one lets slower keys lease.
const (
	shortTTL = 250 * time.Millisecond
	LongTTL  = 5 * time.Second
)

// Settings returns those worth trying, the default first.
func Settings(fleet sim.Config, meanCost float64, budget Budget) []Setting {
	unit := RoundCost(meanCost)
	// A size far beyond a node's share of the burst is not granted.
	grantable := fleet.Limit.Burst / 2
	largest := min(grantable, max(10*unit, 4*fleet.Limit.Burst/fleet.Nodes))
	var sizes []int
	for decade := unit; decade <= largest; decade *= 10 {
		sizes = append(sizes, 3*decade, 10*decade)
	}
	sizes = slices.DeleteFunc(sizes, func(size int) bool { return size > largest || size < 10*unit })
	const most = 4
	if n := len(sizes); n > most {
		for i := range most {
			sizes[i] = sizes[i*(n-1)/(most-1)]
		}
		sizes = sizes[:most]
	}
	if len(sizes) == 0 && largest > unit {
		sizes = append(sizes, largest)
	}
	if budget.CrashLoss >= 2 && budget.CrashLoss <= float64(grantable) {
		sizes = append(sizes, int(budget.CrashLoss))
	}
	slices.Sort(sizes)

	settings := []Setting{{}, {LeaseTTL: shortTTL}, {LeaseTTL: LongTTL}, PureRedis}
	for _, size := range slices.Compact(sizes) {
		settings = append(settings, Setting{LeaseSize: size}, Setting{LeaseSize: size, LeaseTTL: LongTTL})
	}
	return settings
}

// RoundCost returns a mean cost to one digit, as the unit of lease sizes.
func RoundCost(mean float64) int {
	magnitude := math.Pow(10, math.Floor(math.Log10(mean)))
	return max(1, int(math.Round(mean/magnitude)*magnitude))
}
