package state

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// WriteAhead is how far the rows of a sink without transactions may go beyond its checkpoint. It is
// stored before those rows are written. Without it a process could be killed between the rows and the
// checkpoint, and the next one take a server that lacks those transactions for one that has them all.
type WriteAhead struct {
	Era      uint64           `json:"era,omitempty"`
	Position *change.Position `json:"position,omitempty"`
	// Reread are the tables that may have rows which were read from the source, ahead of the stream.
	Reread []schema.TableID `json:"reread,omitempty"`
}

// Beyond returns its position if the checkpoint has not reached it, and otherwise nil.
func (w *WriteAhead) Beyond(c Checkpoint) *change.Position {
	if w.Position == nil || c.Position == nil || w.Era != c.Era || w.Position.Order <= c.Position.Order {
		return nil
	}
	return w.Position
}

// Advance comes before the rows up to a position are written. It never goes back, since a replay is
// behind what the last process wrote.
func (w *WriteAhead) Advance(ctx context.Context, sink contract.Sink, era uint64, to change.Position) error {
	if w.Position != nil && w.Era == era && to.Order <= w.Position.Order {
		return nil
	}
	w.Era = era
	w.Position = &to
	return sink.Commit(ctx, contract.Records{writeAheadKey: Encode(w)})
}

// NoteReread comes before a table gets rows that were read from the source.
func (w *WriteAhead) NoteReread(ctx context.Context, sink contract.Sink, id schema.TableID) error {
	if contract.IsTransactional(sink) || slices.Contains(w.Reread, id) {
		return nil
	}
	w.Reread = append(w.Reread, id)
	return sink.Commit(ctx, contract.Records{writeAheadKey: Encode(w)})
}

// ForgetRereads adds to the records of a commit in which each table's own record says whether it is Ahead.
func (w *WriteAhead) ForgetRereads(records contract.Records) {
	if len(w.Reread) > 0 {
		w.Reread = nil
		records[writeAheadKey] = Encode(w)
	}
}

// MayBeAhead reports whether a table may hold rows of transactions that its copy's position does not cover.
func (w *WriteAhead) MayBeAhead(t *Table) bool {
	return t.Phase == Loading || t.Ahead || slices.Contains(w.Reread, t.ID())
}
