package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Usage is what one run of a program cost.
type Usage struct {
	Took   time.Duration
	CPU    time.Duration // user and system
	Memory Bytes         // the peak resident size
}

// Process is a program that is being measured.
type Process struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	ended  chan struct{}
	usage  Usage
	err    error
}

// Run measures a command from start to end.
func Run(cmd *exec.Cmd) (Usage, error) {
	p, err := Start(cmd)
	if err != nil {
		return Usage{}, err
	}
	return p.Wait()
}

// Start starts a command. Its output is shown only if it fails, or if BENCH_OUTPUT is set.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	peak := watchMemory(cmd.Process.Pid)
	go func() {
		defer close(p.ended)
		p.err = cmd.Wait()
		p.usage.Took = time.Since(began)
		p.usage.Memory = peak(cmd.ProcessState)
		if state := cmd.ProcessState; state != nil {
			p.usage.CPU = state.UserTime() + state.SystemTime()
		}
		if os.Getenv("BENCH_OUTPUT") != "" {
			fmt.Fprint(os.Stderr, &p.output)
		}
	}()
	return p, nil
}

// Wait returns once the program has ended.
func (p *Process) Wait() (Usage, error) {
	<-p.ended
	if p.err != nil {
		return p.usage, fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), p.err, &p.output)
	}
	return p.usage, nil
}

// Stop kills a program that was to run until now. It is an error if it has ended by itself.
func (p *Process) Stop() (Usage, error) {
	select {
	case <-p.ended:
		return p.usage, fmt.Errorf("%s ended early: %s\n%s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, &p.output)
	default:
		err := p.cmd.Process.Kill()
		<-p.ended
		return p.usage, err
	}
}
