package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// process is a run of instep in the background.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
	seen           int // how much of the output await has passed
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func startProcess(ctx context.Context, dir string, env []string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, instep, args...), exited: make(chan struct{})}
	p.cmd.Dir = dir
	p.cmd.Env = env
	p.cmd.WaitDelay = time.Second // a child of a killed exec's child may keep the output open
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // wait reads the status
		close(p.exited)
	}()
	return p, nil
}

func (w *world) start(dir string, args ...string) (*process, error) {
	p, err := startProcess(w.ctx, dir, nil, w.arguments(args)...)
	if err == nil {
		w.cleanup, w.latest = append(w.cleanup, p.kill), p
	}
	return p, err
}

// run runs instep to its end, and fails unless it exits 0.
func (w *world) run(args ...string) (*process, error) {
	p, err := w.start("", args...)
	if err != nil {
		return nil, err
	}
	return p, p.succeeds()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

func (p *process) signal(name string) error {
	if name == "KILL" {
		p.kill()
		return nil
	}
	return p.cmd.Process.Signal(map[string]os.Signal{"TERM": syscall.SIGTERM, "STOP": syscall.SIGSTOP, "CONT": syscall.SIGCONT}[name])
}

func (p *process) String() string { return p.stdout.String() + p.stderr.String() }

func (p *process) wait() (status int, err error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-time.After(patience):
		return 0, fmt.Errorf("instep is still running:\n%s", p)
	}
}

func (p *process) succeeds() error {
	status, err := p.wait()
	if err == nil && status != 0 {
		return fmt.Errorf("instep exited with %d:\n%s", status, p)
	}
	return err
}

// await waits for standard output to match, after the last match.
func (p *process) await(pattern *regexp.Regexp) error { return p.awaitIn(&p.stdout, pattern) }

// awaitIn is await for either output. A test waits on only one of them.
func (p *process) awaitIn(out *output, pattern *regexp.Regexp) error {
	err := eventually(pattern.String(), func() (bool, error) {
		var ended error
		select {
		case <-p.exited:
			ended = errors.New("instep exited without printing " + pattern.String())
		default:
		}
		match := pattern.FindStringIndex(out.String()[p.seen:])
		if match == nil {
			return false, ended
		}
		p.seen += match[1]
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("%w:\n%s", err, p)
	}
	return nil
}

// killByPIDFile sends SIGKILL to the child of an exec, which has written its process id to a file.
func killByPIDFile(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}
