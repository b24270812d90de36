package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"instep/internal/wait"
)

const (
	// ReconnectFor outlasts a quick restart of the server, and the claim of a lost connection.
	ReconnectFor = 40 * time.Second
	// steadyAfter is how long a connection must last for its loss to count as a new outage.
	steadyAfter = time.Minute
	// slowAfter is how long a wait may go unexplained.
	slowAfter = 5 * time.Second
)

// ErrDisconnected marks an error from an Opener that may clear by itself.
var ErrDisconnected = errors.New("cannot reach the server")

var errReclaim = errors.New("cannot take the run up again")

// Apply carries out the sources, or what an earlier run has left of them, and returns the plan
// that it followed. It reconnects and resumes when it loses the server.
func Apply(ctx context.Context, open Opener, sources []Source, opts Options, observer Observer) (*Plan, error) {
	a := &applier{sources: sources, opts: opts, observer: observer}
	var outage time.Time
	for {
		began := time.Now()
		lost, err := a.attempt(ctx, open)
		switch {
		case err == nil:
			return a.plan, nil
		case ctx.Err() != nil:
			return nil, a.resumable(errors.New("interrupted"))
		case !lost || !a.started:
			return nil, err
		case outage.IsZero() || time.Since(began) > steadyAfter:
			outage = time.Now()
			Tell(observer, "reconnecting after: "+err.Error())
		case time.Since(outage) > ReconnectFor:
			return nil, a.resumable(err)
		default:
			// The first retry is immediate, since a swap that was cut short needs tidying now.
			_ = wait.Sleep(ctx, time.Second) // an interrupt ends the next attempt
		}
	}
}

type applier struct {
	sources  []Source
	opts     Options
	observer Observer
	plan     *Plan // as first shown
	started  bool  // the journal may hold the run
	stored   bool  // it has surely held it
}

func (a *applier) resumable(err error) error {
	if !a.started {
		return a.refused(err)
	}
	return fmt.Errorf("%w\n  progress is saved: run the same command again to resume, or instep abort to give up", err)
}

// attempt works through one set of connections, and reports whether it ended by losing them.
func (a *applier) attempt(ctx context.Context, open Opener) (lost bool, err error) {
	db, err := open(ctx)
	if err != nil {
		return errors.Is(err, ErrDisconnected), err
	}
	defer db.Close()
	err = a.apply(ctx, db)
	return errors.Is(err, errReclaim) || err != nil && db.Severity(err) == Disconnected, err
}

func (a *applier) apply(ctx context.Context, db Database) error {
	sources, notes, err := UpParts(ctx, db, a.sources)
	if err != nil {
		return a.refused(err)
	}
	script, err := db.Load(ctx, sources)
	if err != nil {
		return a.refused(err)
	}
	wanted := NewRun(script, db.Schema())
	claimed := a.tellIfSlow("waiting for the server to end the work of an earlier apply")
	ctx, err = db.Claim(ctx, wanted.ID, wanted.Tables)
	claimed()
	if err != nil && a.started {
		// The holder may be this process's own connection, which the server has yet to time out.
		return fmt.Errorf("%w: %w", errReclaim, err)
	} else if err != nil {
		return err
	}
	if a.stored {
		// While this process was away, another may have finished the run or aborted it.
		switch run, err := db.Journal().Run(ctx, wanted.ID); {
		case err != nil:
			return causeOf(ctx, err)
		case run == nil || run.Status == Stopped:
			return errors.New("the apply was aborted, or failed, while this process was disconnected")
		case run.Status == Finished:
			return nil
		}
	}
	planned := a.tellIfSlow("still planning, which waits while another session has one of the tables locked")
	run, plan, err := prepare(ctx, db, script, a.opts)
	planned()
	if err != nil {
		return a.refused(causeOf(ctx, err))
	}
	if a.plan == nil {
		plan.Notes = notes
		a.plan = plan
		if err := Confirm(ctx, a.observer, plan); err != nil {
			return err
		}
	}
	if plan.Applied {
		return nil
	}
	run.Controls = a.controls()
	run.Holder = holder()
	a.started = true
	if err := db.Journal().Store(ctx, run); err != nil {
		return causeOf(ctx, err)
	}
	a.stored = true
	job := &Job{Run: run, Options: a.opts, journal: db.Journal(), observe: a.observer.Observe}
	if err := execute(ctx, script, job); err != nil {
		err = a.failed(ctx, db, script, job, err) // which may find a flaw
		return job.withFlaw(err)
	}
	if a.opts.handover != nil {
		*a.opts.handover, err = db.Journal().Controls(ctx, run.ID)
		if err != nil {
			return job.withFlaw(causeOf(ctx, err))
		}
	}
	err = finish(ctx, db.Journal(), script, job)
	return job.withFlaw(causeOf(ctx, err))
}

// controls are those that this apply asks for. The journal adds them to any that the run has.
func (a *applier) controls() Controls {
	var c Controls
	inherits := a.opts.handover != nil && !a.stored
	if a.opts.Hold || inherits && a.opts.handover.Hold != NotHeld {
		c.Hold = Held
	}
	c.Paused = inherits && a.opts.handover.Paused
	return c
}

// Confirm shows a plan, and has the user agree to it if there is anything to do.
func Confirm(ctx context.Context, observer Observer, plan *Plan) error {
	observer.Observe(Event{Time: time.Now(), Progress: Progress{Phase: Planned}, Plan: plan})
	for _, note := range plan.Notes {
		Tell(observer, note)
	}
	if plan.Applied {
		return nil
	}
	return observer.Confirm(ctx, plan)
}

