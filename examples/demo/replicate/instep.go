package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

const pipeline = "examples/shop.yaml"

// instep runs the binary on the example pipeline, in full view.
type instep struct {
	path      string
	variables []string // what the pipeline file expands, as NAME=value
}

func (i instep) command(ctx context.Context, verb string, flags ...string) *exec.Cmd {
	shown := []string{verb, pipeline}
	for _, flag := range flags {
		if strings.Contains(flag, " ") {
			flag = `"` + flag + `"`
		}
		shown = append(shown, flag)
	}
	fmt.Printf("\n$ instep %s\n", strings.Join(shown, " "))
	cmd := exec.CommandContext(ctx, i.path, append([]string{verb, pipeline}, flags...)...)
	// Through a pipe instep draws no progress bars, which would overwrite the demo's own lines.
	cmd.Env, cmd.Stdout = append(os.Environ(), i.variables...), struct{ io.Writer }{os.Stdout}
	cmd.Stderr = cmd.Stdout
	return cmd
}

func (i instep) run(ctx context.Context, verb string, flags ...string) error {
	if err := i.command(ctx, verb, flags...).Run(); err != nil {
		return errors.Join(fmt.Errorf("instep %s: %w", verb, err), context.Cause(ctx))
	}
	return nil
}

// background is an instep that runs until it is killed.
type background struct {
	process *os.Process
	ended   chan struct{}
}

// start starts a command, and calls fail if it ends by itself.
func start(cmd *exec.Cmd, fail func(error)) (*background, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	b := &background{process: cmd.Process, ended: make(chan struct{})}
	go func() {
		defer close(b.ended)
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			fail(errors.Join(fmt.Errorf("instep %s ended by itself", cmd.Args[1]), err))
		}
	}()
	return b, nil
}

// kill sends SIGKILL, and returns once the process is gone. It is safe to repeat.
func (b *background) kill() {
	_ = b.process.Kill() // it may have ended already
	<-b.ended
}

// lookout passes output on, and calls seen at the first sight of a word.
type lookout struct {
	word string
	seen func()
}

func watch(cmd *exec.Cmd, word string) <-chan struct{} {
	seen := make(chan struct{})
	cmd.Stdout = &lookout{word, sync.OnceFunc(func() { close(seen) })}
	cmd.Stderr = cmd.Stdout
	return seen
}

func (l *lookout) Write(text []byte) (int, error) {
	if bytes.Contains(text, []byte(l.word)) {
		defer l.seen()
	}
	return os.Stdout.Write(text)
}
