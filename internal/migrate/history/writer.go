package history

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
)

const withoutTable = "to leave that table alone, pass --history-table none"

// writer writes instep's history of a folder and the other tool's table together.
type writer struct {
	db    Database
	table ToolTable // nil if the folder is no single tool's
	// shares says that the table is there to be written.
	shares bool
	// entries are the table's, as last read.
	entries map[Version]ToolEntry
}

// lock keeps the other tool out, if that has a lock.
func (w *writer) lock(ctx context.Context) error {
	if w.table == nil || w.table.Lock() == nil {
		return nil
	}
	held, err := w.db.ToolServer().TryLock(ctx, *w.table.Lock())
	if err == nil && !held {
		return errWaiting
	}
	return err
}

// reconcile stores what a comparison has found. The tool's table has been made, if it was to be.
func (w *writer) reconcile(ctx context.Context, s *status) error {
	w.shares = s.shares()
	w.entries = s.tool.Entries
	if w.shares && len(s.pending)+len(s.change.ToolSQL) > 0 {
		err := w.db.History().Write(ctx, Change{ToolSQL: []string{w.table.ProbeSQL()}})
		if err != nil {
			return fmt.Errorf("cannot write %s's table %s: %w\n  grant the right to write it or, %s", w.table.Tool(), w.table.Name(), err, withoutTable)
		}
	}
	for _, id := range s.abandoned {
		if err := w.db.Journal().Forget(ctx, id); err != nil {
			return err
		}
	}
	if len(s.change.Forget)+len(s.change.Remember)+len(s.change.ToolSQL) == 0 {
		return nil
	}
	return w.db.History().Write(ctx, s.change)
}

// begin gives a file its salt, and stores its record. It reports whether the file has no statement.
func (w *writer) begin(ctx context.Context, p *pending) (empty bool, err error) {
	if err := w.lock(ctx); err != nil {
		return false, err
	}
	committed := p.Record.State == Shared
	if _, entered := w.entries[p.Record.Version]; entered && !committed && p.migration.Kind != Repeatable {
		return false, errRaced
	}
	if p.Record.Salt == "" {
		p.Record.Salt = rand.Text()
	}
	p.migration.Source.Salt = p.Record.Salt
	script, err := w.db.Load(ctx, []migrate.Source{p.migration.Source})
	empty = errors.Is(err, migrate.ErrEmpty)
	if err != nil && !empty {
		return false, err
	}
	if !empty {
		id := migrate.NewRun(script, w.db.Schema()).ID
		if committed && id != p.Record.Run {
			return false, fmt.Errorf("%s has taken effect with other values filled in, and has yet to be tidied up\n"+
				"  give it the same values, or run instep abort", p.migration.Source.Name)
		}
		p.Record.Run = id
	}
	if err := w.db.History().Write(ctx, Change{Remember: []Record{p.Record}}); err != nil {
		return false, err
	}
	records, err := w.db.History().Records(ctx)
	if err == nil && !slices.Contains(records, p.Record) {
		err = errRaced
	}
	return empty, err
}

// closing is for the options of a file's apply.
func (w *writer) closing(p pending, began time.Time) migrate.Closing {
	if !w.shares {
		return nil
	}
	p.Record.State = Shared
	return func() (string, error) {
		return w.db.ToolServer().ClosingSQL(p.Record, w.table.RecordSQL(p.migration, time.Since(began)), w.table.RecordedSQL(p.migration))
	}
}

// finish enters a file that has run, as far as its last commit has not.
func (w *writer) finish(ctx context.Context, p pending, took time.Duration) error {
	var change Change
	p.Record.State = Applied
	if w.shares {
		if err := w.lock(ctx); err != nil {
			return err
		}
		now, err := w.table.Read(ctx)
		if err != nil {
			return err
		}
		w.entries = now.Entries
		p.Record.State = Shared
		entry, entered := w.entries[p.Record.Version]
		if !entered || p.migration.Kind == Repeatable && !entry.confirms(p.migration) {
			change.ToolSQL = []string{w.table.RecordSQL(p.migration, took)}
		}
	}
	change.Remember = []Record{p.Record}
	return w.db.History().Write(ctx, change)
}
