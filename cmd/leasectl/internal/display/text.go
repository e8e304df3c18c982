package display

import (
	"fmt"
	"strconv"
	"strings"
)

// FromStdin in place of a KEY stands for a credential on standard input, where
// it shows neither in the process list nor in the shell's history.
const FromStdin = "-"

// Clients choose keys, so a key may hold anything, terminal escapes included.

// Quote returns s as it is if it reads as one plain word, else as a Go string literal.
func Quote(s string) string {
	quoted := strconv.Quote(s)
	if s == "" || s == FromStdin || strings.Contains(s, " ") || quoted[1:len(quoted)-1] != s {
		return quoted
	}
	return s
}

// Unquote undoes Quote, so that any key that was printed can be typed.
func Unquote(arg string) (string, error) {
	if !strings.HasPrefix(arg, `"`) {
		return arg, nil
	}
	s, err := strconv.Unquote(arg)
	if err != nil {
		return "", fmt.Errorf("%s starts with a double quote but is not a Go string literal", arg)
	}
	return s, nil
}

// Number keeps at most two decimals, and never uses an exponent.
func Number(x float64) string {
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(x, 'f', 2, 64), "0"), ".")
}
