//go:build race

package histories

// The race detector slows the Lua interpreter about tenfold.
const defaultHistories = 3
