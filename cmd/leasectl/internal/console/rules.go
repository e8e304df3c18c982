package console

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

type rulesPage struct {
	// History starts with the version in force.
	History []leaserules.Version `json:"history"`
	// Followers counts the nodes that take their rules from Redis, and UpToDate those that have the version in force.
	Followers int         `json:"followers"`
	UpToDate  int         `json:"upToDate"`
	Files     []rulesFile `json:"files"`
	// Problems are what keeps nodes from reading their rules.
	Problems []string `json:"problems"`
}

// rulesFile is a text that some nodes have from elsewhere than Redis.
type rulesFile struct {
	Digest string `json:"digest"`
	Path   string `json:"path"`
	Nodes  int    `json:"nodes"`
}

func (f *fleet) rulesState(ctx context.Context, _ struct{}) (rulesPage, error) {
	traffic, err := f.traffic.read(ctx)
	if err != nil {
		return rulesPage{}, err
	}
	out := rulesPage{Files: []rulesFile{}, Problems: []string{}}
	if out.History, err = f.Rules.History(ctx); err != nil {
		return rulesPage{}, err
	}
	for _, n := range traffic.live {
		for _, rules := range n.Rules {
			if rules.Problem != "" && !slices.Contains(out.Problems, rules.Problem) {
				out.Problems = append(out.Problems, rules.Problem)
			}
			if rules.Digest != "" {
				out.countFile(rules.Digest, rules.Path)
			} else if out.Followers++; len(out.History) > 0 && rules.Version == out.History[0].Number {
				out.UpToDate++
			}
		}
	}
	out.Problems = first(topKeys, out.Problems)
	return out, nil
}

func (p *rulesPage) countFile(digest, path string) {
	if i := slices.IndexFunc(p.Files, func(file rulesFile) bool { return file.Digest == digest }); i >= 0 {
		p.Files[i].Nodes++
	} else {
		p.Files = append(p.Files, rulesFile{digest, path, 1})
	}
}

// textName names a version in Redis, or else a node's file.
type textName struct {
	Version int
	Digest  string
}

func (f *fleet) rulesText(ctx context.Context, in textName) (string, error) {
	if in.Digest == "" {
		version, err := f.Rules.Get(ctx, in.Version)
		return version.Text, err
	}
	traffic, err := f.traffic.read(ctx)
	if err != nil {
		return "", err
	}
	for _, n := range traffic.live {
		for _, rules := range n.Rules {
			if rules.Digest != in.Digest {
				continue
			}
			if text, err := f.traffic.store.File(ctx, n.id, in.Digest); err != nil || text != "" {
				return text, err
			}
		}
	}
	return "", badInputf("no node has sent that file")
}

// A draft is the editor's text, and a request to try on it, as lines of "name: value".
type draft struct{ Text, Sample string }

type checked struct {
	// Fault is nil if the text is good.
	Fault       *fault        `json:"fault"`
	Rules       int           `json:"rules"`
	SampleFault string        `json:"sampleFault"`
	Matches     []matchedRule `json:"matches"`
}

type fault struct {
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

type matchedRule struct {
	keyName
	Line       int    `json:"line"`
	Limit      string `json:"limit"`
	Cost       int    `json:"cost"`
	Incomplete bool   `json:"incomplete"`
}

// checkRules needs no Redis, and takes no token.
func checkRules(_ context.Context, in draft) (checked, error) {
	rules, err := leaserules.Parse([]byte(in.Text))
	if bad, ok := errors.AsType[*leaserules.Error](err); ok {
		return checked{Fault: &fault{bad.Line, bad.Cause}}, nil
	} else if err != nil {
		return checked{}, badInput(err)
	}
	out := checked{Rules: len(rules.List()), Matches: []matchedRule{}}
	request, err := parseSample(in.Sample)
	if err != nil {
		out.SampleFault = err.Error()
		return out, nil
	}
	for _, m := range first(maxRows, rules.Match(&request)) {
		name := nameOf(admin.ID{Limiter: m.Rule.Name, Key: m.Key})
		out.Matches = append(out.Matches, matchedRule{name, m.Rule.Line, m.Rule.Limit.String(), m.Cost, m.Incomplete})
	}
	return out, nil
}

func parseSample(sample string) (request leaserules.Request, err error) {
	for i, line := range strings.Split(sample, "\n") {
		name, value, ok := strings.Cut(line, ":")
		if !ok && strings.TrimSpace(line) != "" {
			return request, badInputf("line %d: write an attribute as name: value", i+1)
		} else if !ok {
			continue
		}
		if err := request.Set(strings.TrimSpace(name), strings.TrimSpace(value)); err != nil {
			return request, badInputf("line %d: %w", i+1, err)
		}
	}
	return request, nil
}

func (f *fleet) diffRules(ctx context.Context, in draft) (admin.RulesChange, error) {
	rules, err := leaserules.Parse([]byte(in.Text))
	if err != nil {
		return admin.RulesChange{}, badInput(err)
	}
	return f.DiffRules(ctx, rules)
}

type rulesEdit struct {
	Text, Note string
	Replaces   int
}

// applyRules does rollbacks too: the page sends the earlier text whose difference it has shown.
func (f *fleet) applyRules(ctx context.Context, in rulesEdit) (admin.RulesChange, error) {
	rules, err := leaserules.Parse([]byte(in.Text))
	if err != nil {
		return admin.RulesChange{}, badInput(err)
	}
	return f.PutRules(ctx, rules, leaserules.Edit{Replaces: in.Replaces, Note: in.Note}, false)
}
