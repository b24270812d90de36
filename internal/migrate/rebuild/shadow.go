package rebuild

import (
	"context"
	"errors"
	"iter"
)

// Key identifies a row of the table. Only the dialect reads it. Equal rows have equal Keys,
// whether they come from the capture or from a query.
type Key string

// Range is the keys after After, up to and including Through. An empty Key leaves that end open.
type Range struct {
	After, Through Key
}

// Checkpoint is how far the copy has come.
type Checkpoint struct {
	Through Key   `json:"through"` // every key up to here has been copied
	Copied  bool  `json:"copied"`  // every key has
	Rows    int64 `json:"rows"`
}

// Traits are facts about one rebuild that shape how it is driven.
type Traits struct {
	Rows         int64 // an estimate
	MaxChunkRows int   // so many of the table's keys fit in memory
	// Serial is set when rows are numbered as they are copied, so that chunks must go in
	// order and replay must wait for the last.
	Serial bool
	// LateReplay is set when the capture keeps its changes until the copy is complete.
	LateReplay bool
	// Resumed is set when the shadow holds rows from before the capture started.
	Resumed bool
	// MissesUnlogged is set when a session can hide its writes from the capture.
	MissesUnlogged bool
	// Counter is set when, in that case, the server's count of all writes can be read.
	Counter Counter
}

// Counter compares the server's count of a table's writes with the capture's.
type Counter interface {
	// Locked makes one attempt to stop the table's writers as Swap does, and calls work meanwhile.
	Locked(ctx context.Context, work func(Session) error) error
	// Tally takes the session that has stopped the writers, once it has collected all their changes.
	Tally(ctx context.Context, s Session) (Tally, error)
}

// ErrStale marks a swap attempt after which the shadow may differ in ways that no capture has seen.
var ErrStale = errors.New("the shadow may be stale")

// Tally is how the server's count of a table's writes has moved against the capture's.
type Tally int

// The tallies.
const (
	FirstTally Tally = iota // there is no earlier one to compare with
	Balanced                // the capture has seen every write since the last tally
	Unbalanced              // some write was not logged, or it failed or was rolled back
)

// Shadow is a dialect's shadow table, created and with its capture running.
// It holds no rows beyond the checkpoint.
type Shadow interface {
	Traits() Traits
	// Session opens a connection for one goroutine.
	Session(ctx context.Context) (Session, error)
	Save(ctx context.Context, c Checkpoint) error
	// Pressure says why the servers need a pause, or "".
	Pressure(ctx context.Context) string
	// BuildIndexes builds any indexes that were left out of the copy.
	BuildIndexes(ctx context.Context) error
	// Swap makes one attempt: it stops the table's writers, calls drain, and if that succeeds
	// puts the shadow in the table's place. If the writers have waited long enough it lets them
	// go, and fails with migrate.ErrBlocked.
	Swap(ctx context.Context, drain func(Session) error) error
	// Describe names a row for people.
	Describe(ctx context.Context, key Key) string
}

// Session works on the table and its shadow through one connection.
type Session interface {
	// Boundary returns the key that is n rows after the given one, or "" if there are fewer.
	Boundary(ctx context.Context, after Key, n int) (Key, error)
	// Copy fills a range of the shadow that is empty. It returns the keys to park.
	Copy(ctx context.Context, r Range) (rows int64, parked []Key, err error)
	// Replay brings the shadow's rows for the keys within r up to date. It returns the keys to park.
	Replay(ctx context.Context, keys []Key, r Range) (parked []Key, err error)
	// Compare counts the table's rows in r and returns the keys on which the two sides differ.
	Compare(ctx context.Context, r Range) (rows int64, differing []Key, err error)
	// Recompare returns those of the keys on which the two sides differ.
	Recompare(ctx context.Context, keys []Key) ([]Key, error)
	// Collect takes the changes committed so far from the capture. Unless thorough is set it may
	// hold back those that are costly to trace.
	Collect(ctx context.Context, thorough bool) (Changes, error)
	Close()
}

// Changes is what the capture has seen since it was last asked.
type Changes struct {
	// Keys yields the changed keys in batches; it is nil if there are none. It may search the
	// shadow, so it must be read after the chunks in flight have landed, and read to its end.
	Keys iter.Seq2[[]Key, error]
	// Doubt describes a change that cannot be traced to keys.
	Doubt string
	// More is set when changes were held back to bound memory.
	More bool
}
