// Package speed is the table of paths that bench speed measures: the calls
// that most services make, each beside its fastest peer.
package speed

import (
	"context"
	"errors"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
)

// Effort is how long a measurement takes.
type Effort struct {
	Rounds int
	Round  time.Duration
}

// A Path is one thing to measure.
type Path struct {
	Name    string
	measure func(*rig) ([]Line, error)
}

// Paths returns every path, in the order in which they should run.
func Paths() []Path {
	// Memory goes first, before other paths' keys are expiring in Redis.
	paths := memoryPaths()
	for _, r := range slices.Concat(hotRaces(), coldRaces(), standingRaces(), middlewareRaces()) {
		paths = append(paths, Path{r.name, r.run})
	}
	return append(paths, waitingPaths()...)
}

// Measure runs the path on new limiters and keys.
func (p Path) Measure(ctx context.Context, server *testbed.Server, effort Effort) (lines []Line, err error) {
	r := &rig{server: server, effort: effort}
	defer r.close()
	pprof.Do(ctx, pprof.Labels("path", p.Name), func(ctx context.Context) {
		r.ctx = ctx
		lines, err = p.measure(r)
	})
	for _, proof := range r.proofs {
		r.check(proof())
	}
	for i := range lines {
		lines[i].Path = p.Name
	}
	return lines, errors.Join(err, r.err)
}
