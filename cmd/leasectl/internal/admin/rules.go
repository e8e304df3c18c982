package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// A RulesChange is what a write has changed, or without a Version what it would.
type RulesChange struct {
	Replaces int                 `json:"replaces"`
	Version  int                 `json:"version,omitempty"`
	Changes  []leaserules.Change `json:"changes"`
}

// currentRules returns 0 and nil if Redis has none. Rules that this release cannot read
// count as none too, with a warning, so that they can still be replaced.
func (a *Admin) currentRules(ctx context.Context) (int, *leaserules.Rules, error) {
	current, err := a.Rules.Current(ctx)
	if errors.Is(err, leaserules.ErrNoRules) {
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	rules, err := current.Parse()
	if err != nil {
		a.Audit.Warn("the rules in force cannot be read", "error", err)
	}
	return current.Number, rules, nil
}

// DiffRules returns what applying the rules would change.
func (a *Admin) DiffRules(ctx context.Context, rules *leaserules.Rules) (RulesChange, error) {
	number, current, err := a.currentRules(ctx)
	return RulesChange{Replaces: number, Changes: leaserules.Diff(current, rules)}, err
}

// PutRules makes rules the newest version, in the author's name. With replaceAny it replaces whatever version is in force.
func (a *Admin) PutRules(ctx context.Context, rules *leaserules.Rules, edit leaserules.Edit, replaceAny bool) (RulesChange, error) {
	return a.writeRules(ctx, edit, replaceAny, func(edit leaserules.Edit) (leaserules.Version, error) {
		return a.Rules.Put(ctx, rules, edit)
	})
}

// RollBackRules is PutRules with the text of an earlier version.
func (a *Admin) RollBackRules(ctx context.Context, number int, edit leaserules.Edit, replaceAny bool) (RulesChange, error) {
	return a.writeRules(ctx, edit, replaceAny, func(edit leaserules.Edit) (leaserules.Version, error) {
		return a.Rules.Rollback(ctx, number, edit)
	})
}

// writeRules completes the edit, passes it to write, and adds what that changed to the log of changes.
func (a *Admin) writeRules(
	ctx context.Context, edit leaserules.Edit, replaceAny bool, write func(leaserules.Edit) (leaserules.Version, error),
) (RulesChange, error) {
	number, before, err := a.currentRules(ctx)
	if err != nil {
		return RulesChange{}, err
	}
	if edit.Author = a.Author.User; replaceAny {
		edit.Replaces = number
	}
	written, err := write(edit)
	if err != nil {
		return RulesChange{}, err
	}
	after, err := written.Parse()
	if err != nil {
		return RulesChange{}, err
	}
	change := RulesChange{Replaces: number, Version: written.Number, Changes: leaserules.Diff(before, after)}
	if written.Number != number {
		a.Record(ctx, Record{Action: "rules", Detail: change.summary(), Note: written.Note})
	}
	return change, nil
}

// summary names the first few rules that have changed.
func (c RulesChange) summary() string {
	const named = 5
	var parts []string
	for _, change := range c.Changes[:min(named, len(c.Changes))] {
		parts = append(parts, fmt.Sprint(change.Kind, " ", change.Rule))
	}
	if rest := len(c.Changes) - named; rest > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", rest))
	} else if len(parts) == 0 {
		parts = append(parts, "only comments or layout")
	}
	return fmt.Sprintf("version %d: %s", c.Version, strings.Join(parts, ", "))
}
