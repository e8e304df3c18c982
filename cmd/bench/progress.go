package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// A bar shows progress. It ignores its own errors, which must not stop the work.
type bar struct{ drawn *progressbar.ProgressBar }

// newBar takes a total of -1 for one that is not known.
func newBar(w io.Writer, task string, total int64) bar {
	redraw := 5 * time.Second // a log file keeps every redraw, so it gets few
	if isTerminal(w) {
		redraw = 100 * time.Millisecond
	}
	return bar{progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(task), progressbar.OptionThrottle(redraw),
		progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())}
}

func (b bar) add(n int) { _ = b.drawn.Add(n) }
func (b bar) close()    { _ = b.drawn.Finish() }

func (b bar) Write(p []byte) (int, error) {
	b.add(len(p))
	return len(p), nil
}
