//go:build !race

package histories

const defaultHistories = 50
