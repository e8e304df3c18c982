package main

import (
	"fmt"
	"strings"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/replay"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
	"github.com/tokenlease/tokenlease/cmd/bench/internal/tune"
)

// judge gives the verdict on the default options and on the standing lease, as far as
// they were run. The obstacle is why a standing lease cannot help, if that is known.
func (r *replayed) judge(nodes int, obstacle string) {
	if 2*r.Oversize > r.Requests {
		r.Verdict = "Most requests cost more than the burst, so no limiter can admit them: raise --burst, or check the cost field."
		return
	}
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if ours, ran := r.Results.of(replay.Default); ran {
		// No limiter needs Redis to refuse a request that is larger than the burst.
		if r.TooSparse = shareSaved(ours.ScriptCalls, r.Requests-r.Oversize) < tune.WorthSaving; r.TooSparse {
			say("This traffic is too sparse for the default options to help: tokenlease makes %s for %s, and %s.",
				counted(ours.ScriptCalls, "round trip"), counted(r.Requests, "request"), ours.accuracy())
			say("A lease pays where one node sees a key several times a second; the busiest key here averages %.2g a second on each node.",
				float64(r.TopKeys[0].Requests)/max(1, r.Seconds)/float64(nodes))
		} else {
			say("tokenlease saves %s of pure Redis's round trips, and %s.", report.Percent(ours.ShareSaved), ours.accuracy())
		}
	}
	tried, when := stretch{Requests: r.Requests, Results: r.Results}, "once the fleet has started"
	if r.Busiest != nil {
		tried, when = *r.Busiest, "in the log's busiest "+span(r.Busiest.Seconds)
	}
	rival, ran := tried.Results.of(replay.Default)
	if !ran {
		rival = tried.Results[0] // pure Redis
	}
	switch standing, ran := tried.Results.of(replay.Standing); {
	case ran && tune.Beats(tried.outcome(standing), tried.outcome(rival)):
		r.TooSparse, r.StandingPays = false, true
		say("Use the standing lease: %s it saves %s of pure Redis's round trips, and it %s.",
			when, report.Percent(1-standing.SteadyCallsPer1000/1000), standing.accuracy())
		say("%s", tune.StandingNeeds)
	case ran:
		say("%s", tune.StandingInVain(tried.outcome(standing)))
	case obstacle != "" && r.TooSparse:
		say("%s", obstacle)
		if r.Crowd == nil && r.Keys > 1 {
			say("--scale N shows what N times as many clients would do.")
		}
	}
	r.Verdict = strings.Join(sentences, " ")
}

func (rows replayedRows) of(c replay.Contender) (row replayedRow, ran bool) {
	for _, row := range rows {
		if row.Name == c.Name() {
			return row, true
		}
	}
	return row, false
}

// outcome puts a row in the terms in which bench tune compares settings.
func (s stretch) outcome(row replayedRow) tune.Outcome {
	return tune.Outcome{
		Calls: row.SteadyCallsPer1000, ShareOfIdeal: row.ShareOfIdeal, WrongfulRefusals: 1000 * float64(row.WrongfulRefusals) / float64(s.Requests),
	}
}

func (row replayedRow) accuracy() string {
	return fmt.Sprintf("admits %s of the ideal's tokens, with %s", report.Percent(row.ShareOfIdeal), counted(row.WrongfulRefusals, "wrongful refusal"))
}
