package leaserules

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // rules that one node accepts must load on a node with no time zone files

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tokenlease/tokenlease/lease"
)

// The largest rules file, in rules and in bytes of UTF-8.
const (
	MaxRules = 10_000
	MaxSize  = 1 << 20
)

// maxEncodedSize leaves room for a file in UTF-16 with Windows line ends.
const maxEncodedSize = 4 * MaxSize

// ParseFile is [Parse] of a file. Its errors start with the path.
func ParseFile(path string) (*Rules, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parseNamed(path, data)
}

// readFile stops reading where Parse would reject the file for its size.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxEncodedSize+1))
}

func parseNamed(name string, data []byte) (*Rules, error) {
	rules, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return rules, nil
}

// Parse reads a rules file, which is in UTF-8 or, with a byte order mark, in UTF-16.
// A file with any fault is rejected whole, with an [*Error].
func Parse(data []byte) (*Rules, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, &Error{Cause: err.Error()}
	}
	rules := &Rules{text: strings.ReplaceAll(string(decoded), "\r\n", "\n")}
	if len(rules.text) > MaxSize || len(data) > maxEncodedSize {
		return nil, &Error{Cause: fmt.Sprintf("the file is over %d MiB", MaxSize>>20)}
	}
	top, err := loadDocument(rules.text)
	if err != nil {
		return nil, err
	}
	if top.Kind != yaml.MappingNode || len(top.Content) == 0 {
		return nil, errorAt(top, `the file must start with "rules:"`)
	}
	var r reader
	err = r.eachField("the file", top, func(name string, at, value *yaml.Node) (err error) {
		if name != "rules" {
			return errorAt(at, `unknown field %q; the file has only "rules"`, name)
		}
		rules.list, err = r.rules(value)
		return err
	})
	if err != nil {
		return nil, err
	}
	rules.index = newIndex(rules.list)
	return rules, nil
}

func (r *reader) rules(list *yaml.Node) ([]*Rule, error) {
	if list.Kind != yaml.SequenceNode {
		return nil, errorAt(list, `"rules" must be a list, with a dash before each rule; to have none, write "rules: []"`)
	}
	if len(list.Content) > MaxRules {
		return nil, errorAt(list.Content[MaxRules], "the file has more than %d rules", MaxRules)
	}
	rules := make([]*Rule, len(list.Content))
	lines := map[string]int{}
	for i, node := range list.Content {
		rule, err := r.rule(node)
		if err != nil {
			return nil, err
		}
		if line, repeated := lines[rule.Name]; repeated {
			return nil, errorAt(node, "the rule on line %d is also named %q", line, rule.Name)
		}
		rule.position, rules[i], lines[rule.Name] = i, rule, rule.Line
	}
	return rules, nil
}

