//go:build unix

package framework

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var passedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// reachesChildToo reports whether a signal comes from the keyboard. The terminal sends that to the whole
// group of processes in the foreground, and a second one would cut the child's cleaning up short.
func reachesChildToo(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == unix.Getpgrp()
}
