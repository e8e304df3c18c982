package main

import (
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/report"
)

// The help texts of flags that several commands have.
const (
	jsonHelp  = "print JSON instead of tables"
	redisHelp = "`URL` of a real server, such as redis://localhost:6379"
)

// printResult prints a command's result as text, or as JSON for --json.
func printResult(out io.Writer, asJSON bool, result fmt.Stringer) error {
	if asJSON {
		return report.JSON(out, result)
	}
	_, err := io.WriteString(out, result.String())
	return err
}

// matching returns the items whose names match the pattern of --only.
func matching[T any](items []T, only string, name func(T) string) ([]T, error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("--only: %w", err)
	}
	return slices.DeleteFunc(items, func(item T) bool { return !pattern.MatchString(name(item)) }), nil
}
