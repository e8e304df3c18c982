package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patience bounds each wait. Nothing is asserted about how long a step takes.
const patience = 30 * time.Second

// A page is a browser's tab. The test fails if a script throws, or breaks the content policy.
type page struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, address string) *page {
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("TOKENLEASE_REQUIRE_SERVERS") != "1" {
		t.Skip("chromium is not on the PATH")
	}
	require.NoError(t, err)
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Chromium cannot start its sandbox as root.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	})
	browser, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(browser)
	var watching sync.WaitGroup
	t.Cleanup(func() { closeTab(); closeBrowser(); watching.Wait() })

	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for message, err := range messages {
			refusedCall := strings.HasPrefix(message.Text, "Failed to load resource") && strings.Contains(message.URL, "/api/")
			if err == nil && !refusedCall && (message.Type == chromedp.ConsoleError || message.Type == chromedp.ConsoleException) {
				t.Errorf("the browser reports: %s (%s)", message.Text, message.URL)
			}
		}
	})
	p := &page{t, ctx}
	p.do(chromedp.Navigate(address))
	p.shows("main .screen", "")
	return p
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](p *page, format string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	require.NoError(p.t, err)
	return value
}

const missing = "(no such element)"

// text is what the user sees in an element, or a field's value.
func (p *page) text(selector string) string {
	return evaluate[string](p, `(e => !e ? %q : e.matches("input, textarea") ? e.value : e.innerText)(document.querySelector(%q))`, missing, selector)
}

// shows waits until an element's text matches a regular expression.
func (p *page) shows(selector, pattern string) {
	p.t.Helper()
	p.await(selector+" shows "+pattern, func() bool {
		text := p.text(selector)
		return text != missing && regexp.MustCompile("(?s)"+pattern).MatchString(text)
	})
}

func (p *page) lacks(selector string) {
	p.t.Helper()
	p.await("there is no "+selector, func() bool { return p.text(selector) == missing })
}

func (p *page) await(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("waited in vain until %s. The page:\n%s", what, p.text("body"))
		}
	}
}

func (p *page) goTo(hash string) { evaluate[string](p, `location.hash = %q`, hash) }

// press sends keys to whatever has the focus.
func (p *page) press(keys string) { p.t.Helper(); p.do(chromedp.KeyEvent(keys)) }

// choose tabs to a link or a button and presses Enter, so it fails on one that the keyboard cannot reach.
func (p *page) choose(selector string) {
	p.t.Helper()
	p.shows(selector, "")
	p.await("Tab reaches "+selector, func() bool {
		if evaluate[bool](p, `document.activeElement.matches(%q)`, selector) {
			return true
		}
		p.press(kb.Tab)
		return false
	})
	p.press(kb.Enter)
}

// paste replaces a field's text.
func (p *page) paste(selector, text string) {
	p.t.Helper()
	require.True(p.t, evaluate[bool](p, `(e => (e.focus(), e.select(), document.execCommand("insertText", false, %q)))(document.querySelector(%q))`, text, selector))
}

// fitsANarrowWindow checks that nothing on the screen needs scrolling sideways.
func (p *page) fitsANarrowWindow() {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(360, 700))
	defer p.do(chromedp.EmulateViewport(1280, 900))
	assert.Zero(p.t, evaluate[int](p, `[document.documentElement, ...document.querySelectorAll(".scrolls")].filter(e => e.scrollWidth > e.clientWidth).length`),
		p.text("title"))
}
