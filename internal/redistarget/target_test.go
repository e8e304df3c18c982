package redistarget

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// These are only parsed: go-redis would dial an address that nobody meant.
func TestURLsThatNameNoServer(t *testing.T) {
	for _, raw := range []string{
		"", "redis://", "redis://:secret@", "redis://:6379", "host:6379", "http://host",
		"redis://ops:12#34@host", "redis://ops:12?34@host", "redis://ops:12/34@host",
	} {
		_, err := parseURL(raw)
		assert.Error(t, err, raw)
	}
}
