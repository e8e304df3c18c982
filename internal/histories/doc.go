// Package histories tests the promises of package lease from outside. Each test
// plays seeded random histories on a fleet of real Limiters, in virtual time, and
// compares what they did with a plain central bucket.
//
// A failure prints the command that repeats it. The seed fixes the calls and the
// faults, but not the order of goroutines that wake at the same instant, so a rare
// failure may need -count. To search further than the default run does:
//
//	go test ./internal/histories -histories 5000
package histories
