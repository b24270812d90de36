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
	isLog   bool
	writer  *writer
	holders map[schema.Name]*state.Table // each as it was then
}

// vacate ends a table's time under its present name.
func (v *vacatedNames) vacate(ctx context.Context, t *running.Table) error {
	v.holders[t.Name()] = new(t.State)
	// A log must end the name even if the table has failed, since no backfill will come to repair it.
	// All generations of a name are one log, so the last that was shown can take the row.
	if v.isLog && t.State.Live == nil && !t.State.IsUnfollowed() && !t.State.Rewound {
		t.State.Live = t.State.Shown
	}
	if err := v.writeDropRow(ctx, t); err != nil {
		return err
	}
	// A row that the sink has refused took its whole batch with it. A repeated row counts once.
	if v.isLog && t.State.Failure != "" {
		return v.writeDropRow(ctx, t)
	}
	return nil
}

func (v *vacatedNames) writeDropRow(ctx context.Context, t *running.Table) error {
	if err := v.writer.addMark(ctx, t, change.Drop); err != nil {
		return err
	}
	return v.writer.flush(ctx)
}

// lastHolder returns the table that has given up a name, or nil.
func (v *vacatedNames) lastHolder(name schema.Name) *state.Table { return v.holders[name] }
