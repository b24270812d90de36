package keyreplay

import (
	"context"
	"errors"
	"iter"

	"instep/internal/migrate/rebuild"
)

// ErrStale marks a swap attempt after which the shadow may differ in ways that no capture has seen.
var ErrStale = errors.New("the shadow may be stale")

// Shadow is a shadow table whose capture reports the keys of changed rows.
type Shadow interface {
	rebuild.Shadow
	// Session opens a connection for one goroutine.
	Session(ctx context.Context) (Session, error)
	// Swap makes one attempt: it stops the table's writers, calls drain, and if that succeeds
	// puts the shadow in the table's place. If the writers have waited long enough it lets them
	// go, and fails with migrate.ErrBlocked.
	Swap(ctx context.Context, drain func(Session) error) error
	// Describe names a row for people.
	Describe(ctx context.Context, key rebuild.Key) string
}

// Session works on the table and its shadow through one connection.
type Session interface {
	rebuild.Chunker
	// Copy fills a range of the shadow that is empty. It returns the keys to park.
	Copy(ctx context.Context, r rebuild.Range) (rows int64, parked []rebuild.Key, err error)
	// Replay brings the shadow's rows for the keys within r up to date. It returns the keys to park.
	Replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (parked []rebuild.Key, err error)
	// Compare counts the table's rows in r and returns the keys on which the two sides differ.
	Compare(ctx context.Context, r rebuild.Range) (rows int64, differing []rebuild.Key, err error)
	// Recompare returns those of the keys on which the two sides differ.
	Recompare(ctx context.Context, keys []rebuild.Key) ([]rebuild.Key, error)
	// Collect takes the changes committed so far from the capture. Unless thorough is set it may
	// hold back those that are costly to trace.
	Collect(ctx context.Context, thorough bool) (Changes, error)
}

// Changes is what the capture has seen since it was last asked.
type Changes struct {
	// Keys yields the changed keys in batches; it is nil if there are none. It may search the
	// shadow, so it must be read after the chunks in flight have landed, and read to its end.
	Keys iter.Seq2[[]rebuild.Key, error]
	// Doubt describes a change that cannot be traced to keys.
	Doubt string
	// More is set when changes were held back to bound memory.
	More bool
}

// Start is how a rebuild begins.
type Start struct {
	From rebuild.Checkpoint
	// Resumed says that the shadow holds rows from before the capture started.
	Resumed bool
	// Numbered says that rows are numbered as they are copied, so that chunks must go in
	// order and replay must wait for the last.
	Numbered bool
	// Log is nil unless the capture reads the server's log.
	Log Log
}

// Log is a server's log as a capture, from which a session can hide its writes.
type Log interface {
	// Counter returns nil if the server's count of all writes cannot be read.
	Counter() Counter
}

// Counter compares the server's count of a table's writes with the capture's.
type Counter interface {
	// Locked makes one attempt to stop the table's writers as Swap does, and calls work meanwhile.
	Locked(ctx context.Context, work func(Session) error) error
	// Tally takes the session that has stopped the writers, once it has collected all their changes.
	Tally(ctx context.Context, s Session) (Tally, error)
}

// Tally is how the server's count of a table's writes has moved against the capture's.
type Tally int

// The tallies.
const (
	FirstTally Tally = iota // there is no earlier one to compare with
	Balanced                // the capture has seen every write since the last tally
	Unbalanced              // some write was not logged, or it failed or was rolled back
)
