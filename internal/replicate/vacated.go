package replicate

import (
	"context"

	"instep/internal/change"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// vacatedNames are the names that tables have given up in the open transaction, by a rename or a drop.
// A table that takes one in the same transaction is the last holder's successor.
type vacatedNames struct {
	isLog       bool
	tables      *running.Tables
	generations *running.Generations
	writer      *writer
	holders     map[schema.Name]*state.Table // each as it was then
}

// vacate ends a table's time under its present name.
func (v *vacatedNames) vacate(ctx context.Context, t *running.Table) error {
	v.holders[t.Name()] = new(t.State)
	if v.isLog {
		if err := v.readyForDropRow(ctx, t); err != nil {
			return err
		}
	}
	if err := v.writer.addMark(ctx, t, change.Drop); err != nil {
		return err
	}
	return v.writer.flush(ctx)
}

// readyForDropRow lets a log end a name even if its table has failed, since no backfill will come to mend it.
func (v *vacatedNames) readyForDropRow(ctx context.Context, t *running.Table) error {
	// A row that the sink refuses takes its whole batch with it.
	if err := v.writer.flush(ctx); err != nil {
		return err
	}
	if t.State.Live != nil || t.State.Shown == nil || t.State.IsUnfollowed() {
		return nil
	}
	// All generations of a name are one log. This is how a start takes up the last that was committed.
	t.State.Live = t.State.Shown
	err := v.generations.Evolve(ctx, t, t.State.Shown.Table, nil)
	return v.tables.HandleError(t, err)
}

// lastHolder returns the table that has given up a name, or nil.
func (v *vacatedNames) lastHolder(name schema.Name) *state.Table { return v.holders[name] }
