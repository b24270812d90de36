package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/replicate/typing"
	"instep/internal/wait"
	"instep/internal/words"
)

// DefaultRetention is how long a mirror keeps a table that the source has dropped.
const DefaultRetention = 7 * 24 * time.Hour

// Copy is one copy of a pipeline. It takes one Run at a time.
type Copy struct {
	Name   string
	Tables mask.Patterns
	Mask   mask.Mask
	Typing typing.Rules
	// Retention is how long a mirror keeps a table that the source has dropped, if not DefaultRetention.
	Retention time.Duration
	// Source and Sink connect anew each time.
	Source func(context.Context) (contract.Source, error)
	Sink   func(context.Context) (contract.Sink, error)
	Stats  progress.Stats

	resourceErrors running.ResourceErrors
}

func (c *Copy) retention() time.Duration { return cmp.Or(c.Retention, DefaultRetention) }

// Options steer a run.
type Options struct {
	// UntilCaughtUp ends the run once the copy shows all that was committed before it began.
	UntilCaughtUp bool
	// Standby waits while another process feeds the copy.
	Standby bool
	// AllowDrop removes the copied tables that the source still has and the pipeline no longer lists.
	AllowDrop bool
	// Threads is how many chunks are loaded at once, and ChunkRows about how large they are.
	Threads, ChunkRows int
	// LoadRate limits the rows loaded a second, unless it is 0.
	LoadRate int
	// RetryFor is how long a run that should end goes on trying to connect.
	RetryFor time.Duration
	Observe  func(progress.Event)

	only mask.Patterns // the tables whose failure fails the run; by default all
}

func (c *Copy) reporter(o Options) progress.Reporter {
	return progress.Reporter{Copy: c.Name, Observe: o.Observe}
}

// The pause before connecting again doubles between these.
const (
	firstBackOff = 100 * time.Millisecond
	lastBackOff  = 10 * time.Second
)

// Run feeds the copy. It connects again after any error that may pass.
func (c *Copy) Run(ctx context.Context, o Options) error {
	reporter := c.reporter(o)
	backOff := firstBackOff
	lastWorked := time.Now()
	everLocked := false
	for {
		reached, err := c.runOnce(ctx, o)
		c.Stats.Connected.Store(false)
		if reached.committed {
			backOff = firstBackOff
			lastWorked = time.Now()
		}
		// After a lost connection the holder may be our own last session, not yet timed out.
		heldByOther := contract.Is[contract.Held](err) && !everLocked && !o.Standby
		everLocked = everLocked || reached.locked
		timedOut := o.UntilCaughtUp && time.Since(lastWorked) > o.RetryFor
		switch {
		case err == nil:
			reporter.Tell(progress.Event{Phase: state.Done, Message: "caught up"})
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case heldByOther || timedOut || contract.Is[contract.Fatal](err) || contract.Is[contract.Rewind](err):
			return err
		}
		c.Stats.Restarts.Add(1)
		reporter.Tell(progress.Event{Phase: state.Retrying, Message: fmt.Sprintf("%v; trying again in %s", err, backOff)})
		if err := wait.Sleep(ctx, backOff); err != nil {
			return err
		}
		backOff = min(2*backOff, lastBackOff)
	}
}

// milestones say how far one connection got: it locked the source, and it made a routine commit.
type milestones struct{ locked, committed bool }

// shutdownGrace bounds the last checkpoint of a run that is interrupted.
const shutdownGrace = 5 * time.Second

// runOnce feeds the copy for as long as its connections last.
func (c *Copy) runOnce(ctx context.Context, o Options) (reached milestones, err error) {
	if o.Standby {
		if err := c.awaitTurn(ctx, c.reporter(o)); err != nil {
			return reached, err
		}
	}
	err = c.connected(ctx, func(source contract.Source, sink contract.Sink) error {
		if err := contract.CheckSink(sink); err != nil {
			return err
		}
		// An interruption leaves a moment to finish the step in hand and save the progress.
		work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
		tasks := running.NewTasks()
		defer tasks.Wait()
		defer stopWork()
		forgetInterruption := context.AfterFunc(ctx, func() { time.AfterFunc(shutdownGrace, stopWork) })
		defer forgetInterruption()

		if err := source.Lock(ctx); err != nil {
			return err
		}
		reached.locked = true
		s := &starter{copy: c, options: o, source: source, sink: sink, reporter: c.reporter(o), unsaved: running.NewUnsaved()}
		f, err := s.start(ctx, work, tasks)
		if err != nil {
			return err
		}
		c.Stats.Connected.Store(true)
		err = f.follow(ctx)
		reached.committed = f.committedRoutinely
		return err
	})
	return reached, err
}

// connected calls work with both ends of the copy.
func (c *Copy) connected(ctx context.Context, work func(contract.Source, contract.Sink) error) error {
	source, err := c.Source(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	sink, err := c.Sink(ctx)
	if err != nil {
		return err
	}
	defer sink.Close()
	return work(source, sink)
}

// failures describes the tables that have failed, or returns nil.
func failures(tables []*state.Table) error {
	var errs []error
	for _, t := range tables {
		if t.Failure != "" {
			cause := words.It(t.Name().String(), t.Failure)
			errs = append(errs, fmt.Errorf("%s is not up to date: %s", t.Name(), cause))
		}
	}
	if errs == nil {
		return nil
	}
	return contract.Fatal{Err: errors.Join(errs...)}
}

// readState connects to the sink only to read the copy's state.
func (c *Copy) readState(ctx context.Context) (*state.State, error) {
	sink, err := c.Sink(ctx)
	if err != nil {
		return nil, err
	}
	defer sink.Close()
	return state.Read(ctx, sink)
}
