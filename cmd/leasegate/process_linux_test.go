package main

import "syscall"

// dieWithParent covers a test binary that panics or times out, and so runs no cleanup.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} }
