package backfill

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/rowio"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/words"
)

const (
	// startsPerBoundary keeps a thousand first backfills from holding up the stream.
	startsPerBoundary = 16
	// changedPause is the wait before reading again a table whose definition is ahead of the stream.
	changedPause = 200 * time.Millisecond
	// busyPause is the wait before asking again for the snapshot of a keyless table that is locked.
	busyPause = time.Second
)

// Config is what backfills need of the run.
type Config struct {
	Source      contract.Source
	Stream      contract.Stream
	Sink        contract.TableStore
	Tables      *running.Tables
	Unsaved     *running.Unsaved
	Generations *running.Generations
	Cursor      *running.Cursor
	Tasks       *running.Tasks
	Reporter    progress.Reporter
	Stats       *progress.Stats
	// Threads is how many chunks are read at once, and ChunkRows about how large they are.
	Threads, ChunkRows int
	// Rate limits the rows read a second, unless it is 0.
	Rate int
}

// Scheduler takes the stale tables through the steps. It belongs to the stream's goroutine.
type Scheduler struct {
	config  Config
	limits  *limits
	keyless *semaphore.Weighted // the one keyless table that may hold a snapshot
}

// NewScheduler returns one with no backfill under way.
func NewScheduler(config Config) *Scheduler {
	return &Scheduler{config: config, limits: newLimits(config.Threads, config.ChunkRows, config.Rate), keyless: semaphore.NewWeighted(1)}
}

