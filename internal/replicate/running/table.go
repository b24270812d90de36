package running

import (
	"context"
	"time"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/state"
	"instep/internal/replicate/toast"
	"instep/internal/schema"
)

// Table is a table that is being followed.
type Table struct {
	// State is what a commit stores. Whoever changes it must tell Unsaved.
	State state.Table
	// Rows are its changes that have not been written.
	Rows    toast.Rows
	Attempt Attempt

	// Problem says why the table cannot be copied as it is defined. Only a new definition ends that.
	Problem string
	// RetryAt is the earliest time for the next step of its backfill, and BackOff the last pause after a failure.
	RetryAt time.Time
	BackOff time.Duration
	// AfterCommit, if set, is called once the table's state is stored and shown.
	AfterCommit func()
}

// Attempt is the progress of a backfill, or of the wait before it. The zero value is none.
type Attempt struct {
	// Context is that of its tasks, and Cancel ends it.
	Context context.Context
	Cancel  context.CancelFunc
	// Until is the order that the stream must reach before the next step, or 0 while a step is under way.
	Until uint64

	// For a keyless table: the transactions that have changed it since the wait began, and then the backfill's snapshot.
	RecentTxs []uint64
	Snapshot  contract.Snapshot
	// Launched takes the closing of the snapshot over from the task that would close it on cancellation.
	Launched chan struct{}
}

// mostRecentTxs bounds the transactions that are remembered for a keyless table's snapshot.
const mostRecentTxs = 1 << 20

// ID is the table's id in the source.
func (t *Table) ID() schema.TableID { return t.State.ID() }

// Name is the table's name in the source.
func (t *Table) Name() schema.Name { return t.State.Name() }

// IsStreaming reports whether the live generation is complete.
func (t *Table) IsStreaming() bool { return t.State.Phase == state.Streaming }

// IsKeyless reports whether its copy has no key.
func (t *Table) IsKeyless() bool { return len(t.State.Copied.Key) == 0 }

// HasAttempt reports whether a backfill, or the wait before it, is under way.
func (t *Table) HasAttempt() bool { return t.Attempt.Cancel != nil }

// Abandon cancels the attempt.
func (t *Table) Abandon() {
	if t.HasAttempt() {
		t.Attempt.Cancel()
	}
	t.Attempt = Attempt{}
	t.AfterCommit = nil
}

// AwaitsSnapshot reports whether it is a keyless table whose backfill is about to take its snapshot.
func (t *Table) AwaitsSnapshot() bool {
	return t.Attempt.Cancel != nil && t.State.Phase == state.Waiting && len(t.State.Copied.Key) == 0
}

// NoteWriter remembers a transaction that the awaited snapshot must see. After too many the attempt starts again.
func (t *Table) NoteWriter(tx uint64) {
	recent := t.Attempt.RecentTxs
	if len(recent) == 0 || recent[len(recent)-1] != tx {
		t.Attempt.RecentTxs = append(t.Attempt.RecentTxs, tx)
	}
	if len(t.Attempt.RecentTxs) > mostRecentTxs {
		t.Abandon()
	}
}

// ClearFailure lets a table that has failed be tried again at once.
func (t *Table) ClearFailure() {
	t.State.Failure = ""
	t.RetryAt = time.Time{}
}
