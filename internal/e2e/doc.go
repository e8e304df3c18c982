// Package e2e has the tests of limiters in a world that fails: real servers,
// failovers, clusters, proxies, faulty networks and starved or killed processes.
// Each file is named for what fails in it. The promises that hold whatever the
// deployment are tested in the root's lease_test.go.
package e2e
