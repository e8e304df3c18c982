package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/internal/redistest"
)

func TestTheConsoleRefusesToStartOnAMistake(t *testing.T) {
	for _, address := range []string{":8000", "0.0.0.0:8000", "[::]:8000", "127.0.0.1"} {
		assert.Contains(t, shell{}.fails(t, "console", "--listen", address), "must be a loopback address")
	}
	assert.Contains(t, shell{}.fails(t, "console"), "--demo")
	s := redistest.Real(t, "--requirepass", "right")
	assert.Contains(t, shell{}.fails(t, "console", "--demo", "--redis", "redis://"+s.Addr()), "leave out --redis")
	assert.Contains(t, shell{}.fails(t, "console", "--redis", "redis://:wrong@"+s.Addr()), "WRONGPASS")
}
