package running

import (
	"context"
	"errors"
	"iter"
	"maps"
	"time"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// A table that has failed is tried again after a pause that doubles between these.
const (
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute
)

// Tables are a copy's tables. They know which are stale, and what an error does to one.
type Tables struct {
	byID  map[schema.TableID]*Table
	stale map[*Table]bool // those that are not streaming

	config TablesConfig
}

// TablesConfig is what Tables need of the run.
type TablesConfig struct {
	// IsLog says that a stale table goes on writing to its live generation.
	IsLog          bool
	Unsaved        *Unsaved
	Cursor         *Cursor
	Tasks          *Tasks
	ResourceErrors *ResourceErrors
	Reporter       progress.Reporter
	Stats          *progress.Stats
}

// NewTables returns an empty set.
func NewTables(config TablesConfig) *Tables {
	return &Tables{byID: map[schema.TableID]*Table{}, stale: map[*Table]bool{}, config: config}
}

// Get returns the table of an id, or nil.
func (s *Tables) Get(id schema.TableID) *Table { return s.byID[id] }

// All yields every table, in no order. Tables may be added and removed meanwhile.
func (s *Tables) All() iter.Seq[*Table] { return maps.Values(s.byID) }

// Stale yields the tables that are not streaming, as All does.
func (s *Tables) Stale() iter.Seq[*Table] { return maps.Keys(s.stale) }

// Add begins to follow a table.
func (s *Tables) Add(t *Table) {
	s.byID[t.ID()] = t
	if !t.IsStreaming() {
		s.stale[t] = true
	}
}

// Remove ceases to follow a table, and has its record removed.
func (s *Tables) Remove(t *Table) {
	t.Abandon()
	delete(s.byID, t.ID())
	delete(s.stale, t)
	delete(s.config.Unsaved.Tables, t)
	s.config.Unsaved.PutUrgent(state.TableKey(t.ID()), "")
}

// Invalidate sends a table back to wait for a backfill. Readers keep what was last shown.
func (s *Tables) Invalidate(t *Table, why string) {
	t.Abandon()
	if t.IsStreaming() {
		t.State.Since = time.Now()
	}
	if t.State.Phase != state.Waiting {
		t.State.Why = why
		s.config.Stats.Reloads.Add(1)
		s.config.Unsaved.AddUrgent(t)
		if t.State.Failure == "" {
			s.config.Reporter.Say(t.Name(), state.Waiting, "will be loaded again: %s", why)
		}
	}
	t.State.Phase = state.Waiting
	t.State.Backfill = state.Backfill{}
	s.stale[t] = true
	if !s.config.IsLog {
		t.State.Live = nil
	}
}

// MarkStreaming ends a table's backfill. The next commit shows its live generation.
func (s *Tables) MarkStreaming(t *Table) {
	t.Abandon()
	t.State.Phase = state.Streaming
	t.State.Backfill = state.Backfill{}
	t.State.Why = ""
	t.State.Since = time.Time{}
	t.State.Failure = ""
	delete(s.stale, t)
	s.config.Unsaved.AddUrgent(t)
}

// HandleError invalidates or fails a table for an error that concerns only it, and returns any other error.
func (s *Tables) HandleError(t *Table, err error) error {
	switch {
	case errors.Is(err, contract.ErrReload), errors.Is(err, contract.ErrChanged):
		s.Invalidate(t, err.Error())
	case contract.Is[contract.Fault](err):
		s.Fail(t, err)
	case contract.Is[contract.ResourceError](err):
		lasting := s.config.ResourceErrors.note(t.ID())
		if !lasting {
			return err
		}
		s.Fail(t, err)
	default:
		return err
	}
	return nil
}

// Fail stops a table that has missed a change. It is backfilled again after a pause.
func (s *Tables) Fail(t *Table, err error) {
	s.Suspend(t, err)
	s.Invalidate(t, "it had failed")
}

// Suspend records a failure, and sets the time of the next attempt. The table keeps its phase.
func (s *Tables) Suspend(t *Table, err error) {
	if t.State.Failure != err.Error() {
		s.report(t, err.Error())
		s.config.Unsaved.AddUrgent(t)
	}
	t.State.Failure = err.Error()
	if time.Now().After(t.RetryAt) || t.HasAttempt() {
		t.BackOff = min(max(2*t.BackOff, firstRetry), lastRetry)
		t.RetryAt = time.Now().Add(t.BackOff)
	}
}

// report tells of a failure. A new table has until the end of its transaction, which may yet give it a key.
func (s *Tables) report(t *Table, failure string) {
	if !s.config.Cursor.InTx || t.State.Shown != nil {
		s.config.Reporter.Say(t.Name(), state.Failed, "%s", failure)
		return
	}
	s.config.Tasks.Post(context.Background(), func() error {
		if t.State.Failure == failure && s.byID[t.ID()] == t {
			s.config.Reporter.Say(t.Name(), state.Failed, "%s", failure)
		}
		return nil
	})
}

// Count returns how many tables there are, how many of them are stale, and how many of those have failed.
func (s *Tables) Count() (all, stale, failed int) {
	for t := range s.stale {
		if t.State.Failure != "" {
			failed++
		}
	}
	return len(s.byID), len(s.stale), failed
}

// resourceTimeout is how long one table's ResourceError may hold up the whole copy.
const resourceTimeout = 2 * time.Minute

// ResourceErrors remembers since when each table has had a contract.ResourceError. Each such error
// restarts the run, so this must outlive it. The zero value is ready.
type ResourceErrors struct{ periods map[schema.TableID]period }

type period struct{ first, last time.Time }

// note takes another error, and reports whether the table's have gone on for too long.
func (r *ResourceErrors) note(id schema.TableID) (lasting bool) {
	now := time.Now()
	p := r.periods[id]
	if now.Sub(p.last) > resourceTimeout {
		p.first = now
	}
	p.last = now
	if r.periods == nil {
		r.periods = map[schema.TableID]period{}
	}
	r.periods[id] = p
	return now.Sub(p.first) > resourceTimeout
}
