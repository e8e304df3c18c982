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
		if page == recipesPage {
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

func TestEveryLinkLeadsToAFile(t *testing.T) {
	for page, text := range readAll(t, "*.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(text, -1) {
			assert.FileExists(t, filepath.Join(filepath.Dir(page), link[1]), page)
		}
	}
}
