// Package upgrade has only tests. They run the last release's script beside this
// release, on one Redis, as a fleet does while it is upgraded.
package upgrade
