package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
)

// sweepWait is how long a sweep waits for a mutation, before it leaves a column to the next one.
const sweepWait = 2 * time.Second

// sweeper is one sweep of the copy's database.
type sweeper struct {
	names   naming
	catalog *catalog
	// users are the generations that need each table or view, by its name.
	users map[string][]*contract.Generation
	// excluded are the columns whose values must go. They have no types.
	excluded map[origin]bool
}

func newSweeper(names naming, c *catalog, shown, hidden []*contract.Generation) *sweeper {
	w := &sweeper{names: names, catalog: c, users: map[string][]*contract.Generation{}, excluded: map[origin]bool{}}
	use := func(name string, g *contract.Generation) { w.users[name] = append(w.users[name], g) }
	for _, g := range slices.Concat(shown, hidden) {
		for _, id := range g.Excluded {
			w.excluded[origin{Table: g.Table.ID, Column: id}] = true
		}
		use(names.generation(g), g)
		use(names.changes(g.Table.Name), g)
	}
	for _, g := range shown {
		use(names.view(g.Table.Name), g)
	}
	return w
}

// Sweep implements contract.Sink. A log is never dropped, nor are its view and its columns, except
// those that are excluded.
func (s *Sink) Sweep(ctx context.Context, shown, hidden []*contract.Generation) error {
	objects, err := s.catalog.readObjects(ctx, "")
	if err != nil {
		return classify(err)
	}
	w := newSweeper(s.names, s.catalog, shown, hidden)
	// A view goes before the table that it reads.
	order := []role{viewRole, changesRole, generationRole}
	slices.SortStableFunc(objects, func(a, b *object) int { return slices.Index(order, a.label.Role) - slices.Index(order, b.label.Role) })
	var faults []error
	for _, o := range objects {
		if o.label.Owner != s.catalog.owner {
			continue
		}
		err := classify(w.sweep(ctx, o))
		if _, fault := errors.AsType[contract.Fault](err); fault {
			faults = append(faults, err)
		} else if err != nil {
			return err
		}
	}
	for _, g := range shown { // someone may have dropped its view
		if name := s.names.view(g.Table.Name); !hasObject(objects, name) {
			s.catalog.forget(name)
			faults = append(faults, s.views.show(ctx, g))
		}
	}
	for _, o := range objects {
		if s.names.log && o.label.Role == changesRole && o.label.Owner == s.catalog.owner && len(w.users[o.name]) == 0 {
			faults = append(faults, s.views.showAgain(ctx, o.label.Of, hidden))
		}
	}
	return errors.Join(faults...)
}

// sweep drops one of the copy's tables or views if nothing needs it, and otherwise the columns that nothing needs.
func (w *sweeper) sweep(ctx context.Context, o *object) error {
	if len(w.users[o.name]) > 0 || w.names.log {
		return w.dropColumns(ctx, o)
	}
	if o.label.Role == changesRole {
		if readers, err := w.catalog.materializedViews(ctx, o.name); err != nil || len(readers) > 0 {
			return err
		}
	}
	return w.catalog.drop(ctx, o.name)
}

func (w *sweeper) dropColumns(ctx context.Context, o *object) error {
	users := w.users[o.name]
	var clauses []string
	for _, c := range o.columns {
		needed := o.label.Role != generationRole || slices.ContainsFunc(users, func(g *contract.Generation) bool {
			return g.Table.Index(c.origin.Column) >= 0 || c.origin.Column > g.Table.LastID
		})
		if !needed || w.names.log && w.excluded[origin{Table: c.origin.Table, Column: c.origin.Column}] {
			clauses = append(clauses, "DROP COLUMN "+clickhouse.Ident(c.name))
		}
	}
	// The log of a name that the table has given up has a view that nothing would update.
	if len(clauses) > 0 && len(users) == 0 {
		view, err := w.catalog.readObject(ctx, w.names.view(o.label.Of))
		if err != nil {
			return err
		}
		if view.label.Owner == w.catalog.owner {
			if err := w.catalog.drop(ctx, view.name); err != nil {
				return err
			}
		}
	}
	return w.catalog.alter(ctx, o.name, clauses, sweepWait)
}
