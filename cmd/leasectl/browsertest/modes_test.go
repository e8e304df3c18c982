package browsertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/redistest"
)

func TestWithRedisAwayTheConsoleSaysSoAndRecovers(t *testing.T) {
	s := redistest.Real(t)
	s.Kill()
	p := open(t, startConsole(t, on(s), "--timeout", "2s"))
	p.shows("#trouble", "Redis is not answering")
	s.Restart(t)
	p.shows("main", "Nothing here yet")
	p.shows("#trouble", "^$")

	leasectl(t, s, "rules", "apply", writeRules(t, apiRules))
	p.goTo("#rules")
	p.shows("#text", "name: api")
	s.Kill()
	p.shows("#trouble", "Redis is not answering.*What you see is from")
	s.Restart(t) // with none of its data
	p.shows("main", "Redis has lost its rules")
	p.choose("#review")
	p.shows("#diff", `added\s*api`)
	p.press(kb.Enter)
	p.shows("#in-force", "Version 1")
}

func TestAReadOnlyConsoleOffersNoChange(t *testing.T) {
	s := redistest.Real(t)
	leasectl(t, s, "rules", "apply", writeRules(t, withLimit("1/s")))
	leasectl(t, s, "rules", "apply", "--force", writeRules(t, apiRules))
	p := open(t, startConsole(t, on(s), "--read-only")+"#key?limiter=api&key=k")
	p.shows("header", "Read-only")
	p.shows("#verdict", "Admitted")
	p.lacks("main button")
	p.goTo("#rules")
	p.shows("table", "View")
	assert.True(t, evaluate[bool](p, `document.getElementById("text").readOnly`))
	assert.NotRegexp(t, "apply…|Roll back", p.text("main"))
}

func TestTheDemoIsLabelledAndHasTraffic(t *testing.T) {
	p := open(t, startConsole(t, "--demo"))
	p.shows("header", "Demo: made-up traffic")
	p.shows(".stats", `Admitted a second\s+[1-9].*Nodes\s+3`)
	p.shows("main", `search\s*shadow`)
	assert.Empty(t, evaluate[[]string](p, `performance.getEntriesByType("resource").map(r => r.name).filter(url => !url.startsWith(location.origin))`))
}

func TestAThousandRulesMakeAShortPageWithAFilter(t *testing.T) {
	s := redistest.Real(t)
	var rules strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&rules, "  - {name: rule-%d, match: {path: /%d}, limit: 1/h}\n", i, i)
	}
	leasectl(t, s, "rules", "apply", writeRules(t, "rules:\n"+rules.String()))
	node := follower(t, s)
	keepCalling(t, func() { admits(t.Context(), node, "path", "/777") })

	p := open(t, startConsole(t, on(s)))
	p.shows(".stacks tbody tr", "rule-777") // which is refusing
	p.shows("main", "the first 100 of 1,000")
	p.paste("input[type=search]", "rule-998")
	p.shows(".stacks tbody tr", "rule-998")
	p.goTo("#rules")
	p.shows("#check", "1,000 rules")
}
