package console

import (
	"fmt"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
)

// A verdict tells the person on call whether a key is refused, why, and what would help.
type verdict struct {
	// Tone is "good", "warn" or "bad".
	Tone  string `json:"tone"`
	Title string `json:"title"`
	Why   string `json:"why"`
}

// evidence is what a verdict rests on.
type evidence struct {
	admin.Entry
	// next is what the key's next call would be told. It is nil if Redis knows no finite limit for the key.
	next      *lease.Decision
	ownLimits []string
	rate      keyRate
	shadow    bool
	outage    int
}

// noticeableRefusals is the share of a key's recent calls from which it counts as being refused.
const noticeableRefusals = 0.05

func (e evidence) verdict() verdict {
	v := e.enforced()
	if e.shadow && v.Tone != "good" {
		return verdict{"warn", "Admitted, in shadow mode", "This limiter refuses nobody. If it did, it would say: " + v.Title + ". " + v.Why}
	}
	if e.outage > 0 {
		v.Why += fmt.Sprintf(" Nodes that have lost a shard of Redis: %d. If this key is on it, their outage policy decides.", e.outage)
	}
	return v
}

func (e evidence) enforced() verdict {
	empty, quota := e.next != nil && !e.next.Allowed, e.Limit.Rate == 0
	switch {
	case e.ownLimitIs(lease.Unlimited):
		return verdict{"good", "Admitted", "Its limiter is unlimited. The nodes never ask Redis, so no override or pause has any effect."}
	case e.ownLimitIs(lease.Blocked) && !e.Overridden:
		return verdict{"bad", "Refused: blocked", "Its limiter blocks every key. Override gives this one a limit of its own."}
	case e.PausedFor > 0:
		return verdict{"bad", "Refused: paused", "It is paused " + lasting(e.PausedFor) + ". Clear ends the pause."}
	case e.Overridden && e.Limit.Burst == 0 && quota:
		return verdict{"bad", "Refused: blocked", "An override blocks it " + lasting(e.OverrideFor) + ". Clear ends the override."}
	case empty && quota && e.ResetIn > 0:
		return verdict{"bad", "Refused: quota used up", "It fills again in " + spell(e.ResetIn) + ". Grant gives it more until then."}
	case empty && quota:
		return verdict{"bad", "Refused: quota used up", "It does not fill again by itself. Grant gives it more, and Reset fills it."}
	case empty && e.Level < -1 && len(e.Leases) == 0:
		return verdict{"bad", "Refused: in debt", fmt.Sprintf("It has taken %.0f tokens more than it had, and is admitted again in %s. Reset forgives the debt.",
			-e.Level, spell(e.next.RetryAfter))}
	case empty && e.next.RetryAfter >= time.Second:
		return verdict{"bad", "Refused: over its limit", "It has used up " + e.limitInWords() + ", and its next token comes in " +
			spell(e.next.RetryAfter) + ". Reset fills its bucket now, and Override raises its limit."}
	case empty || e.pressing():
		return verdict{"bad", "Refused in part: over its limit", "It calls faster than " + e.limitInWords() + ", so the excess is refused. Override raises its limit."}
	case e.Pressure() == admin.Refusing && e.Refused:
		return verdict{"warn", "Admitted now, refused lately", "It has tokens, but Redis refused a call " + spell(e.RefusedAgo) +
			" ago. Its calls may come in bursts, or cost more than it has left."}
	case e.rate.Refused > noticeableRefusals*(e.rate.Admitted+e.rate.Refused):
		return verdict{"good", "Admitted", "It has tokens now. Some of its calls were refused in the last minute or so."}
	case !e.Stored:
		return verdict{"good", "Admitted", "Redis holds no bucket for it: it is unused, or has all its tokens. " + lookElsewhere}
	}
	return verdict{"good", "Admitted", "It is within its limit. " + lookElsewhere}
}

func (e evidence) ownLimitIs(limit lease.Limit) bool {
	return slices.Equal(e.ownLimits, []string{limit.String()})
}

const lookElsewhere = "If its requests are refused, another limiter or key is the cause."

// pressing says that callers take each token as it comes, so that the bucket only looks as if it had some.
func (e evidence) pressing() bool {
	if e.next == nil || e.Limit.Rate == 0 || e.Granted >= 1 || e.next.Remaining > max(1, e.Limit.Burst/2) {
		return false
	}
	limit, calls := float64(e.Limit.Rate), float64(e.rate.Admitted+e.rate.Refused)
	nearlyEmpty := e.next.Remaining <= max(1, e.Limit.Burst/10)
	return e.Demand() > limit || nearlyEmpty && e.rate.Refused > 0 && calls > limit
}

func (e evidence) limitInWords() string {
	if e.Overridden {
		return "its override of " + e.Limit.String()
	}
	return "its limit of " + e.Limit.String()
}

func lasting(d time.Duration) string {
	if d == lease.Never {
		return "until it is cleared"
	}
	return "for another " + spell(d)
}

func spell(d time.Duration) string {
	if d == lease.Never {
		return "over a century"
	}
	return display.Seconds(max(d, time.Second).Round(time.Second).Seconds()).String()
}
