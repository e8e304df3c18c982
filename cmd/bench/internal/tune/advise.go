package tune

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/internal/sim"
	"github.com/tokenlease/tokenlease/localcache"
)

// A Budget bounds what a setting may cost. A bound of +Inf is none.
type Budget struct {
	CrashLoss      float64 // tokens of one key, when one node dies
	CallsPerSecond float64 // to Redis, from the whole fleet
}

// NoBudget allows any setting.
var NoBudget = Budget{CrashLoss: math.Inf(1), CallsPerSecond: math.Inf(1)}

// Allows reports whether the outcome is within the budget.
func (b Budget) Allows(o Outcome) bool { return b.allowsLoss(o) && b.allowsCalls(o) }

func (b Budget) allowsCalls(o Outcome) bool { return o.CallsPerSecond <= b.CallsPerSecond }
func (b Budget) allowsLoss(o Outcome) bool  { return lossBound(o) <= b.CrashLoss }

// lossBound returns the crash loss to hold against the budget. For a fixed size
// that is its guarantee, which may be more than one run happened to reach.
func lossBound(o Outcome) float64 {
	if o.LeaseSize > 1 {
		return float64(o.LeaseSize)
	}
	return o.CrashLoss
}

const (
	// WorthSaving is the least share of pure Redis's calls for which leasing is said to help.
	WorthSaving = 0.2

	// refusalWeight is how many calls one wrongful refusal is as bad as.
	refusalWeight = 10
	// To be worth an option, a setting must cost this share less than the default,
	// and this many calls per 1,000 decisions less.
	leastShareGained, leastCallsGained = 0.25, 10

	// A recommendation that admits less than poorShare of the ideal comes with a warning.
	poorShare = 0.95
	// settled is how long a fleet takes to share out the rate: three default TTLs.
	settled = 3 * localcache.DefaultTTL
)

// cost ranks outcomes: it is their calls per 1,000 decisions, plus a penalty for refusals.
func cost(o Outcome) float64 { return o.Calls + refusalWeight*o.WrongfulRefusals }

// Beats reports whether an outcome gains enough on the default's to be worth an option.
func Beats(o, standard Outcome) bool {
	return cost(standard)-cost(o) >= max(leastCallsGained, leastShareGained*cost(standard))
}

// Advice is a recommendation and its grounds.
type Advice struct {
	Choice    *Outcome // nil if no setting meets the budget
	TooSparse bool
	Reasons   []string // sentences
}

// Advise picks among outcomes, the first of which is the default's.
func Advise(outcomes []Outcome, budget Budget) Advice {
	standard := outcomes[0]
	best, ok := least(outcomes, budget.Allows, cost)
	var a Advice
	switch {
	case !ok:
		a.Reasons = nearMisses(outcomes, budget)
		return a
	case !budget.Allows(standard):
		a.say("The default is over the budget: it %s.", budget.excess(standard))
		a.say("Of the settings within it, %v has the best mix of calls and refusals: it %s.", best.Setting, describe(best))
	case Beats(best, standard):
		a.say("The default %s.", describe(standard))
		a.say("With %v, the limiter %s.", best.Setting, describe(best))
	default:
		best = standard
		a.say("The default is best: it %s.", describe(best))
		a.say("No other setting gains enough to be worth an option.")
	}
	a.Choice = &best

	if cut := min(cmp.Or(standard.CutAt, settled), cmp.Or(best.CutAt, settled)); cut < settled {
		a.say("There was time to simulate only %s of this traffic, so the figures mostly show a fleet starting: scale the nodes, limit and traffic down together.",
			report.Duration(cut))
	} else if !slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Calls <= 1000*(1-WorthSaving) }) {
		a.TooSparse = true
		a.say("This traffic is too sparse for leasing to help: no setting saves %g%% of pure Redis's calls.", 100*WorthSaving)
	}
	if best.ShareOfIdeal < poorShare {
		a.say("It admits only %s of the ideal's tokens; a larger burst or a looser budget would help.", report.Percent(best.ShareOfIdeal))
	}
	switch i := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Standing }); {
	case best.Standing:
		a.say("%s", StandingNeeds)
	case i < 0 || Beats(outcomes[i], standard): // another setting is better still, or the budget forbids it
	case outcomes[i].CutAt > 0 && outcomes[i].CutAt <= sim.StartUp:
		a.say("The run of the standing lease ended while nodes were still joining, so it may do better than its row says.")
	default:
		a.say("%s", StandingInVain(outcomes[i]))
	}
	if best.LeaseTTL == LongTTL {
		a.say("With this TTL it takes up to %v to free a crashed node's share, and for a lowered limit to bind.", LongTTL)
	}
	if best.LeaseSize == 0 && budget.CrashLoss < math.Inf(1) {
		a.say("An adaptive lease's crash loss grows with the traffic; only lease.WithLeaseSize guarantees a bound.")
	}
	return a
}

func (a *Advice) say(format string, args ...any) {
	a.Reasons = append(a.Reasons, fmt.Sprintf(format, args...))
}

// least returns the allowed outcome with the smallest measure, the earliest of equals.
func least(outcomes []Outcome, allowed func(Outcome) bool, measure func(Outcome) float64) (Outcome, bool) {
	outcomes = slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return !allowed(o) })
	if len(outcomes) == 0 {
		return Outcome{}, false
	}
	return slices.MinFunc(outcomes, func(a, b Outcome) int { return cmp.Compare(measure(a), measure(b)) }), true
}

func describe(o Outcome) string {
	return fmt.Sprintf("makes %s calls a second (%s per 1,000 decisions), admits %s of the ideal, and may lose %s tokens in a crash",
		report.Number(o.CallsPerSecond), report.Number(o.Calls), report.Percent(o.ShareOfIdeal), report.Number(lossBound(o)))
}

func (b Budget) excess(o Outcome) string {
	if !b.allowsLoss(o) {
		return fmt.Sprintf("may lose %s tokens in a crash, not %s", report.Number(lossBound(o)), report.Number(b.CrashLoss))
	}
	return fmt.Sprintf("makes %s calls a second, not %s", report.Number(o.CallsPerSecond), report.Number(b.CallsPerSecond))
}

// nearMisses names, for each of the budget's two bounds, the setting that meets it
// and comes closest to the other.
func nearMisses(outcomes []Outcome, budget Budget) []string {
	var a Advice
	a.say("No setting meets the budget.")
	if o, ok := least(outcomes, budget.allowsLoss, func(o Outcome) float64 { return o.CallsPerSecond }); ok {
		a.say("The fewest calls at a crash loss that you allow come with %v, which %s.", o.Setting, describe(o))
	}
	if o, ok := least(outcomes, budget.allowsCalls, lossBound); ok {
		a.say("The least crash loss at calls that you allow comes with %v, which %s.", o.Setting, describe(o))
	}
	return a.Reasons
}
