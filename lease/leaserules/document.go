package leaserules

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// This file reads YAML into values that know their line. parse.go gives them a meaning.

// An Error says why a rules file is rejected.
type Error struct {
	// Line counts from 1. It is 0 for a fault of the whole file, such as its size.
	Line  int
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

func errorAt(node *yaml.Node, format string, args ...any) error {
	return &Error{node.Line, fmt.Sprintf(format, args...)}
}

// loadDocument returns the top of the one YAML document in text.
func loadDocument(text string) (*yaml.Node, error) {
	var top *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && top == nil:
			// An editor that saves in place leaves the file empty for a moment, and
			// that must not lift every limit.
			return nil, &Error{Cause: `the file is empty; to have no rules, write "rules: []"`}
		case errors.Is(err, io.EOF):
			return top, nil
		case err != nil:
			return nil, syntaxError(err, text)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case top != nil:
			return nil, errorAt(document.Content[0], "a second YAML document starts here; put all rules in one list")
		default:
			top = document.Content[0]
		}
	}
}

func syntaxError(err error, text string) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Error{Cause: err.Error()}
	}
	cause := load.Message
	if load.ContextMsg != "" && load.ContextMark.Line != load.Mark.Line {
		cause += fmt.Sprintf(" (%s that starts on line %d)", load.ContextMsg, load.ContextMark.Line)
	}
	// YAML's own words do not name the commonest causes, two of which are invisible.
	lines := strings.Split(text, "\n")
	last := min(load.Mark.Line, len(lines))
	switch nearby := strings.Join(lines[max(last-2, 0):last], "\n"); {
	case strings.Contains(load.ContextMsg, "alias") || strings.Contains(load.Message, "unknown anchor"):
		cause += "; put a value that starts with * in quotes"
	case strings.Contains(nearby, "\t"):
		cause += "; indent with spaces, not tabs"
	case strings.Contains(nearby, "\u00A0"):
		cause += "; this line or the one before has a non-breaking space"
	}
	return &Error{load.Mark.Line, cause}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// maxExpandedSize bounds the values of a file with its aliases written out. A short
// file could otherwise repeat a long list in each of its rules.
const maxExpandedSize = 4 * MaxSize

// A reader reads the values of one document.
type reader struct{ expandedSize int }

// scalar returns a single value, as it is spelled: 007 and 1.10 stay text.
func (r *reader) scalar(what string, node *yaml.Node) (string, error) {
	value := resolve(node)
	switch r.expandedSize += len(value.Value) + 1; {
	case r.expandedSize > maxExpandedSize:
		return "", errorAt(node, "with its aliases written out, the file is over %d MiB", maxExpandedSize>>20)
	case value.Kind != yaml.ScalarNode:
		return "", errorAt(node, "%s must be a single value", what)
	case value.Tag != "" && !strings.HasPrefix(value.ShortTag(), "!!"):
		return "", errorAt(node, `%s starts with !, which YAML reads as a tag; to exclude requests, use "unless"`, what)
	case isNull(value) || value.Value == "":
		return "", errorAt(node, "%s has no value", what)
	case strings.ContainsRune(value.Value, utf8.RuneError):
		return "", errorAt(node, "%s is not valid text; save the file as UTF-8", what)
	case strings.IndexAny(value.Value, "“”‘’") == 0:
		return "", errorAt(node, "%s starts with a typographic quote; use a straight one", what)
	}
	return value.Value, nil
}

// eachValue visits a single value, or each in a list, and gives visit's error its line.
func (r *reader) eachValue(what string, node *yaml.Node, visit func(string) error) error {
	items := []*yaml.Node{node}
	if list := resolve(node); list.Kind == yaml.SequenceNode {
		items = list.Content
	}
	for _, item := range items {
		value, err := r.scalar(what, item)
		if err != nil {
			return err
		}
		if err := visit(value); err != nil {
			return errorAt(item, "%s: %v", what, err)
		}
	}
	return nil
}

// eachField visits the fields of a mapping, and rejects one that comes twice.
func (r *reader) eachField(what string, node *yaml.Node, visit func(name string, at, value *yaml.Node) error) error {
	mapping := resolve(node)
	if mapping.Kind != yaml.MappingNode {
		return errorAt(node, `%s must consist of "name: value" pairs`, what)
	}
	seen := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		at := mapping.Content[i]
		name, err := r.scalar("a field's name", at)
		if err != nil {
			return err
		}
		if line, repeated := seen[name]; repeated {
			return errorAt(at, "%q is already set on line %d", name, line)
		}
		seen[name] = at.Line
		if err := visit(name, at, mapping.Content[i+1]); err != nil {
			return err
		}
	}
	return nil
}
