package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	// A step is a command, and perhaps lines that its output must have.
	stepPattern    = regexp.MustCompile("(?s)```sh\n(.*?)\n```(?:\n\n```text\n(.*?)\n```)?")
	addressPattern = regexp.MustCompile(`(\w+)://([^/\s']+)`)
	listenPattern  = regexp.MustCompile(`--listen (\S+)`)
)

// TestREADME runs the README's commands as they stand, except that the programs
// are built once and listen on free ports.
func TestREADME(t *testing.T) {
	for _, tool := range []string{"sh", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("the README's commands need %s", tool)
		}
	}
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	steps := stepPattern.FindAllStringSubmatch(string(readme), -1)
	require.Len(t, steps, strings.Count(string(readme), "```sh"))

	r := reader{t: t, bin: t.TempDir(), addresses: map[string]string{}}
	built, err := exec.Command("go", "build", "-o", r.bin, ".", "../../cmd/leasectl").CombinedOutput()
	require.NoError(t, err, "%s", built)

	began := time.Now()
	for _, step := range steps {
		command, want := r.relocate(step[1]), step[2]
		if args, ok := strings.CutPrefix(command, "go run ./examples/login"); ok {
			r.start(args)
			continue
		}
		got := r.run(command)
		if strings.HasPrefix(want, "~") {
			assertBurstThenRefusals(t, got, time.Since(began))
			continue
		}
		assert.Subset(t, lines(got), lines(want), command)
	}
}

// A reader follows the README.
type reader struct {
	t   *testing.T
	bin string
	// addresses maps those in the README to those of the servers started here.
	addresses map[string]string
}

// relocate points a command at this test's servers, and fails if it names any other.
func (r reader) relocate(command string) string {
	return addressPattern.ReplaceAllStringFunc(command, func(url string) string {
		scheme, address, _ := strings.Cut(url, "://")
		require.Contains(r.t, r.addresses, address, "no earlier step starts this server")
		return scheme + "://" + r.addresses[address]
	})
}

func (r reader) run(command string) string {
	command = strings.Replace(command, "go run ./cmd/leasectl", "./leasectl", 1)
	cmd := exec.Command("sh", "-c", command)
	cmd.Dir = r.bin
	cmd.Env = append(os.Environ(), "no_proxy=*")
	out, err := cmd.CombinedOutput()
	require.NoError(r.t, err, "%s\n%s", command, out)
	return string(out)
}

// start runs a copy of the service. When the test ends, Ctrl-C must stop it cleanly.
func (r reader) start(args string) {
	documented := map[string]string{"http": defaultListen, "redis": defaultEmbedded}
	if match := listenPattern.FindStringSubmatch(args); match != nil {
		documented["http"] = match[1]
	}
	cmd := exec.Command(filepath.Join(r.bin, "login"), strings.Fields(args+" --listen 127.0.0.1:0 --embedded 127.0.0.1:0")...)
	stderr, err := cmd.StderrPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, cmd.Start())
	log := bufio.NewScanner(stderr)
	r.t.Cleanup(func() {
		assert.NoError(r.t, cmd.Process.Signal(os.Interrupt))
		var rest strings.Builder
		for log.Scan() {
			fmt.Fprintln(&rest, log.Text())
		}
		assert.NoError(r.t, cmd.Wait(), rest.String())
		assert.Contains(r.t, rest.String(), "stopped")
	})

	for log.Scan() {
		url := addressPattern.FindStringSubmatch(log.Text())
		require.NotNil(r.t, url, log.Text())
		r.addresses[documented[url[1]]] = url[2]
		if url[1] == "http" {
			return
		}
	}
	r.t.Fatal("the service ended before it served")
}

// assertBurstThenRefusals checks the loop's tally, which depends on how long it ran.
func assertBurstThenRefusals(t *testing.T, tally string, elapsed time.Duration) {
	counts := map[string]int{}
	for _, line := range lines(tally) {
		count, status, _ := strings.Cut(line, " ")
		counts[status], _ = strconv.Atoi(count)
	}
	assert.Equal(t, 300, counts["200"]+counts["429"], tally)
	assert.GreaterOrEqual(t, counts["200"], 99, "the burst, less the first login: %s", tally)
	assert.LessOrEqual(t, float64(counts["200"]), 100+10*elapsed.Seconds(), tally)
}

// lines returns the lines of text that are not blank, with their spacing evened out.
func lines(text string) []string {
	all := strings.Split(text, "\n")
	for i, line := range all {
		all[i] = strings.Join(strings.Fields(line), " ")
	}
	return slices.DeleteFunc(all, func(line string) bool { return line == "" })
}
