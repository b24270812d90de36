package migrate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"instep/internal/wait"
	"instep/internal/words"
)

// ErrAborted is the cause of a job's end when a user has aborted its run.
var ErrAborted = errors.New("aborted by instep abort")

// ErrBlocked marks an attempt that gave way to the application and is worth repeating.
var ErrBlocked = errors.New("no lock in time")

// ErrUnknownOutcome marks a statement that was cut short and may or may not have taken effect.
// The run stays as it is until a user has looked.
var ErrUnknownOutcome = errors.New("cannot tell whether this statement took effect before the interruption")

var errUnfinished = errors.New("unfinished")

// Unfinished marks an error after which the work so far is kept, for the same command to resume.
func Unfinished(err error) error { return unfinished{err} }

type unfinished struct{ error }

func (u unfinished) Unwrap() []error { return []error{u.error, errUnfinished} }

// Passes reports whether an error leaves a run to be resumed, and not undone.
func Passes(db Database, err error) bool {
	return db.Severity(err) != Fatal || errors.Is(err, ErrBlocked) || errors.Is(err, errUnfinished)
}

const (
	// controlInterval is how soon a cutover, pause or abort is noticed.
	controlInterval = 200 * time.Millisecond
	// reportInterval spaces progress writes, each of which is a commit on the server.
	reportInterval = time.Second
	// maxRetryPause keeps attempts at a lock frequent enough to catch a quiet moment.
	maxRetryPause = 2 * time.Second
)

// Job is a claimed run, as the engine sees it while carrying out a statement.
type Job struct {
	Run     *Run
	Options Options
	// Damage is set by an Undo that could not put everything back, and says how to fix it.
	Damage string
	// flaw is what is wrong with statements that have taken effect. See Flaw.
	flaw error

	journal Journal
	observe func(Event)
	parent  *Job // the job that has delegated this one, if any

	exchange sync.Mutex // orders trips to the journal, so that an old answer never replaces a new one
	saved    Progress

	mu        sync.Mutex
	controls  Controls
	progress  Progress
	phaseFrom time.Time
	rowsFrom  int64
}

// Enter announces a phase. The journal shows it before the user hears of it.
func (j *Job) Enter(ctx context.Context, phase Phase, rows, total int64) error {
	j.mu.Lock()
	p := &j.progress
	p.Phase = phase
	p.Rows = rows
	p.Total = total
	p.Rate = 0
	p.ETA = 0
	j.phaseFrom = time.Now()
	j.rowsFrom = rows
	j.mu.Unlock()
	if err := j.sync(ctx, true); err != nil {
		return err
	}
	j.emit("")
	return nil
}

// WorkOn says which tables the next phases are about, where those are not the statement's own.
func (j *Job) WorkOn(tables string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.progress.Table = tables
}

// Advance reports how many rows the phase has handled, of about total.
func (j *Job) Advance(rows, total int64) {
	j.mu.Lock()
	p := &j.progress
	p.Rows = rows
	p.Total = max(total, rows)
	p.Rate = int64(float64(rows-j.rowsFrom) / time.Since(j.phaseFrom).Seconds())
	if p.Rate > 0 {
		p.ETA = (p.Total - rows) / p.Rate
	}
	j.mu.Unlock()
	j.emit("")
}

// Throttle reports why the work is paused, or with "" that it goes on.
func (j *Job) Throttle(reason string) {
	j.mu.Lock()
	changed := j.progress.Throttled != reason
	j.progress.Throttled = reason
	j.mu.Unlock()
	if changed {
		j.emit("")
	}
}

// Concerns names the table of a statement whose text was not known before its turn.
func (j *Job) Concerns(table string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.progress.Table = table
}

// Tell passes a message to the user.
func (j *Job) Tell(message string) { j.emit(message) }

// TellChanged ends a statement in chunks.
func (j *Job) TellChanged(rows int64, table string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.observe(Event{Time: time.Now(), Progress: j.progress, Message: "changed " + words.Count(rows, "row") + " of " + table, Changed: rows})
}

func (j *Job) emit(message string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.observe(Event{Time: time.Now(), Progress: j.progress, Message: message})
}

