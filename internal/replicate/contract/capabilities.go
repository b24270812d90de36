package contract

import (
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// Transactional is a sink in which rows, definitions and records reach readers together, at Commit,
// and in which a crash undoes all since the last one. Every Commit follows a Prepare.
//
// So no change is written twice, or after a commit that holds a later one. Between two commits changes
// come in any order. Backfilled rows may still repeat, until their generation is first Current.
type Transactional interface {
	Sink
	// Prepare readies what readers will see after the next Commit, and leaves out the tables that are
	// not listed. It comes between two transactions of the source, after their rows are written. A table
	// that it cannot bring up to date stays as it is, and has its error among the faults.
	Prepare(ctx context.Context, at change.Position, tables []TableAtCommit) (faults map[schema.TableID]error, err error)
}

// ViewSwitcher is a sink without transactions. Readers see a row as soon as it is written to a
// generation that is shown. Commit may come at any time, also in the middle of a source's transaction.
type ViewSwitcher interface {
	Sink
	// Show makes a generation what readers see under its table's name. It follows the Commit that
	// records the generation.
	Show(context.Context, *Generation) error
}

// ChangeLog is a sink that can keep every change. All generations of a name are then one log, which
// is always shown, and in which a Reload, Truncate or Drop row supersedes what precedes it.
type ChangeLog interface {
	// IsLog reports whether this copy is a log. If not, it is a mirror, and Earlier is never called.
	IsLog() bool
	// Earlier reads the last row before a version of each key that a batch's rows have. It leaves out
	// what a Reload, Truncate or Drop has superseded.
	Earlier(ctx context.Context, g *Generation, keys *change.Batch, before change.Version, emit EmitChange) error
}

// EmitChange receives a row of a log, which is valid until it returns.
type EmitChange func(op change.Op, at time.Time, values []schema.Value) error

// Versioned is a sink with time travel. A dropped table whose name another has taken then needs no
// copy of its own under another name.
type Versioned interface {
	// KeepsVersions reports whether a name's earlier states can be read after a reload, for the retention.
	KeepsVersions() bool
}

// KeyReader is a Transactional sink that finds a row by its key cheaply. The unchanged values that a
// source's log leaves out (TOAST) are then read from the copy instead of the source.
type KeyReader interface {
	// ReadByKey is Scan for the keys of a batch's rows.
	ReadByKey(ctx context.Context, g *Generation, keys *change.Batch, emit Emit) error
}

// CommitScheduler is a sink whose commits cost much more, or much less, than usual.
type CommitScheduler interface {
	CommitSchedule() CommitSchedule
}

// CommitSchedule says when routine commits come. The zero value is once a second.
type CommitSchedule struct {
	// Every is the time between them, or 0 for a second.
	Every time.Duration
	// AfterWrites has one follow each routine write as well.
	AfterWrites bool
}

// NullArrayEmptier is a sink that has no NULL array.
type NullArrayEmptier interface {
	// EmptiesNullArrays reports whether one is stored as an empty array, unless its generation refuses that.
	EmptiesNullArrays() bool
}

// IsTransactional reports whether a sink is Transactional.
func IsTransactional(sink Sink) bool {
	_, ok := sink.(Transactional)
	return ok
}

// IsLog reports whether a sink's copy keeps every change.
func IsLog(sink Sink) bool {
	log, ok := sink.(ChangeLog)
	return ok && log.IsLog()
}

// KeepsVersions reports whether a sink has time travel.
func KeepsVersions(sink Sink) bool {
	versioned, ok := sink.(Versioned)
	return ok && versioned.KeepsVersions()
}

// EmptiesNullArrays reports whether a sink stores a NULL array as an empty one.
func EmptiesNullArrays(sink Sink) bool {
	emptier, ok := sink.(NullArrayEmptier)
	return ok && emptier.EmptiesNullArrays()
}

// ScheduleOf returns a sink's schedule of commits.
func ScheduleOf(sink Sink) CommitSchedule {
	if scheduler, ok := sink.(CommitScheduler); ok {
		return scheduler.CommitSchedule()
	}
	return CommitSchedule{}
}

// CheckSink returns a Fatal unless a sink is exactly one of Transactional and ViewSwitcher. With a stray
// Prepare, a sink without transactions would be trusted to undo what a crash cuts short.
func CheckSink(sink Sink) error {
	_, switchesViews := sink.(ViewSwitcher)
	if IsTransactional(sink) == switchesViews {
		return Fatalf("its sink, a %T, must have either Prepare or Show, and not both\n  nothing was changed; this is a bug in instep", sink)
	}
	return nil
}
