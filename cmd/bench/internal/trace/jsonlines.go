package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An object is a row of JSON. Its names have dots for nesting: request.client_ip.
type object map[string]json.RawMessage

func parseObject(text string) (object, error) {
	if !strings.HasPrefix(text, "{") {
		return nil, errors.New("not a JSON object")
	}
	var o object
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return o, nil
}

// parseJSONLine passes over whatever a collector has put in front of the object.
func parseJSONLine(line string) (object, error) {
	return parseObject(line[max(0, strings.IndexByte(line, '{')):])
}

func openJSON() reader {
	return func(line string) (row, error) { return parseJSONLine(line) }
}

// unwrap returns the line that Docker, journald or another collector has put in an object of its own, or "".
func unwrap(line string) string {
	o, _ := parseJSONLine(line)
	return strings.TrimSpace(cmp.Or(o.get("log"), o.get("message"), o.get("MESSAGE"), o.get("textPayload")))
}

func (o object) names() []string {
	names := map[string]bool{}
	o.collect(names, "", maxDepth)
	return slices.Sorted(maps.Keys(names))
}

// maxDepth bounds the work on a line of nothing but nested objects.
const maxDepth = 8

func (o object) collect(names map[string]bool, prefix string, depth int) {
	for name, value := range o {
		if inner, err := parseObject(string(value)); err != nil {
			names[prefix+name] = true
		} else if depth > 1 {
			inner.collect(names, prefix+name+".", depth-1)
		}
	}
}

// get returns a string or a number. Of a list, as Caddy logs each header, it returns the first.
func (o object) get(name string) string {
	if value, ok := o[name]; ok {
		var list []json.RawMessage
		if value[0] == '[' && json.Unmarshal(value, &list) == nil && len(list) > 0 {
			value = list[0]
		}
		var s string
		if json.Unmarshal(value, &s) == nil {
			return s
		}
		if !strings.ContainsAny(string(value[:1]), "{[") {
			return string(value)
		}
	}
	// A name may hold dots of its own, so try each as the step inward.
	for i := range len(name) {
		if value, ok := o[name[:i]]; ok && name[i] == '.' {
			inner, _ := parseObject(string(value))
			if s := inner.get(name[i+1:]); s != "" {
				return s
			}
		}
	}
	return ""
}
