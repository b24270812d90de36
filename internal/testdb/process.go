package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// startTimeout allows for crash recovery on a machine that runs many servers at once.
const startTimeout = 2 * time.Minute

// process is a server's main process. The zero value is a server that is not running.
type process struct {
	running *os.Process
	exited  chan struct{}
}

// start runs cmd and returns once ready succeeds. On Linux the process is sent orphaned if this
// program dies first. After an error it may still be running.
func (p *process) start(ctx context.Context, cmd *exec.Cmd, orphaned os.Signal, ready func(context.Context) error) error {
	if p.running != nil {
		return errors.New("it is already running")
	}
	dieWithParent(cmd, orphaned)
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the parent whose death counts is the thread
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // it ends by a signal
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.running, p.exited = cmd.Process, exited
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			p.running = nil
			return errors.New("it exited")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// end sends a signal and waits for the process to exit. It does nothing if none is running.
func (p *process) end(signal os.Signal) {
	if p.running != nil {
		_ = p.running.Signal(signal) // it may have exited
		<-p.exited
		p.running = nil
	}
}

// kill ends the process and its children with SIGKILL.
func (p *process) kill() {
	if p.running != nil {
		killChildren(p.running)
		p.end(os.Kill)
	}
}

// logPath is where the server whose files are in dir writes its log.
func logPath(dir string) string { return filepath.Join(dir, "log") }

func openLog(dir string) (*os.File, error) {
	return os.OpenFile(logPath(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// startFailure adds the end of a server's log to the reason that it did not start.
func startFailure(server, dir string, cause error) error {
	const shown = 8 << 10
	log, _ := os.ReadFile(logPath(dir)) // it may not have been written yet
	return fmt.Errorf("%s did not start: %w\n%s", server, cause, log[max(0, len(log)-shown):])
}
