package replay

import (
	"fmt"
	"strconv"
	"strings"
)

// A Contender is tokenlease with some options. Each takes a run of the simulator.
type Contender struct {
	LeaseSize int // 0 is adaptive
	Standing  bool
}

// The contenders that a verdict is about.
var (
	Default  = Contender{}
	Standing = Contender{Standing: true}
)

// Name is what reports and flags call the contender.
func (c Contender) Name() string {
	switch {
	case c.Standing:
		return "tokenlease-standing"
	case c.LeaseSize > 0:
		return "tokenlease-" + strconv.Itoa(c.LeaseSize)
	}
	return "tokenlease"
}

// ContenderNamed is the inverse of [Contender.Name].
func ContenderNamed(name string) (Contender, error) {
	size, _ := strconv.Atoi(strings.TrimPrefix(name, "tokenlease-")) // 0 if it is no number
	for _, c := range []Contender{Default, Standing, {LeaseSize: size}} {
		if c.Name() == name {
			return c, nil
		}
	}
	return Contender{}, fmt.Errorf("cannot choose the contender %q: choose from %s, %s and tokenlease-SIZE; pure Redis and prefetching always run",
		name, Default.Name(), Standing.Name())
}
