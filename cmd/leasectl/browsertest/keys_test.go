package browsertest

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

const apiRules = "rules:\n  - name: api\n    key: [header.x-api-key]\n    limit: 5/h\n"

func TestThePersonOnCallUnblocksACustomerFromTheKeyboard(t *testing.T) {
	s := redistest.Real(t)
	leasectl(t, s, "rules", "apply", writeRules(t, apiRules))
	node := follower(t, s)
	customerIsAdmitted := func() bool { return admits(t.Context(), node, "header.x-api-key", "s3cret") }
	keepCalling(t, func() { customerIsAdmitted() })
	follower(t, s)
	_, _ = limiter(t, s, "plain", lease.PerHour(5)).AllowN(t.Context(), "k", 5)

	p := open(t, startConsole(t, on(s)))
	assert.NotContains(t, evaluate[string](p, "location.href"), "token")
	p.shows(".stats", `Refused a second\s+[1-9].*Nodes\s+2`)
	p.shows("main", `api\s+5/h.*plain\s*not reporting.*lease.WithReports`)
	p.fitsANarrowWindow()

	p.press("/")
	p.shows("main", `Most refused.*cred:.*api.*Busiest.*not reporting.*plain`)
	p.fitsANarrowWindow()
	assert.Equal(t, "lookup", evaluate[string](p, "document.activeElement.id"))
	p.paste("#lookup", "s3cret")
	p.press(kb.Enter)
	p.shows("#verdict", "Refused: over its limit")
	p.shows("h1", lease.HashCredential("s3cret"))
	p.fitsANarrowWindow()

	p.choose("#override")
	p.press("lots" + kb.Enter)
	p.shows("dialog .notice", "lots")
	p.press(kb.Escape)
	p.lacks("dialog")
	assert.False(t, customerIsAdmitted())

	p.choose("#override")
	p.press("1000/s" + kb.Tab + kb.Tab + "ticket 7" + kb.Enter)
	p.shows("#verdict", "^Admitted")
	p.await("the customer is admitted", customerIsAdmitted)
	p.shows("main", `in place of 5/h.*Leases\s+Holder.*Changes to this key.*ticket 7`)

	leasectl(t, s, "pause", "plain", "k", "1h")
	p.choose(`nav a[href="#keys"]`)
	p.shows("main", `in force.*1000/s\s+overridden for.*plain.*paused for`)
	p.choose(`nav a[href="#changes"]`)
	p.shows("table", `by command\s+pause\s*for 1h.*by console\s+override\s*1000/s for 1h.*ticket 7.*rules\s*version 1`)
	p.fitsANarrowWindow()
}

func TestKeysNamesAndNotesStayText(t *testing.T) {
	const markup = `<img/src=x/onerror=alert(1)>&amp;#?`
	s, key := redistest.Real(t), markup+strings.Repeat("x", 500)
	leasectl(t, s, "rules", "apply", writeRules(t, "# "+markup+"\n"+apiRules), "--note", markup)
	lim := limiter(t, s, markup, lease.PerHour(1), lease.WithReports())
	keepCalling(t, func() { _, _ = lim.Allow(t.Context(), key) })

	p := open(t, startConsole(t, on(s)))
	showsAsText := func(selector string) {
		t.Helper()
		p.shows(selector, regexp.QuoteMeta(markup))
		p.lacks("img")
		p.fitsANarrowWindow()
	}
	showsAsText("main")
	p.goTo("#keys")
	p.choose(`.pair a[href^="#key?"]`)
	p.shows("h1", "^"+regexp.QuoteMeta(key)+"$")
	p.choose("#reset")
	showsAsText("dialog")
	p.press(kb.Enter)
	p.shows("#toast", "done")
	p.goTo("#changes")
	showsAsText("tbody tr")
	p.goTo("#rules")
	showsAsText("#text")
	p.choose(`[aria-label="View version 1"]`)
	showsAsText("dialog")
}

func TestAKeyUnderAStandingLeaseShowsItsSharesAndItsRecall(t *testing.T) {
	s := redistest.Real(t)
	lim := limiter(t, s, "api", lease.PerMinute(60), lease.WithStandingLease(), lease.WithReports())
	user := 0
	keepCalling(t, func() {
		_, _ = lim.Allow(t.Context(), "heavy")
		for range 5 {
			user++
			_, _ = lim.Allow(t.Context(), strconv.Itoa(user))
		}
	})
	p := open(t, startConsole(t, on(s))+"#key?limiter=api&key=heavy")
	p.shows("main", `Refused.*Recalled.*Standing lease\s+Holder.*live`)
}
