package toast

import (
	"context"
	"errors"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/rowio"
)

// Writer writes rows of the stream. It is safe for concurrent use on different Rows.
type Writer struct {
	Source contract.Source
	Sink   contract.Sink
	// InOrder says that the sink must get no change after a later one of the same key.
	InOrder bool
}

// Write completes and writes the rows, and may alter them as it goes. Streaming says that their
// generation has no backfill under way, and so has every earlier row.
func (w Writer) Write(ctx context.Context, r *Rows, streaming bool) error {
	if r.partial == nil {
		return w.writeWhole(ctx, r)
	}
	if reader, ok := w.Sink.(contract.KeyReader); ok && streaming {
		if err := w.fillFromCopy(ctx, reader, r); err != nil {
			return err
		}
	}
	log, ok := w.Sink.(contract.ChangeLog)
	switch {
	case r.partial == nil:
		return w.writeWhole(ctx, r)
	case ok && log.IsLog():
		missed := w.writeToLog(ctx, log, r)
		if err := w.writeWhole(ctx, r); err != nil {
			return err
		}
		return missed
	case w.InOrder:
		return w.writeInOrder(ctx, r)
	}
	if err := w.fillFromSource(ctx, r); err != nil {
		return err
	}
	return w.writeWhole(ctx, r)
}

func (w Writer) writeWhole(ctx context.Context, r *Rows) error {
	if r.Whole.Len() == 0 {
		return nil
	}
	return w.Sink.Write(ctx, r.To, r.Whole)
}

// writeInOrder writes no change after a later one of its key.
func (w Writer) writeInOrder(ctx context.Context, r *Rows) error {
	if slices.Contains(r.partial.Ops, change.Insert) { // a row with a new key may need what the old one held
		snapshot, err := openAfterWriters(ctx, w.Source, r)
		if errors.Is(err, errDropped) {
			if err := w.fillDropped(ctx, r); err != nil {
				return err
			}
			return w.writeWhole(ctx, r)
		}
		if err != nil {
			return err
		}
		snapshot.Close()
	}
	r.dropSuperseded()
	if err := w.writeWhole(ctx, r); err != nil || r.partial == nil {
		return err
	}
	return w.fillFromSource(ctx, r)
}

// unlocked returns a writer for rows that are made while no snapshot is open.
func (w Writer) unlocked(ctx context.Context, to *contract.Generation) *rowio.Writer {
	return rowio.NewWriter(to.Table, func(b *change.Batch) error { return w.Sink.Write(ctx, to, b) })
}
