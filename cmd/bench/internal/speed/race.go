package speed

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/lease"
)

// A race times one of tokenlease's calls against its peers.
type race struct {
	name string
	workload
	callers int           // 0 is 1
	latency time.Duration // added to each round trip
	stretch int           // multiplies the rounds' length, for a path that settles slowly
	ours    setup
	peers   []peer
	target  target // of our own figure, where no ratio applies
}

// A workload is keys, and a limit that gives nearly all their calls one result.
type workload struct {
	keys    Keys
	limit   lease.Limit
	refused bool
}

// A setup builds one side of a race.
type setup func(*rig) Side

type peer struct {
	name   string
	side   setup
	target target
}

func (p peer) by(t target) peer {
	p.target = t
	return p
}

func (c race) run(r *rig) ([]Line, error) {
	r.limit, r.callers, r.latency = c.limit, max(1, c.callers), c.latency
	sides := map[string]Side{}
	for _, p := range append([]peer{{name: ourName, side: c.ours}}, c.peers...) {
		// A limiter's own goroutines inherit the label that the harness gives its callers.
		pprof.Do(r.ctx, pprof.Labels("side", p.name), func(context.Context) { sides[p.name] = p.side(r) })
	}
	if r.err != nil {
		return nil, nil
	}
	plan := Plan{Callers: r.callers, Keys: c.keys, Rounds: r.effort.Rounds, Round: r.effort.Round * time.Duration(max(1, c.stretch))}
	results, err := plan.Run(r.ctx, sides)
	if err != nil {
		return nil, err
	}

	ours := results[ourName]
	line := Line{Value: nanoseconds(ours), Unit: "ns", Allocs: new(ours.Allocs()), Doubt: c.doubt(ourName, ours)}
	if len(c.peers) == 0 {
		return []Line{line.against(c.target)}, nil
	}
	var lines []Line
	for _, p := range c.peers {
		theirs, line := results[p.name], line
		line.Peer = &Peer{Name: p.name, Value: nanoseconds(theirs), Allocs: new(theirs.Allocs()), Ratio: ours.Times(theirs)}
		line.Doubt = strings.TrimSpace(line.Doubt + " " + c.doubt(p.name, theirs))
		lines = append(lines, line.against(c.target).against(p.target))
	}
	return lines, nil
}

const ourName = "tokenlease"

// nanoseconds is the time between one decision and the next, over all callers.
// It is 0 for a side that decided nothing, which doubt reports.
func nanoseconds(r *Timing) float64 {
	if r.PerSecond() == 0 {
		return 0
	}
	return 1e9 / r.PerSecond()
}

// doubt returns a warning if more than 1% of the calls failed or got the result
// that the workload is not meant to time.
func (w workload) doubt(name string, r *Timing) string {
	stray, result := r.Refused, "refused"
	if w.refused {
		stray, result = r.Admitted, "admitted"
	}
	calls := float64(r.Decided() + r.Failed)
	switch {
	case float64(r.Failed) > calls/100:
		return fmt.Sprintf("%s failed %s of calls (%v).", name, report.Percent(float64(r.Failed)/calls), r.Err)
	case r.PerSecond() == 0:
		return name + " decided nothing: the round is too short."
	case float64(stray) > calls/100:
		return fmt.Sprintf("%s %s %s of calls.", name, result, report.Percent(float64(stray)/calls))
	}
	return ""
}
