package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// sweepPatience is how long a sweep waits for a mutation, before it leaves a column to the next one.
const sweepPatience = 2 * time.Second

// Sweep implements contract.Sink. A log is never dropped, nor are its view and its columns, except
// those that are excluded.
func (s *Sink) Sweep(ctx context.Context, shown, hidden []*contract.Generation) error {
	objects, err := s.readObjects(ctx, "")
	if err != nil {
		return blame(err)
	}
	users := map[string][]*contract.Generation{}
	excluded := map[origin]bool{} // without types
	for _, g := range slices.Concat(shown, hidden) {
		for _, id := range g.Excluded {
			excluded[origin{Table: g.Table.ID, Column: id}] = true
		}
		for _, name := range []string{s.generationName(g), s.changesName(g.Table.Name)} {
			users[name] = append(users[name], g)
		}
	}
	for _, g := range shown {
		users[s.viewName(g.Table.Name)] = append(users[s.viewName(g.Table.Name)], g)
	}
	// A view goes before the table that it reads.
	order := []role{viewRole, changesRole, generationRole}
	slices.SortStableFunc(objects, func(a, b *object) int { return slices.Index(order, a.Role) - slices.Index(order, b.Role) })
	var faults []error
	for _, o := range objects {
		if o.Owner != s.Owner {
			continue
		}
		err := blame(s.sweep(ctx, o, users[o.name], excluded))
		if _, fault := errors.AsType[contract.Fault](err); fault {
			faults = append(faults, err)
		} else if err != nil {
			return err
		}
	}
	for _, g := range shown { // someone may have dropped its view
		if name := s.viewName(g.Table.Name); !slices.ContainsFunc(objects, func(o *object) bool { return o.name == name }) {
			s.forget(name)
			faults = append(faults, s.Show(ctx, g))
		}
	}
	for _, o := range objects {
		if s.Log && o.Role == changesRole && o.Owner == s.Owner && len(users[o.name]) == 0 {
			faults = append(faults, s.showAgain(ctx, o.Of, hidden))
		}
	}
	return errors.Join(faults...)
}

// showAgain gives the log of a dropped table its view back, after that has had to go for an excluded column.
func (s *Sink) showAgain(ctx context.Context, name schema.Name, generations []*contract.Generation) error {
	var last *contract.Generation
	for _, g := range generations {
		if g.Dropped != nil && g.Dropped.Name == name && (last == nil || g.Dropped.At.After(last.Dropped.At)) {
			last = g
		}
	}
	view, err := s.object(ctx, s.viewName(name))
	if last == nil || err != nil || view.exists {
		return blame(err)
	}
	return s.Show(ctx, last.Renamed(name))
}

func (s *Sink) sweep(ctx context.Context, o *object, users []*contract.Generation, excluded map[origin]bool) error {
	if len(users) > 0 || s.Log {
		return s.dropColumns(ctx, o, users, excluded)
	}
	if o.Role == changesRole {
		if readers, err := s.readers(ctx, o.name); err != nil || len(readers) > 0 {
			return err
		}
	}
	return s.drop(ctx, o.name)
}

func (s *Sink) drop(ctx context.Context, name string) error {
	return s.ddl(ctx, name, "DROP TABLE IF EXISTS "+s.db.Table(name))
}

func (s *Sink) dropColumns(ctx context.Context, o *object, users []*contract.Generation, excluded map[origin]bool) error {
	var clauses []string
	for _, c := range o.columns {
		needed := o.Role != generationRole || slices.ContainsFunc(users, func(g *contract.Generation) bool {
			return g.Table.Index(c.Column) >= 0 || c.Column > g.Table.LastID
		})
		if !needed || s.Log && excluded[origin{Table: c.Table, Column: c.Column}] {
			clauses = append(clauses, "DROP COLUMN "+clickhouse.Ident(c.name))
		}
	}
	// The log of a name that the table has given up has a view that nothing would mend.
	if len(clauses) > 0 && len(users) == 0 {
		view, err := s.readObject(ctx, s.viewName(o.Of))
		if err == nil && view.Owner == s.Owner {
			err = s.drop(ctx, view.name)
		}
		if err != nil {
			return err
		}
	}
	return s.alter(ctx, o.name, clauses, sweepPatience)
}
