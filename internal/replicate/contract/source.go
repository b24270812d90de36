package contract

import (
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// Source is one copy's connection to the database that it follows. It is safe for concurrent use.
type Source interface {
	// Lock makes this the only process that feeds the copy, until Close. It may return a Held.
	Lock(context.Context) error
	// Follow sets up what is missing and starts the stream. It may return a Rewind.
	Follow(context.Context, Resume) (Stream, Start, error)
	// Now returns the order of a position after all that is committed. The stream soon reaches it.
	// It needs the stream, and may wait for it.
	Now(context.Context) (uint64, error)
	// Horizon is Now for a process that has no stream: it returns a test of whether a copy's position
	// is after all that is committed.
	Horizon(context.Context) (passed func(change.Position) bool, err error)
	// AwaitWriters waits for the transactions that are writing to a table, and tells once whom it waits for.
	AwaitWriters(ctx context.Context, table schema.TableID, waiting func(whom string)) error
	// Open takes a snapshot in which the table cannot change shape. It may return ErrBusy, and
	// returns ErrChanged if the table is gone.
	Open(context.Context, *schema.Table) (Snapshot, error)
	// Tables describes the wanted tables as they are now. If only a stream can give them ids, theirs are empty.
	Tables(context.Context) ([]change.Definition, error)
	// Lists reports whether a table of a name would be among those wanted.
	Lists(schema.Name) bool
	// Has reports whether a table has a name now, wanted or not.
	Has(context.Context, schema.Name) (bool, error)
	// Inspect reports on the copy's place in the source's log.
	Inspect(ctx context.Context, at *change.Position) (Inspection, error)
	Close()
}

// Resume is what a copy has stored.
type Resume struct {
	Position *change.Position // nil starts afresh
	// Written, if set, is a later position up to which the copy may have rows. A source whose history
	// does not lead there has been rewound too.
	Written *change.Position
	Tables  []change.Definition
	// Tell takes what the user should know while the stream is being set up.
	Tell func(notice string)
}

// Start is how a stream begins.
type Start struct {
	// Gap, if set, says why the stream cannot begin at the stored position. It begins at the present.
	Gap string
	// Failover says that another server has taken the place of the one that the copy last followed.
	Failover bool
	// Tables are the wanted tables as they are now, which may be ahead of the stream.
	Tables []change.Definition
}

// Stream is a source's log from some position on.
type Stream interface {
	// Next hands over the events that have arrived, or waits until some arrive or wake delivers.
	Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error
	// Position is where the last Commit left the stream.
	Position() change.Position
	// Delivered is Position, but after the open transaction if there is one. No stream can resume there.
	Delivered() change.Position
}

// LogReleaser is a Stream whose source keeps its log for the copy, as a replication slot does.
type LogReleaser interface {
	// Release lets the source forget its log up to a position that the copy has stored.
	Release(change.Position)
}

// Chunk names a part of a table, in the source's own terms. It is stored as a load's cursor.
type Chunk string

// Emit receives a row, which is valid until it returns. The stamp changes whenever the row is
// written, or is always 0.
type Emit func(values []schema.Value, stamp uint64) error

// Snapshot reads one table as of one moment, in the columns and types that it was opened with.
type Snapshot interface {
	// Matches reports whether the table still has those columns and types.
	Matches() bool
	// Sees reports whether the snapshot shows a transaction. It works after Close too.
	Sees(tx uint64) bool
	// Next returns the chunk of about so many rows that follows another, or the first after "".
	// It returns ErrChanged if chunks have been laid out anew.
	Next(ctx context.Context, after Chunk, rows int) (next Chunk, last bool, err error)
	// Estimate is about how many rows the table has.
	Estimate(context.Context) (int64, error)
	// Scan reads a chunk, or the whole table for "". It may return ErrChanged.
	Scan(context.Context, Chunk, Emit) error
	// Lookup reads the rows that have the keys of a batch's rows. If the table no longer matches,
	// a column that is gone reads as NULL, and a row that does not fit is left out. It returns
	// ErrChanged if the key is another by now. A source that reports cascades must take the key of
	// the batch's table, which may be a link's columns.
	Lookup(ctx context.Context, keys *change.Batch, emit Emit) error
	Close()
}

// StampedSnapshot is a Snapshot of a source whose log leaves values out. A change log needs it.
type StampedSnapshot interface {
	Snapshot
	// Wrote reports whether a transaction is sure to have written the row that has a stamp.
	Wrote(tx, stamp uint64) bool
	// Taken is a moment on the source's clock after all the commits that the snapshot sees.
	Taken() time.Time
}

// Inspection is a source's view of a copy.
type Inspection struct {
	// Attached says that the source keeps its log for the copy.
	Attached bool
	// Holder names the process that feeds the copy, if there is one.
	Holder string
	// Retained and Behind are the bytes of log that are kept for the copy, and that it has not stored.
	Retained, Behind int64
	// Now is the end of the log, and the time on the source's clock.
	Now change.Position
}
