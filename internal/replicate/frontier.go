package replicate

import (
	"context"
	"slices"

	"instep/internal/replicate/contract"

	"instep/internal/change"
	"instep/internal/schema"
)

// frontier is how far the rows of a sink without transactions may go beyond its checkpoint. It is
// stored before those rows are written. Without it a process could be killed between the rows and the
// checkpoint, and the next one take a server that lacks those transactions for a successor.
type frontier struct {
	Era      uint64           `json:"era,omitempty"`
	Position *change.Position `json:"position,omitempty"`
	// Reread are the tables that may have rows which were read from the source, ahead of the stream.
	Reread []schema.TableID `json:"reread,omitempty"`
}

// beyond returns the frontier's position if the checkpoint has not reached it, and otherwise nil.
func (fr *frontier) beyond(c checkpoint) *change.Position {
	if fr.Position == nil || c.Position == nil || fr.Era != c.Era || fr.Position.Order <= c.Position.Order {
		return nil
	}
	return fr.Position
}

// advance comes before the rows up to a position are written. It never goes back, since a replay is
// behind what the last process wrote.
func (fr *frontier) advance(ctx context.Context, sink Sink, era uint64, to change.Position) error {
	if fr.Position != nil && fr.Era == era && to.Order <= fr.Position.Order {
		return nil
	}
	fr.Era = era
	fr.Position = &to
	return sink.Commit(ctx, Records{frontierKey: encode(fr)})
}

// noteReread comes before a table gets rows that were read from the source.
func (fr *frontier) noteReread(ctx context.Context, sink Sink, id schema.TableID) error {
	if contract.IsTransactional(sink) || slices.Contains(fr.Reread, id) {
		return nil
	}
	fr.Reread = append(fr.Reread, id)
	return sink.Commit(ctx, Records{frontierKey: encode(fr)})
}

// forgetRereads is for a commit whose tables' own records tell of those.
func (fr *frontier) forgetRereads(records Records) {
	if len(fr.Reread) > 0 {
		fr.Reread = nil
		records[frontierKey] = encode(fr)
	}
}

// readAhead reports whether a table may hold rows of transactions that its copy's position does not cover.
func (fr *frontier) readAhead(t *tableState) bool {
	return t.Phase == Loading || t.Ahead || slices.Contains(fr.Reread, t.Source.Table.ID)
}
