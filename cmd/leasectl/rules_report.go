package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// A rulesReport has the settings of each rule that are not at their defaults.
type rulesReport []ruleReport

type ruleReport struct {
	Name   string             `json:"name"`
	Fields []leaserules.Field `json:"fields"`
}

func newRulesReport(rules *leaserules.Rules) rulesReport {
	report := rulesReport{}
	for _, rule := range rules.List() {
		r := ruleReport{Name: rule.Name}
		for _, field := range rule.Fields() {
			if field.Value != "" {
				r.Fields = append(r.Fields, field)
			}
		}
		report = append(report, r)
	}
	return report
}

func (r rulesReport) table(w io.Writer) {
	for _, rule := range r {
		row(w, display.Quote(rule.Name))
		for _, field := range rule.Fields {
			row(w, "  "+field.Name, field.Value)
		}
	}
	fmt.Fprintln(w, "The file is good. Rules:", len(r))
}

type rulesChangeReport admin.RulesChange

func (r rulesChangeReport) table(w io.Writer) {
	for _, change := range r.Changes {
		fmt.Fprintln(w, change.Kind, display.Quote(change.Rule))
		for _, field := range change.Fields {
			text := cmp.Or(field.After, field.Before)
			if change.Kind == leaserules.Changed {
				text = cmp.Or(field.Before, "(not set)") + " -> " + cmp.Or(field.After, "(not set)")
				if field.Name == "key" {
					text += " (every client starts a new bucket)"
				}
			}
			row(w, "  "+field.Name, text)
		}
	}
	switch {
	case r.Version > r.Replaces:
		fmt.Fprintf(w, "Version %d is in force.\n", r.Version)
	case r.Version > 0:
		fmt.Fprintf(w, "Nothing has changed. Version %d is in force.\n", r.Version)
	case r.Replaces == 0:
		fmt.Fprintln(w, "Redis has no rules yet.")
	case len(r.Changes) == 0:
		fmt.Fprintf(w, "The rules are those of version %d.\n", r.Replaces)
	default:
		fmt.Fprintf(w, "To make these changes, apply the file with --replaces %d\n", r.Replaces)
	}
}

type rulesHistory []leaserules.Version

func (h rulesHistory) table(w io.Writer) {
	row(w, "VERSION", "TIME", "RULES", "AUTHOR", "NOTE")
	for _, v := range h {
		note := escapeUnprintable(strings.Join(strings.Fields(v.Note), " "))
		row(w, strconv.Itoa(v.Number), v.Time.Format(time.RFC3339), strconv.Itoa(v.Rules), display.Quote(v.Author), note)
	}
}
