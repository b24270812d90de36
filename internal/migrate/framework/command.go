package framework

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// signalledStatus, plus a signal's number, is how shells report a process that the signal has ended.
const signalledStatus = 128

// Command is the framework's command line.
type Command struct {
	Args           []string
	Stdin          *os.File
	Stdout, Stderr io.Writer
}

// Name is the program's, without the arguments, which may hold a secret.
func (c Command) Name() string { return filepath.Base(c.Args[0]) }

// run starts the child with more variables, passes signals on to it, and returns its exit status.
func (c Command) run(variables []string, guard *guard) (status int, err error) {
	child := exec.Command(c.Args[0], c.Args[1:]...)
	child.Env = withVariables(os.Environ(), variables)
	child.Stdin = c.Stdin
	child.Stdout = c.Stdout
	child.Stderr = c.Stderr

	signals := make(chan os.Signal, len(passedSignals))
	signal.Notify(signals, passedSignals...)
	defer signal.Stop(signals)
	if err := child.Start(); err != nil {
		return 0, fmt.Errorf("cannot start %s: %w", c.Name(), err)
	}
	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()

	var bypass error
	look := time.After(0)
	for {
		select {
		case s := <-signals:
			if !reachesChildToo(s) {
				_ = child.Process.Signal(s) // it may have just exited
			}
		case <-look:
			look, bypass = guard.check(c.Name(), child.Process.Pid)
		case err := <-exited:
			if bypass != nil {
				return 0, bypass
			}
			return exitStatus(err)
		}
	}
}

func exitStatus(waited error) (int, error) {
	exit, hasExited := errors.AsType[*exec.ExitError](waited)
	if !hasExited {
		return 0, waited
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return signalledStatus + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}

// withVariables sets those that are given as NAME=VALUE, and removes those that are given as a NAME alone.
func withVariables(environment, variables []string) []string {
	for _, variable := range variables {
		name, _, hasValue := strings.Cut(variable, "=")
		environment = slices.DeleteFunc(environment, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if hasValue {
			environment = append(environment, variable)
		}
	}
	return environment
}
