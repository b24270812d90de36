package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/wait"
	"instep/internal/words"
)

// Runs returns the unfinished runs that concern the target's database, or all if it names none.
func Runs(ctx context.Context, db Database) ([]*Run, error) {
	runs, err := db.Journal().Unfinished(ctx)
	schema := db.Schema()
	return slices.DeleteFunc(runs, func(run *Run) bool {
		return schema != "" && run.Schema != schema &&
			!slices.ContainsFunc(run.Tables, func(t string) bool { return strings.HasPrefix(t, schema+".") })
	}), err
}

// pick finds the one run that a user means. One with work under way is preferred.
func pick(ctx context.Context, db Database, table string) (*Run, error) {
	runs, err := Runs(ctx, db)
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(run *Run) bool {
		return table != "" && !slices.ContainsFunc(run.Tables, func(t string) bool { return t == table || strings.HasSuffix(t, "."+table) })
	})
	running := slices.DeleteFunc(slices.Clone(runs), func(run *Run) bool { return !run.Alive && !run.Working() })
	switch {
	case len(runs) == 0 && table != "":
		return nil, fmt.Errorf("no apply of %s is in progress", table)
	case len(runs) == 0:
		return nil, errors.New("no apply is in progress")
	case len(running) == 0:
		return runs[0], nil
	case len(running) == 1:
		return running[0], nil
	}
	names := make([]string, len(running))
	for i, run := range running {
		names[i] = run.Subject()
	}
	return nil, fmt.Errorf("%d applies are in progress (%s)\n  name the table after the target", len(running), strings.Join(names, "; "))
}

// Subject names the run for people.
func (r *Run) Subject() string {
	if len(r.Tables) == 0 {
		return "a script of " + words.Count(r.Statements, "statement")
	}
	return strings.Join(r.Tables, ", ")
}

func steer(ctx context.Context, db Database, table string, command Command) (*Run, error) {
	run, err := pick(ctx, db, table)
	if err != nil {
		return nil, err
	}
	if run.Status == Stopped && command != CommandAbort {
		return nil, fmt.Errorf("the apply of %s has stopped: %s", run.Subject(), run.Failure)
	}
	return run, db.Journal().Steer(ctx, run.ID, command)
}

// await follows a run while a live process works on it and more holds. It returns the run as it
// then is, or nil if it has left the journal.
func await(ctx context.Context, db Database, id string, more func(*Run) bool) (*Run, error) {
	for {
		run, err := db.Journal().Run(ctx, id)
		if err != nil || run == nil || run.Status != Running || !run.Alive || !more(run) {
			return run, err
		}
		if err := wait.Sleep(ctx, controlInterval/4); err != nil {
			return nil, err
		}
	}
}

// Pause stops a run's copying and checking until Resume. It returns a sentence for the user.
func Pause(ctx context.Context, db Database, table string) (string, error) {
	run, err := steer(ctx, db, table, CommandPause)
	if err != nil {
		return "", err
	}
	return "paused the apply of " + run.Subject(), nil
}

// Resume ends a Pause.
func Resume(ctx context.Context, db Database, table string) (string, error) {
	run, err := steer(ctx, db, table, CommandResume)
	if err != nil {
		return "", err
	}
	return "the apply of " + run.Subject() + " is no longer paused", nil
}

// Cutover releases a held run. If the run is ready, Cutover waits for the outcome.
func Cutover(ctx context.Context, db Database, table string) (string, error) {
	run, err := steer(ctx, db, table, CommandCutover)
	switch {
	case err != nil:
		return "", err
	case !run.Alive:
		return "released " + run.Subject() + ", but its apply is not running: run that command again and it will swap", nil
	case run.Controls.Hold == NotHeld:
		return "the apply of " + run.Subject() + " is not held: it swaps as soon as it is ready", nil
	case run.Controls.Paused:
		return "released " + run.Subject() + ": it swaps after instep resume", nil
	case run.Progress.Phase != Holding:
		return fmt.Sprintf("released %s: it is still %s, and swaps as soon as it is ready", run.Subject(), run.Progress.Phase), nil
	}
	after, err := await(ctx, db, run.ID, func(now *Run) bool {
		return now.Position.Done == run.Position.Done || now.Position.Done == now.Statements
	})
	switch {
	case err != nil:
		return "", err
	case after == nil || after.Position.Done <= run.Position.Done:
		return "", fmt.Errorf("the apply of %s ended before it had finished the swap\n  its own output gives the cause", run.Progress.Table)
	}
	return run.Progress.Table + " now has its new definition", nil
}

// Abort ends a run and removes its work, whether or not a process still holds it.
func Abort(ctx context.Context, db Database, table string, opts Options, observe func(Event)) (string, error) {
	run, err := steer(ctx, db, table, CommandAbort)
	if err != nil {
		return "", err
	}
	if run.Status == Stopped {
		message := "forgot the stopped apply of " + run.Subject() + ": running it again starts from its first statement"
		if run.Partial != nil {
			message += ", and from the first row\n  " + run.Partial.Left
		}
		return message, db.Journal().Forget(ctx, run.ID)
	}
	if run.Alive {
		observe(Event{Message: "waiting for " + run.Holder + " to clean up"})
	}
	after, err := await(ctx, db, run.ID, func(*Run) bool { return true })
	if err == nil && after != nil && after.Status == Running {
		after, err = abortOrphan(ctx, db, &Job{Run: after, Options: opts, journal: db.Journal(), observe: observe})
	}
	switch {
	case err != nil:
		return "", err
	case after != nil && after.Partial != nil:
		return fmt.Sprintf("aborted the apply of %s within statement %d%s", run.Subject(), after.Position.Done+1, after.Partial.advice()), nil
	case after == nil || !after.Position.Changed:
		return "aborted the apply of " + run.Subject() + ": nothing was changed", nil
	case after.Position.Done == after.Statements:
		return "", fmt.Errorf("too late to abort: the apply of %s had already taken effect, and has been tidied up", run.Subject())
	case after.Position.Done == 1:
		return "aborted the apply of " + run.Subject() + ": its first statement stays applied", nil
	}
	return fmt.Sprintf("aborted the apply of %s: its first %d statements stay applied", run.Subject(), after.Position.Done), nil
}

func abortOrphan(ctx context.Context, db Database, job *Job) (*Run, error) {
	ctx, err := db.Claim(ctx, job.Run.ID, job.Run.Tables)
	if err != nil {
		return nil, err
	}
	if err := undo(ctx, db, job); err != nil {
		return nil, causeOf(ctx, err)
	}
	switch err := stop(ctx, db.Journal(), job.Run, ErrAborted, nil); {
	case err != nil:
		return nil, err
	case job.Damage != "":
		return nil, errors.New("aborted, but " + job.Damage)
	case job.flaw != nil:
		return nil, fmt.Errorf("aborted, but %w", job.flaw)
	}
	return job.Run, nil
}
