// Package rowio reads rows from a source's snapshots and writes them to a sink, in bounded batches. It
// serves all that moves rows outside the stream: backfills, TOAST values, cascades and verify.
package rowio

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// OpenNow takes a snapshot of a table. It returns ErrChanged if the table is no longer as the stream has
// described it, and ErrBusy if it is locked.
func OpenNow(ctx context.Context, source contract.Source, table *schema.Table) (contract.Snapshot, error) {
	snapshot, err := source.Open(ctx, table)
	if err != nil {
		return nil, err
	}
	if !snapshot.Matches() {
		snapshot.Close()
		return nil, contract.ErrChanged
	}
	return snapshot, nil
}

// Open is OpenNow, but waits for any lock.
func Open(ctx context.Context, source contract.Source, table *schema.Table) (contract.Snapshot, error) {
	for {
		snapshot, err := OpenNow(ctx, source, table)
		if !errors.Is(err, contract.ErrBusy) {
			return snapshot, err
		}
	}
}

// SeesAll reports whether a snapshot shows all of some transactions.
func SeesAll(s contract.Snapshot, txs []uint64) bool {
	return !slices.ContainsFunc(txs, func(tx uint64) bool { return !s.Sees(tx) })
}

// FillsLookup reports whether a batch has as many keys as are looked up at once.
func FillsLookup(keys *change.Batch) bool {
	return keys.Len() >= LookupRows || keys.Size() >= lookupSize
}

// LookupRows and lookupSize bound the rows that are looked up at once.
const (
	LookupRows = 20_000
	lookupSize = 8 << 20
)

// WriteLocked writes while a snapshot holds its lock on the source's table. An ALTER may be waiting
// for that lock with the application behind it, so a sink that stalls is given up on.
func WriteLocked(ctx context.Context, sink contract.TableStore, g *contract.Generation, b *change.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second+time.Duration(b.Size()>>20)*time.Second)
	defer cancel()
	return sink.Write(ctx, g, b)
}

// BatchSize is the size at which a Writer writes.
const BatchSize = 2 << 20

// Writer gathers rows, and writes them whenever they fill a batch. It keeps those whose write has failed.
type Writer struct {
	batch *change.Batch
	write func(*change.Batch) error
}

// NewWriter returns a Writer of a table's rows. Write may keep nothing of its batch.
func NewWriter(table *schema.Table, write func(*change.Batch) error) *Writer {
	return &Writer{batch: change.NewBatch(table), write: write}
}

// Add copies in a row. Unknown are the places of values that are NULL only because they are not known.
func (w *Writer) Add(op change.Op, version change.Version, at time.Time, values []schema.Value, unknown ...int) error {
	w.batch.Add(op, version, at, values)
	w.batch.MarkUnknown(unknown)
	if w.batch.Size() < BatchSize {
		return nil
	}
	return w.Flush()
}

// Flush writes the rows in hand, if there are any.
func (w *Writer) Flush() error {
	if w.batch.Len() == 0 {
		return nil
	}
	if err := w.write(w.batch); err != nil {
		return err
	}
	w.batch.Reset()
	return nil
}