// Tell passes on a message that belongs to no statement.
func Tell(observer Observer, message string) {
	observer.Observe(Event{Time: time.Now(), Progress: Progress{Phase: Preparing}, Message: message})
}

// tellIfSlow explains a wait, unless done is called soon.
func (a *applier) tellIfSlow(message string) (done func() bool) {
	return time.AfterFunc(slowAfter, func() { Tell(a.observer, message) }).Stop
}

func (a *applier) refused(err error) error {
	if a.started {
		return err
	} else if a.opts.once {
		return fmt.Errorf("%w\n  %s has changed nothing", err, a.sources[0].Name)
	}
	return fmt.Errorf("%w\n  nothing was changed", err)
}

// execute runs the remaining statements while watching for commands from users.
func execute(ctx context.Context, script Script, job *Job) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() { cancel(job.watch(ctx)) })

	opts := job.Options
	for statements := script.Statements(); job.Run.Position.Done < len(statements); {
		st := statements[job.Run.Position.Done]
		job.Options = opts.With(st.Directives)
		job.mu.Lock()
		job.progress = Progress{Phase: Preparing, Statement: job.Run.Position.Done + 1, SQL: Abridge(st.SQL), Table: st.Table}
		job.mu.Unlock()
		err := job.sync(ctx, false)
		if err == nil && job.Controls().Aborted {
			return ErrAborted
		}
		if err == nil {
			err = script.Execute(ctx, job)
		}
		if err == nil {
			err = job.reload(ctx)
		}
		if err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("%s: %w", st.Origin, err)
		}
	}
	return nil
}

// failed undoes the statement in flight, unless the cause may pass.
func (a *applier) failed(ctx context.Context, db Database, script Script, job *Job, cause error) error {
	switch severity := db.Severity(cause); {
	case ctx.Err() != nil || severity == Disconnected:
		return cause
	case errors.Is(cause, ErrUnknownOutcome):
		return fmt.Errorf("%w\n  look at the database and run instep abort; if it did take effect, remove it from the script before applying again", cause)
	case Passes(db, cause):
		return a.resumable(cause)
	}
	if err := undo(ctx, db, job); err != nil {
		return fmt.Errorf("%s\n  cleaning up failed too: %w\n  run instep abort to finish cleaning up", cause.Error(), err)
	}
	run := job.Run
	if run.Position.Done == run.Statements {
		if a.opts.handover != nil {
			*a.opts.handover = job.Controls()
		}
		if err := finish(ctx, db.Journal(), script, job); err != nil || job.Damage == "" {
			return err
		}
		return cause // which explains the flaw
	}
	run.Position = run.Position.beforeGuards(script.Statements())
	marks, err := script.Marks(ctx, run.Position.Done)
	if err == nil {
		err = stop(ctx, db.Journal(), run, cause, marks)
	}
	switch {
	case err != nil:
		return errors.Join(cause, err)
	case job.Damage != "":
		return fmt.Errorf("%w\n  %s", cause, job.Damage)
	case run.Partial != nil:
		return fmt.Errorf("%w%s", cause, run.Partial.advice())
	case run.Position.Changed && run.Position.Done == 1:
		return fmt.Errorf("%w\n  the statement before this one stays applied, and running the script again skips it", cause)
	case run.Position.Changed:
		return fmt.Errorf("%w\n  the %d statements before this one stay applied, and running the script again skips them", cause, run.Position.Done)
	case script.Statements()[run.Position.Done].Table != "":
		return fmt.Errorf("%w\n  instep left the table unchanged and removed its own work", cause)
	}
	return cause
}

func undo(ctx context.Context, db Database, job *Job) error {
	// This fails if the claim is lost, which may be the real cause of whatever went wrong.
	if err := job.sync(ctx, false); err != nil {
		return err
	}
	if err := job.reload(ctx); err != nil {
		return err
	}
	if job.Run.Position.InFlight == nil {
		return nil
	}
	if err := db.Undo(ctx, job); err != nil {
		return err
	}
	return job.reload(ctx)
}

// stop records a failed run, so that its finished statements never run twice.
// A run that changed nothing leaves no trace.
func stop(ctx context.Context, journal Journal, run *Run, cause error, marks Marks) error {
	if !run.Position.Changed && run.Partial == nil {
		return journal.Forget(ctx, run.ID)
	}
	run.Status = Stopped
	run.Failure = cause.Error()
	run.Marks = marks
	if run.Partial == nil {
		run.Position.InFlight = nil
	}
	run.Progress = Progress{Phase: Failed, Statement: run.Position.Done + 1}
	run.Ended = time.Now()
	return journal.Store(ctx, run)
}

func finish(ctx context.Context, journal Journal, script Script, job *Job) error {
	run := job.Run
	marks, err := script.Marks(ctx, run.Statements)
	if err != nil {
		return err
	}
	run.Status = Finished
	run.Marks = marks
	run.Ended = time.Now()
	run.Progress = Progress{Phase: Done}
	if job.flaw != nil {
		run.Failure = job.flaw.Error()
	}
	return journal.Store(ctx, run)
}

// causeOf prefers the reason why the context ended to the error that its end produced.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func holder() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("process %d on %s", os.Getpid(), host)
}

// Abridge shortens SQL for people to read.
func Abridge(sql string) string {
	const limit = 200
	if runes := []rune(sql); len(runes) > limit {
		return string(runes[:limit]) + "..."
	}
	return sql
}