// Advance takes each stale table to its next step, if that is due. It comes between two transactions.
// The context must last as long as the run.
func (s *Scheduler) Advance(ctx context.Context, now time.Time) error {
	starts := 0
	for t := range s.config.Tables.Stale() {
		switch {
		case t.Problem != "" || t.State.Source.Pending || t.State.IsUnfollowed() || now.Before(t.RetryAt):
			// It cannot be read yet.
		case !t.HasAttempt() && t.State.Phase == state.Waiting:
			t.Attempt.Context, t.Attempt.Cancel = context.WithCancel(ctx)
			s.spawn(t, s.awaitWriters(t))
		case !t.HasAttempt(): // it goes on from its stored cursor
			t.Attempt.Context, t.Attempt.Cancel = context.WithCancel(ctx)
			s.launch(t)
		case t.Attempt.Until == 0 || s.config.Cursor.Order < t.Attempt.Until:
			// A step is under way, or the stream has yet to pass its end.
		case t.State.Phase == state.Loading:
			s.finish(t)
		case starts < startsPerBoundary:
			starts++
			err := s.begin(ctx, t)
			if err := s.config.Tables.HandleError(t, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// spawn runs a step beside the stream. The next step is due once the stream has passed its end.
func (s *Scheduler) spawn(t *running.Table, step func() error) {
	task := t.Attempt.Context
	run := func() (until uint64, err error) {
		if err := step(); err != nil {
			return 0, err
		}
		return s.config.Source.Now(task)
	}
	s.config.Tasks.Go(func() {
		until, err := run()
		s.config.Tasks.Post(task, func() error {
			t.Attempt.Until = until
			return s.handleStepError(t, err)
		})
	})
}

func (s *Scheduler) handleStepError(t *running.Table, err error) error {
	switch {
	case errors.Is(err, contract.ErrChanged):
		t.RetryAt = time.Now().Add(changedPause)
	case contract.Is[contract.Fault](err) && t.State.Phase == state.Loading && !t.IsKeyless():
		// The generation has missed no change, so the backfill can go on from its cursor later.
		s.config.Tables.Suspend(t, err)
		t.Abandon()
		return nil
	}
	return s.config.Tables.HandleError(t, err)
}

// awaitWriters returns steps 1 and 3, for a task to run.
func (s *Scheduler) awaitWriters(t *running.Table) func() error {
	task := t.Attempt.Context
	id := t.State.Copied.ID
	name := t.Name()
	return func() error {
		return s.config.Source.AwaitWriters(task, id, func(whom string) {
			s.config.Reporter.Say(name, state.Waiting, "its load waits for %s", whom)
		})
	}
}

// begin is step 2.
func (s *Scheduler) begin(ctx context.Context, t *running.Table) error {
	if t.IsKeyless() {
		taken, err := s.takeSnapshot(t)
		if !taken {
			return err
		}
	}
	if err := s.config.Generations.Create(ctx, t); err != nil {
		return err
	}
	t.State.Phase = state.Loading
	t.State.Backfill = state.Backfill{Version: s.config.Cursor.BackfillVersion(), Time: s.config.Stream.Position().Time}
	t.Attempt.Until = 0
	// A log must not show the start of a backfill that a crash could forget.
	t.AfterCommit = func() { s.launch(t) }
	return nil
}

// takeSnapshot gives a keyless table a snapshot that sees every change that the stream has
// delivered. If there is none to be had right now, it reports false.
func (s *Scheduler) takeSnapshot(t *running.Table) (taken bool, err error) {
	acquired := s.keyless.TryAcquire(1)
	if !acquired {
		return false, nil
	}
	task := t.Attempt.Context
	snapshot, err := rowio.OpenNow(task, s.config.Source, t.State.Copied)
	if err == nil && !rowio.SeesAll(snapshot, t.Attempt.RecentTxs) {
		snapshot.Close()
		err = contract.ErrBusy
	}
	if err != nil {
		s.keyless.Release(1)
		if errors.Is(err, contract.ErrBusy) {
			t.RetryAt = time.Now().Add(busyPause)
			return false, nil
		}
		t.RetryAt = time.Now().Add(changedPause)
		return false, err
	}
	launched := make(chan struct{})
	t.Attempt.RecentTxs = nil
	t.Attempt.Snapshot = snapshot
	t.Attempt.Launched = launched
	s.config.Tasks.Go(func() {
		select {
		case <-launched: // the reader closes it
		case <-task.Done():
			snapshot.Close()
			s.keyless.Release(1)
		}
	})
	return true, nil
}

// launch starts steps 3 and 4.
func (s *Scheduler) launch(t *running.Table) {
	task := t.Attempt.Context
	r := s.newReader(t)
	why := t.State.Why
	if t.State.Backfill.Cursor != "" {
		why = "resuming after " + words.Count(t.State.Backfill.Rows, "row")
	}
	s.config.Reporter.Say(t.Name(), state.Loading, "loading: %s", why)
	if snapshot := t.Attempt.Snapshot; snapshot != nil {
		select {
		case t.Attempt.Launched <- struct{}{}:
		case <-task.Done():
			return
		}
		s.spawn(t, func() error {
			defer s.keyless.Release(1)
			defer snapshot.Close()
			return r.readWhole(task, snapshot)
		})
		return
	}
	awaitWriters := s.awaitWriters(t)
	s.spawn(t, func() error {
		if err := awaitWriters(); err != nil {
			return err
		}
		return r.readChunks(task)
	})
}

func (s *Scheduler) newReader(t *running.Table) *reader {
	task := t.Attempt.Context
	return &reader{
		source: s.config.Source, sink: s.config.Sink, limits: s.limits, generation: t.State.Live, done: t.State.Backfill,
		meter: meter{reporter: s.config.Reporter, stats: s.config.Stats, began: time.Now(), rowsBefore: t.State.Backfill.Rows},
		save: func(done state.Backfill) {
			s.config.Tasks.Post(task, func() error {
				t.State.Backfill = done
				s.config.Unsaved.Add(t)
				return nil
			})
		},
	}
}

// finish is step 5.
func (s *Scheduler) finish(t *running.Table) {
	rows := t.State.Backfill.Rows
	s.config.Tables.MarkStreaming(t)
	t.AfterCommit = func() {
		t.BackOff = 0 // not before: a sink may yet refuse to show it
		s.config.Reporter.Tell(progress.Event{Phase: state.Streaming, Table: t.Name().String(), Rows: rows, Message: "loaded " + words.Count(rows, "row")})
	}
}
