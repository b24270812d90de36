package testdb

import (
	"os/exec"
	"syscall"
)

// dieWithParent keeps a test that panics or is killed from leaving its server running.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
