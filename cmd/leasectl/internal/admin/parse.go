package admin

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads how long a change lasts.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a positive duration such as 30s or 1h", text)
	}
	return d, nil
}

// ParseTokens reads the size of a grant.
func ParseTokens(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a positive whole number of tokens, such as 5000", text)
	}
	return n, nil
}
