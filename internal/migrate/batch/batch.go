// Package batch runs one UPDATE or DELETE as a series of transactions, each on a range of the table's key.
//
//   - The ranges follow each other without a gap, and each commits together with the State that says where it
//     ended. So a row that keeps its key is in exactly one committed chunk, whatever interrupts the run.
//   - The last key is read once, before the first chunk. Rows that are appended later do not prolong the run.
//   - A chunk gives way to the application. One that meets a lock is rolled back, and tried again with fewer rows.
//   - A committed chunk cannot be undone. So a run that fails or is aborted keeps its State: see migrate.Partial.
//
// The engine holds the SQL, and refuses a statement whose chunks would not add up to the whole.
package batch

import (
	"context"
	"errors"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/wait"
)

const (
	// LargeTable is the size in bytes, with indexes, above which a table's DML is batched.
	LargeTable = 4 << 20
	// chunkTime is shorter than a rebuild's, because the application waits for a chunk's rows.
	chunkTime = 100 * time.Millisecond
	// fewRows is the size of a chunk whose time is mostly what any chunk costs. The first has it.
	fewRows = 16
	// mostChunkRows bounds the first chunk in which every row matches, after quick ones in which none did.
	mostChunkRows = 20_000
	// pollInterval is how soon the end of a pause is noticed.
	pollInterval = 50 * time.Millisecond
)

// Statement is an engine's UPDATE or DELETE, with its table. Any method may fail with migrate.ErrBlocked.
type Statement interface {
	// Pressure says why the servers need a pause, or "". It is called beside the other methods.
	Pressure(ctx context.Context) string
	// LastKey returns the table's greatest key, or "" if it has no rows.
	LastKey(ctx context.Context) (rebuild.Key, error)
	// Boundary returns the nth key in a range, or "" if there are fewer.
	Boundary(ctx context.Context, r rebuild.Range, n int) (rebuild.Key, error)
	// Condition gives a range as SQL, for the user.
	Condition(r rebuild.Range) string
	// Commit runs the statement on a chunk, and saves the state that follows in the same transaction.
	Commit(ctx context.Context, c Chunk, next func(changed int64) State) error
	// Save stores a state in the journal. A state that is Finished counts the statement as done instead.
	Save(ctx context.Context, s State) error
}

// Chunk is the rows of one transaction.
type Chunk struct {
	Keys rebuild.Range
	// Single says that it was cut to one row. It can then wait for that row, since it holds no other meanwhile.
	Single bool
}

// Run takes a statement from a state to its end.
func Run(ctx context.Context, job *migrate.Job, statement Statement, state State) error {
	w := &walk{job: job, statement: statement, state: state}
	w.resize(fewRows)
	if state.Last == "" {
		if err := job.Retry(ctx, func() error { return w.begin(ctx) }, wait.Sleep); err != nil {
			return err
		}
	}
	if err := job.Enter(ctx, migrate.Batching, state.Walked, max(state.Rows, state.Walked)); err != nil {
		return err
	}
	w.throttle = rebuild.StartThrottle(ctx, job, statement.Pressure)
	defer w.throttle.Stop()
	for !w.state.Finished() {
		var err error
		if w.mustWait() {
			err = wait.Sleep(ctx, pollInterval)
		} else {
			err = job.Retry(ctx, func() error { return w.attempt(ctx) }, wait.Sleep)
		}
		if err != nil {
			return err
		}
	}
	job.TellChanged(w.state.Changed, state.Table)
	return nil
}

// walk is one process's part in a statement.
type walk struct {
	job       *migrate.Job
	statement Statement
	throttle  *rebuild.Throttle
	state     State // as the journal has it
	size      int   // the rows of the next chunk
	// overhead is what a chunk costs whatever its size: round trips, the commit, and subqueries.
	overhead time.Duration
}

// begin fixes the last key. It is saved ahead of the first chunk, so that a run which is ended during
// that chunk's commit has something in flight, and the engine's Undo finds out what became of it.
func (w *walk) begin(ctx context.Context) (err error) {
	w.state.Last, err = w.statement.LastKey(ctx)
	if err != nil {
		return err
	}
	return w.statement.Save(ctx, w.state)
}

// mustWait reads the pause itself, since the throttle may take seconds over one measurement.
func (w *walk) mustWait() bool { return w.job.Controls().Paused || w.throttle.Active() }

func (w *walk) resize(rows int) {
	if limit := w.job.Options.MaxChunkRows; limit > 0 {
		rows = min(rows, limit)
	}
	w.size = max(1, min(rows, mostChunkRows))
}

// adapt sizes the next chunk by the time of the last. Where the overhead alone is too long, fewer rows would not help.
func (w *walk) adapt(took time.Duration) {
	if w.size <= fewRows || took < w.overhead {
		w.overhead = took
	}
	w.resize(rebuild.ScaleChunk(w.size, took, max(chunkTime, 2*w.overhead)))
}

// attempt commits one chunk, unless it is time to wait. It fails with migrate.ErrBlocked only for a single row.
func (w *walk) attempt(ctx context.Context) error {
	for !w.mustWait() {
		err := w.commitChunk(ctx)
		if !errors.Is(err, migrate.ErrBlocked) || w.size == 1 {
			return err
		}
		w.resize(w.size / 4)
	}
	return nil
}

func (w *walk) commitChunk(ctx context.Context) error {
	keys := rebuild.Range{After: w.state.Through, Through: w.state.Last}
	boundary, err := w.statement.Boundary(ctx, keys, w.size)
	if err != nil {
		return err
	}
	next := w.state
	if boundary != "" {
		keys.Through = boundary
		next.Walked += int64(w.size)
	}
	next.Through = keys.Through
	next.Remaining = w.statement.Condition(rebuild.Range{After: next.Through, Through: next.Last})
	began := time.Now()
	err = w.statement.Commit(ctx, Chunk{Keys: keys, Single: w.size == 1}, func(changed int64) State {
		next.Changed += changed
		return next
	})
	if err != nil {
		return err
	}
	w.state = next
	w.adapt(time.Since(began))
	if next.Finished() {
		next.Walked = max(next.Walked, next.Changed, next.Rows) // the last chunk is not counted
	}
	w.job.Advance(next.Walked, next.Rows)
	return nil
}
