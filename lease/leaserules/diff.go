package leaserules

// A Change is how one rule differs between two files.
type Change struct {
	Rule   string        `json:"rule"`
	Kind   ChangeKind    `json:"kind"`
	Fields []FieldChange `json:"fields"`
}

// ChangeKind says what became of a rule.
type ChangeKind string

// The kinds of change. Rules are told apart by name, so a renamed one is removed and added.
const (
	Added   ChangeKind = "added"
	Removed ChangeKind = "removed"
	Changed ChangeKind = "changed"
)

// A FieldChange is one setting before and after, as [Rule.Fields] spells it.
type FieldChange struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// Diff returns what would be enforced differently if after replaced before. Comments,
// layout and the order of rules make no difference. A nil before has no rules.
func Diff(before, after *Rules) []Change {
	if before == nil {
		before = &Rules{}
	}
	left := make(map[string]*Rule, len(before.list))
	for _, rule := range before.list {
		left[rule.Name] = rule
	}
	changes := []Change{}
	for _, rule := range after.list {
		old := left[rule.Name]
		delete(left, rule.Name)
		if old == nil {
			changes = append(changes, Change{rule.Name, Added, diffFields(nil, rule.Fields())})
		} else if fields := diffFields(old.Fields(), rule.Fields()); len(fields) > 0 {
			changes = append(changes, Change{rule.Name, Changed, fields})
		}
	}
	for _, rule := range before.list {
		if left[rule.Name] != nil {
			changes = append(changes, Change{rule.Name, Removed, diffFields(rule.Fields(), nil)})
		}
	}
	return changes
}

// diffFields takes nil for the side on which the rule does not exist.
func diffFields(before, after []Field) (changes []FieldChange) {
	for i := range max(len(before), len(after)) {
		var change FieldChange
		if before != nil {
			change.Name, change.Before = before[i].Name, before[i].Value
		}
		if after != nil {
			change.Name, change.After = after[i].Name, after[i].Value
		}
		if change.Before != change.After {
			changes = append(changes, change)
		}
	}
	return changes
}
