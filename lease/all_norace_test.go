//go:build !race

package lease_test

const poolsAreLossy = false