func (r *reader) rule(node *yaml.Node) (*Rule, error) {
	rule := &Rule{Line: node.Line}
	given := map[string]*yaml.Node{}
	err := r.eachField("a rule", node, func(name string, at, value *yaml.Node) (err error) {
		given[name] = at
		switch name {
		case "match":
			rule.match, err = r.conditions(name, value)
		case "unless":
			rule.unless, err = r.conditions(name, value)
		case "key":
			rule.key, err = r.key(value)
		default:
			err = r.setting(rule, name, at, value)
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case given["name"] == nil:
		return nil, errorAt(node, "the rule has no name")
	case given["limit"] == nil:
		return nil, errorAt(node, "the rule %q has no limit", rule.Name)
	case given["reset"] != nil && rule.Limit.Rate != 0:
		return nil, errorAt(given["reset"], "reset needs a limit that is a bare count, such as 50000, and %v refills by itself", rule.Limit)
	case rule.Limit.Burst > 0 && rule.cost > rule.Limit.Burst:
		return nil, errorAt(given["cost"], "a cost of %d is more than the limit's burst of %d, so no request could pass", rule.cost, rule.Limit.Burst)
	}
	return rule, nil
}

// settings are the fields of a rule that take a single value.
var settings = map[string]func(rule *Rule, value string) error{
	"name": func(rule *Rule, value string) error {
		if rule.Name = value; len(value) > lease.MaxKeyLength {
			return fmt.Errorf("it is over %d bytes long", lease.MaxKeyLength)
		}
		return nil
	},
	"limit":     func(rule *Rule, value string) (err error) { rule.Limit, err = lease.ParseLimit(value); return err },
	"cost":      func(rule *Rule, value string) (err error) { rule.cost, err = parseCount(value); return err },
	"standing":  func(rule *Rule, value string) (err error) { rule.standing, err = parseFlag(value); return err },
	"shadow":    func(rule *Rule, value string) (err error) { rule.shadow, err = parseFlag(value); return err },
	"on_outage": func(rule *Rule, value string) (err error) { rule.outage, err = parseOutage(value); return err },
	"reset":     func(rule *Rule, value string) (err error) { rule.reset, err = parseReset(value); return err },
}

func (r *reader) setting(rule *Rule, name string, at, node *yaml.Node) error {
	set := settings[name]
	if set == nil {
		return errorAt(at, "unknown field %q; a rule has name, match, unless, key, limit, reset, cost, standing, on_outage and shadow", name)
	}
	value, err := r.scalar(name, node)
	if err != nil {
		return err
	}
	if err := set(rule, value); err != nil {
		return errorAt(node, "%s: %v", name, err)
	}
	return nil
}

func (r *reader) conditions(what string, node *yaml.Node) ([]condition, error) {
	var conditions []condition
	seen := map[string]bool{}
	err := r.eachField(what, node, func(name string, at, values *yaml.Node) error {
		a, err := parseAttribute(name)
		if err != nil {
			return errorAt(at, "%v", err)
		}
		if seen[a.name] {
			return errorAt(at, "%s names %s twice; give it a list of values", what, a.name)
		}
		seen[a.name] = true
		c := condition{attribute: a}
		if err := r.eachValue(name, values, c.add); err != nil {
			return err
		}
		if len(c.spellings) == 0 {
			return errorAt(values, "%s has an empty list, which no request matches", name)
		}
		conditions = append(conditions, c)
		return nil
	})
	slices.SortFunc(conditions, func(a, b condition) int { return cmp.Compare(a.name, b.name) })
	return conditions, err
}

func (r *reader) key(node *yaml.Node) (key []attribute, err error) {
	err = r.eachValue("key", node, func(name string) error {
		a, err := parseAttribute(name)
		key = append(key, a)
		return err
	})
	slices.SortFunc(key, func(a, b attribute) int { return cmp.Compare(a.name, b.name) })
	return slices.CompactFunc(key, func(a, b attribute) bool { return a.name == b.name }), err
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || int64(n) > lease.MaxTokens {
		return 0, fmt.Errorf("%q is not a whole number from 1 to %g", text, float64(lease.MaxTokens))
	}
	return n, nil
}

func parseFlag(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func parseOutage(text string) (outage, error) {
	switch word, rest, _ := strings.Cut(strings.ToLower(text), " "); {
	case word == "refuse" && rest == "":
		return outage{}, nil
	case word == "admit" && rest == "":
		return outage{admit: true}, nil
	case word == "local" && rest != "":
		nodes, err := parseCount(strings.TrimSpace(rest))
		return outage{localNodes: nodes}, err
	}
	return outage{}, fmt.Errorf(`%q is not refuse, admit, or local and the number of nodes, as in "local 8"`, text)
}

func parseReset(text string) (reset, error) {
	period, zone, _ := strings.Cut(text, " ")
	r := reset{strings.ToLower(period), cmp.Or(strings.TrimSpace(zone), "UTC")}
	if _, known := periods[r.period]; !known {
		return r, fmt.Errorf(`%q is not daily or monthly, with an optional time zone as in "daily Europe/Paris"`, text)
	}
	if r.zone == "Local" {
		return r, errors.New("name the time zone, because nodes may differ in their local one")
	}
	if _, err := time.LoadLocation(r.zone); err != nil {
		return r, fmt.Errorf("%q is not a time zone such as UTC or Europe/Paris", r.zone)
	}
	return r, nil
}
