// Package doccheck_test checks the manual against the code.
package doccheck_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// root is the top of the repository.
const root = "../.."

var (
	// goSnippet leaves out those marked "go external", which need modules that go.mod does not have.
	goSnippet   = regexp.MustCompile("(?s)```go\n(.*?)```")
	recipesPage = filepath.Join(root, "docs", "recipes.md")
	startPage   = filepath.Join(root, "docs", "start.md")
)

// readAll returns the text of every file whose name matches.
func readAll(t *testing.T, pattern string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if matched, _ := filepath.Match(pattern, filepath.Base(path)); matched && err == nil {
			var text []byte
			text, err = os.ReadFile(path)
			texts[path] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

func TestEverySnippetStandsInAnExampleThatCompiles(t *testing.T) {
	compiled := map[string]bool{}
	for _, text := range readAll(t, "example*_test.go") {
		for line := range strings.Lines(text) {
			compiled[strings.TrimSpace(line)] = true
		}
	}
	snippets := 0
	for page, text := range readAll(t, "*.md") {
		if page == recipesPage || page == startPage {
			continue
		}
		for _, snippet := range goSnippet.FindAllStringSubmatch(text, -1) {
			snippets++
			for line := range strings.Lines(snippet[1]) {
				assert.True(t, compiled[strings.TrimSpace(line)], "%s: %s", page, line)
			}
		}
	}
	assert.Positive(t, snippets)
}

func TestTheRecipesPageShowsEachRecipeWhole(t *testing.T) {
	var shown, written []string
	for _, snippet := range goSnippet.FindAllStringSubmatch(readAll(t, "recipes.md")[recipesPage], -1) {
		shown = append(shown, snippet[1])
	}
	files, err := filepath.Glob(filepath.Join(root, "examples", "recipes", "*.go"))
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		// A recipe is all that follows its file's imports.
		if _, recipe, ok := strings.Cut(string(text), "\n)\n\n"); ok && !strings.HasSuffix(file, "_test.go") {
			written = append(written, recipe)
		}
	}
	require.NotEmpty(t, written)
	assert.ElementsMatch(t, written, shown)
}

func TestTheStartPageShowsItsProgramWhole(t *testing.T) {
	program, err := os.ReadFile(filepath.Join(root, "examples", "start", "main.go"))
	require.NoError(t, err)
	_, withoutComment, _ := strings.Cut(string(program), "\n")
	snippets := goSnippet.FindAllStringSubmatch(readAll(t, "start.md")[startPage], -1)
	require.Len(t, snippets, 1)
	assert.Equal(t, withoutComment, snippets[0][1])
}

var (
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the names that a page's headings get on GitHub.
func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	pages := readAll(t, "*.md")
	for page, text := range pages {
		for _, link := range localLink.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			assert.FileExists(t, target, page)
			if anchor != "" {
				assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", page, target)
			}
		}
	}
}
