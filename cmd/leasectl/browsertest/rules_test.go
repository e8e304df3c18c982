package browsertest

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

func withLimit(limit string) string { return strings.Replace(apiRules, "5/h", limit, 1) }

func TestANewUserWritesTriesAppliesAndRollsBackRules(t *testing.T) {
	s := redistest.Real(t)
	p := open(t, startConsole(t, on(s)))
	p.shows("main", "Nothing here yet.*WithReports.*--demo")
	p.choose(`main a[href="#rules"]`)
	p.shows("#check", "1 rule, and no faults")

	p.paste("#text", withLimit("5/fortnight"))
	p.shows("#check", "Line 4: .*fortnight")
	p.paste("#text", apiRules)
	p.paste("#sample", "header.X-API-Key: abc")
	p.shows("#matches", "api.*1 token of 5/h, from key cred:")
	p.fitsANarrowWindow()
	p.choose("#review")
	p.shows("#diff", `added\s*api`)
	assert.NotContains(t, leasectl(t, s, "rules", "history"), "1", "nothing is applied before the answer")
	p.press("first" + kb.Enter)
	node := follower(t, s)
	p.shows("#in-force", `Version 1 is in force\s+on 1 of 1 node`)

	p.paste("#text", withLimit("blocked"))
	p.choose("#review")
	p.shows("#diff", "limit: 5/h → blocked")
	p.press(kb.Enter)
	p.shows("#in-force", `Version 2 is in force\s+on 1 of 1 node`)
	assert.False(t, admits(t.Context(), node, "header.x-api-key", "abc"))

	p.choose(`[aria-label="Roll back… version 1"]`)
	p.shows("#diff", "limit: blocked → 5/h")
	p.press(kb.Enter)
	p.shows("#in-force", `Version 3 is in force\s+on 1 of 1 node`)
	p.shows("#text", "5/h")
	p.shows("table", "rollback to version 1.*first")
	p.lacks("#stale")
}

func TestAStaleEditorIsToldSoAndKeepsItsText(t *testing.T) {
	s := redistest.Real(t)
	applyElsewhere := func(limit string) { leasectl(t, s, "rules", "apply", "--force", writeRules(t, withLimit(limit))) }
	applyElsewhere("1/s")
	p := open(t, startConsole(t, on(s))+"#rules")
	p.shows("#text", "1/s")
	p.paste("#text", withLimit("9/s"))
	applyElsewhere("2/s")
	p.shows("#stale", "has applied version 2 since you began from version 1")
	p.do(chromedp.Reload())
	p.shows("#stale", "version 2")
	assert.Equal(t, withLimit("9/s"), p.text("#text"))

	p.choose("#review")
	p.shows("dialog", "2/s → 9/s.*Replace version 2")
	applyElsewhere("3/s")
	p.press(kb.Enter)
	p.shows("dialog", "nothing was applied")
	assert.Contains(t, leasectl(t, s, "rules", "show"), "3/s")
	p.press(kb.Escape)
	p.lacks("dialog")

	p.choose("#review")
	p.shows("dialog", "3/s → 9/s.*Replace version 3")
	p.press(kb.Enter)
	p.shows("#in-force", "Version 4")
	p.lacks("#stale")
	assert.Contains(t, leasectl(t, s, "rules", "show"), "9/s")
}

func TestRulesFromAFileAreShownAndNotEditable(t *testing.T) {
	s := redistest.Real(t)
	node, err := leaserules.FromFile(redisstore.New(s.Client(t)), writeRules(t, apiRules))
	require.NoError(t, err)
	defer node.Close()
	p := open(t, startConsole(t, on(s)))
	p.shows("main", `api\s*idle\s+5/h.*rules.yaml`)
	p.goTo("#rules")
	p.shows("main", "Not editable here.*rules.yaml")
	assert.Equal(t, apiRules, p.text("#text"))
	assert.True(t, evaluate[bool](p, `document.getElementById("text").readOnly`))
	p.lacks("#review")
	p.fitsANarrowWindow()

	// The node sends its file again to a Redis that has lost it.
	require.NoError(t, s.Client(t).FlushAll(t.Context()).Err())
	p.do(chromedp.Reload())
	p.shows("#text", "name: api")
}
