package leaserules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const sample = `# Limits for the café
rules:
  - name: login
    match: {method: POST, path: /login}
    key: [ip]
    limit: 5/15m
  - name: api
    match: {host: api.example.com, path: /v1/*}
    unless: {ip: [10.0.0.0/8]}
    key: [header.x-api-key]
    limit: 100/m burst 200
    standing: true
    on_outage: admit
  - name: monthly
    match: {plan: [free, trial]}
    key: [tenant]
    limit: 50000
    reset: monthly
  - name: everything
    limit: 50000/s
    cost: 1
    shadow: true
`

func mustParse(t testing.TB, text string) *Rules {
	t.Helper()
	rules, err := Parse([]byte(text))
	require.NoError(t, err)
	return rules
}

func TestEveryFieldIsRead(t *testing.T) {
	var spelled []string
	for _, rule := range mustParse(t, sample).List() {
		line := fmt.Sprint(rule.Line, " ", rule.Name)
		for _, field := range rule.Fields() {
			if field.Value != "" {
				line += "; " + field.Name + " " + field.Value
			}
		}
		spelled = append(spelled, line)
	}
	assert.Equal(t, []string{
		"3 login; match method: POST, path: /login; key ip; limit 5/15m",
		"7 api; match host: api.example.com, path: /v1/*; unless ip: 10.0.0.0/8; key header.x-api-key; limit 100/m burst 200; standing true; on_outage admit",
		"14 monthly; match plan: [free, trial]; key tenant; limit 50000; reset monthly UTC",
		"19 everything; limit 50000/s; cost 1; shadow true",
	}, spelled)
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	want := mustParse(t, sample)
	for _, saved := range []string{windows, "\uFEFF" + windows, utf16} {
		assert.Equal(t, sample, mustParse(t, saved).Text())
	}
	for name, saved := range map[string]string{
		"Windows-1252 in a comment": strings.Replace(sample, "é", "\xe9", 1),
		"document markers":          "---\n" + sample + "---\n",
		"blank lines and spaces":    strings.ReplaceAll(sample, "\n", "  \n\n"),
		"no last line end":          strings.TrimSpace(sample),
		"other cases and orders": strings.NewReplacer("method: POST", "Method: post", "api.example.com", "API.Example.com.", "x-api-key",
			"X-API-Key", "true", "Yes", "[free, trial]", `["trial", 'free']`, "[ip]", "IP", "/login", "/login/", "admit", "Admit").Replace(sample),
	} {
		assert.Empty(t, Diff(want, mustParse(t, saved)), name)
	}
}