// Controls returns what users had asked of the run a moment ago.
func (j *Job) Controls() Controls {
	j.mu.Lock()
	controls := j.controls
	j.mu.Unlock()
	if j.parent != nil {
		controls.Paused = controls.Paused || j.parent.Controls().Paused
	}
	return controls
}

// SaveInFlight stores what is needed to finish or undo the statement in flight.
func (j *Job) SaveInFlight(ctx context.Context, state []byte) error {
	return j.journal.SaveInFlight(ctx, j.Run.ID, state)
}

// AwaitCutover returns once the run is neither held nor paused. Meanwhile it calls idle, which should take a moment.
func (j *Job) AwaitCutover(ctx context.Context, idle func(context.Context, time.Duration) error) error {
	if j.Controls().Hold == Held {
		if err := j.Enter(ctx, Holding, 0, 0); err != nil {
			return err
		}
	}
	for j.Controls().Hold == Held {
		if err := idle(ctx, controlInterval); err != nil {
			return err
		}
	}
	return j.AwaitResume(ctx, idle)
}

// AwaitResume returns once the run is not paused. Meanwhile it calls idle, which should take a moment.
func (j *Job) AwaitResume(ctx context.Context, idle func(context.Context, time.Duration) error) error {
	if !j.Controls().Paused {
		return nil
	}
	defer j.Throttle("")
	for j.Controls().Paused {
		j.Throttle("paused by instep pause")
		if err := idle(ctx, controlInterval); err != nil {
			return err
		}
	}
	return nil
}

// Retry repeats attempt while it fails with ErrBlocked, for as long as the options allow.
// It calls pause between attempts, so that the application catches up.
func (j *Job) Retry(ctx context.Context, attempt func() error, pause func(context.Context, time.Duration) error) error {
	deadline := time.Now().Add(j.Options.RetryFor)
	var told time.Time
	for wait := j.Options.LockTimeout; ; wait = min(2*wait, max(maxRetryPause, j.Options.LockTimeout)) {
		err := attempt()
		if !errors.Is(err, ErrBlocked) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w\n  gave up after %s; end what is in the way, or raise --lock-timeout or --retry-for", err, j.Options.RetryFor)
		}
		if time.Since(told) > 5*time.Second {
			told = time.Now()
			j.Tell(err.Error() + "; trying again")
		}
		// The jitter keeps attempts from falling into step with a periodic transaction.
		if err := pause(ctx, wait/2+rand.N(wait)); err != nil {
			return err
		}
	}
}

// sync reads the controls and, if save is set, writes the progress.
func (j *Job) sync(ctx context.Context, save bool) error {
	j.exchange.Lock()
	defer j.exchange.Unlock()
	j.mu.Lock()
	progress := j.progress
	j.mu.Unlock()
	if save && progress != j.saved {
		if err := j.journal.SaveProgress(ctx, j.Run.ID, progress); err != nil {
			return err
		}
		j.saved = progress
	}
	controls, err := j.journal.Controls(ctx, j.Run.ID)
	if err != nil {
		return err
	}
	j.mu.Lock()
	j.controls = controls
	j.mu.Unlock()
	return nil
}

// watch keeps the job and its journal row in step until the context ends or the run is aborted.
func (j *Job) watch(ctx context.Context) error {
	for tick := time.Duration(0); !j.Controls().Aborted; tick += controlInterval {
		if err := wait.Sleep(ctx, controlInterval); err != nil {
			return err
		}
		if err := j.sync(ctx, tick%reportInterval == 0); err != nil {
			return err
		}
	}
	return ErrAborted
}

// reload reads the run's position, which the engine advances.
func (j *Job) reload(ctx context.Context) error {
	run, err := j.journal.Run(ctx, j.Run.ID)
	if err != nil {
		return err
	}
	if run == nil {
		return errors.New("this run's row has been deleted from the journal")
	}
	j.Run.Position = run.Position
	return nil
}

// Flaw reports a fault in a statement that cannot be taken back. The script goes on, and then fails.
func (j *Job) Flaw(err error) {
	j.Tell(err.Error())
	for j.parent != nil {
		j = j.parent
	}
	j.flaw = errors.Join(j.flaw, err)
}

// withFlaw adds any flaw to the outcome of the job, which may be nil.
func (j *Job) withFlaw(err error) error { return errors.Join(j.flaw, err) }