func TestABadFileNamesItsLineAndCause(t *testing.T) {
	const start = "rules:\n  - name: a\n    limit: 1/s\n"
	for _, c := range []struct {
		text  string
		line  int
		cause string
	}{
		{"", 0, "empty"},
		{"# nothing\n", 0, "empty"},
		{"rules:\n", 1, "must be a list"},
		{"{}", 1, `start with "rules:"`},
		{"- name: a\n", 1, `start with "rules:"`},
		{"rule: []\n", 1, `unknown field "rule"`},
		{"rules:\n  - limit: 1/s\n", 2, "no name"},
		{"rules:\n  - name: a\n", 2, "no limit"},
		{"rules:\n  - name: a\n    limit: 5 an hour or so\n", 3, "invalid limit"},
		{"rules:\n  - name: a\n    limit: 9\n    reset: daily Mars/Olympus\n", 4, "not a time zone"},
		{"rules:\n  - name: a\n    limit: 9\n    reset: daily Local\n", 4, "nodes may differ"},
		{start + "---\nrules: []\n", 5, "second YAML document"},
		{start + "  - {name: a, limit: 2/s}\n", 4, `line 2 is also named "a"`},
		{start + "    limit: 2/s\n", 4, "already set on line 3"},
		{start + "    burst: 2\n", 4, `unknown field "burst"`},
		{start + "\tkey: ip\n", 4, "tab"},
		{"rules:\n\t- name: a\n", 2, "not tabs"},
		{"rules:\n  - name:\u00A0a\n    limit: 1/s\n", 3, "non-breaking"},
		{start + "    key: ip, path\n", 4, "write several as"},
		{start + "    key: [headers.x]\n", 4, "write header.NAME"},
		{start + "    key:\n", 4, "has no value"},
		{start + "    cost: 0\n", 4, "whole number"},
		{start + "    cost: 2\n", 4, "more than the limit's burst"},
		{start + "    shadow: maybe\n", 4, "neither true nor false"},
		{start + "    on_outage: local\n", 4, "local 8"},
		{start + "    reset: monthly\n", 4, "bare count"},
		{start + "    match:\n", 4, "pairs"},
		{start + "    match:\n      ip:\n        - 10.0.0.1\n        - 10.0.0.0/33\n", 7, "not an address"},
		{start + "    match: {host: *.example.com}\n", 4, "in quotes"},
		{start + "    match: {host: 'example.com:8443'}\n", 4, "no scheme or port"},
		{start + "    match: {path: login}\n", 4, "must start with /"},
		{start + "    match: {path: '/a?b=1'}\n", 4, "query.NAME"},
		{start + "    match: {path: '/users/{id}'}\n", 4, "write *"},
		{start + "    match: {method: GET, POST}\n", 4, "POST has no value"},
		{start + "    match: {plan: []}\n", 4, "empty list"},
		{start + "    match: {plan: !free x}\n", 4, "unless"},
		{start + "    match: {plan: “free”}\n", 4, "typographic"},
		{start + "    match: {plan: caf\xe9}\n", 4, "UTF-8"},
		{start + "    match: {path: /a, PATH: /b}\n", 4, "twice"},
		{start + "    match: &m {plan: *m}\n", 4, ""},
		{start + "#" + strings.Repeat(" ", MaxSize), 0, "over 1 MiB"},
		{manyRules(MaxRules+1, "path: /%d"), MaxRules + 2, "more than 10000 rules"},
	} {
		_, err := Parse([]byte(c.text))
		var bad *Error
		if about := fmt.Sprintf("%.200q", c.text); assert.ErrorAs(t, err, &bad, about) {
			assert.Equal(t, c.line, bad.Line, "%s: %v", about, err)
			assert.Contains(t, bad.Cause, c.cause, about)
		}
	}
}

// manyRules returns a file of n rules, whose conditions take the rule's number.
func manyRules(n int, conditions string) string {
	var b strings.Builder
	b.WriteString("rules:\n")
	for i := range n {
		fmt.Fprintf(&b, "- {name: r%d, limit: 9/s, key: ip, match: {%s}}\n", i, fmt.Sprintf(conditions, i))
	}
	return b.String()
}

func TestAliasesWorkButCannotMultiplyAFile(t *testing.T) {
	file := func(values, rules int) string {
		text := "rules:\n- {name: first, limit: 1/s, match: {plan: &plans [" + strings.Repeat(strings.Repeat("x", 100)+", ", values) + "y]}}\n"
		for i := range rules {
			text += fmt.Sprintf("- {name: r%d, limit: 1/s, match: {plan: *plans}}\n", i)
		}
		return text
	}
	assert.Len(t, mustParse(t, file(3, 3)).Match(request(t, "plan=y")), 4)
	_, err := Parse([]byte(file(1000, 100)))
	assert.ErrorContains(t, err, "aliases")
}

func TestDiff(t *testing.T) {
	before := mustParse(t, "rules: [{name: a, limit: 1/s}, {name: b, limit: 1/s, shadow: true}, {name: c, limit: 1/s}]")
	after := mustParse(t, "rules: [{name: d, limit: 4/s}, {name: b, limit: 2/s}, {name: a, limit: 1/s, shadow: false}]")
	assert.Equal(t, []Change{
		{"d", Added, []FieldChange{{"limit", "", "4/s"}}},
		{"b", Changed, []FieldChange{{"limit", "1/s", "2/s"}, {"shadow", "true", ""}}},
		{"c", Removed, []FieldChange{{"limit", "1/s", ""}}},
	}, Diff(before, after))
	assert.Len(t, Diff(nil, after), 3)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, data []byte) {
		rules, err := Parse(data)
		if err != nil {
			require.ErrorAs(t, err, new(*Error))
			return
		}
		// Nodes read the text that was stored, and must find the same rules in it.
		require.Empty(t, Diff(rules, mustParse(t, rules.Text())))
	})
}
