package sink

import (
	"cmp"
	"maps"
	"slices"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// task is what a commit has to do for one table of the source.
type task struct {
	table schema.TableID
	// rows is the generation that readers are to see, and to is how and where.
	rows *generation
	to   *layout
	// current says that its pending changes count. Otherwise it only gets a new name, or loses excluded columns.
	current bool
	// over is the generation whose table readers have in its place, if there is one.
	over *generation
}

// own is the generation whose table has been the task's under its earlier name.
func (t *task) own() *generation {
	if t.rows.stored.Hidden {
		return t.over
	}
	return t.rows
}

// rank is lower for a task that may have to lock readers out.
func (t *task) rank() int {
	if t.over != nil || !t.rows.stored.sameTable(t.to) {
		return 0
	}
	return 1
}

// plan is the work of a commit.
type plan struct {
	names naming
	tasks []*task
	// unwanted are the generations that no table needs, and whose place no task takes.
	unwanted []*generation
	// leaving gives the next names of the generations that the source has dropped, while their tables are at the old ones.
	leaving map[*generation]schema.Name
	faults  map[schema.TableID]error
	all     []*generation
}

// newPlan compares the generations that the copy has, by id, with the tables that it is to have.
func newPlan(names naming, known map[string]*generation, tables []contract.TableAtCommit) *plan {
	p := &plan{
		names:   names,
		leaving: map[*generation]schema.Name{},
		faults:  map[schema.TableID]error{},
		all:     slices.Collect(maps.Values(known)),
	}
	find := func(g *contract.Generation) *generation {
		if g == nil {
			return nil
		}
		return known[g.ID]
	}
	// Of two tables that share a generation, the one that has its name keeps it.
	holders := map[*generation]schema.TableID{}
	needed := map[*generation]bool{}
	for _, t := range tables {
		if g := find(t.Shown); g != nil && (!needed[g] || names.forReaders(t.Shown.Table.Name) == g.stored.At) {
			holders[g] = t.ID
			needed[g] = true
		}
	}
	for _, t := range tables {
		live, shown := find(t.Live), find(t.Shown)
		if shown != nil && t.Shown.Dropped != nil && names.forReaders(t.Shown.Table.Name) != shown.stored.At {
			p.leaving[shown] = t.Shown.Table.Name
		}
		if holders[shown] != t.ID {
			shown = nil
		}
		needed[live] = true
		p.addTable(t, live, shown)
	}
	for _, g := range p.all {
		if !needed[g] {
			p.addUnneeded(g)
		}
	}
	p.assignSuccessors()
	// Whatever may have to wait for readers comes first, since a wait undoes the work before it.
	slices.SortFunc(p.tasks, func(a, b *task) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.table, b.table)) })
	return p
}

// addTable gives a table a task or a fault, or neither if nothing is to be done. Either generation may be nil.
func (p *plan) addTable(t contract.TableAtCommit, live, shown *generation) {
	if shown != nil && shown.wanted != t.Shown.Table.Name {
		shown.wanted = t.Shown.Table.Name
		shown.stuck = nil
	}
	switch {
	case t.Live != nil && live == nil:
		p.faults[t.ID] = errNoGeneration
	case t.Current && !live.stored.Hidden && live != shown:
		p.faults[t.ID] = errTakenOver
	case !t.Current && live != nil && live.pending():
		p.faults[t.ID] = contract.ErrReload
	case t.Current && (live != shown || live.pending() || live.unchecked):
		next := &task{table: t.ID, rows: live, to: p.names.shownAs(live.next.Table, live.next), current: true}
		if live != shown {
			next.over = shown
		}
		p.tasks = append(p.tasks, next)
	case !t.Current && shown != nil && shown.stuck == nil:
		kept := shown.stored.Table.Without(func(c schema.Column) bool { return t.Shown.Table.Index(c.ID) < 0 })
		kept.Name = t.Shown.Table.Name
		if !kept.Equal(shown.stored.Table) || p.names.forReaders(kept.Name) != shown.stored.At {
			p.tasks = append(p.tasks, &task{table: t.ID, rows: shown, to: p.names.shownAs(kept, shown.stored)})
		}
	}
}

// addUnneeded has a generation dropped. But what users have built on it passes to a table that takes its name.
func (p *plan) addUnneeded(g *generation) {
	takesName := func(t *task) bool { return t.to.At == g.stored.At && t.rows.stored.At != t.to.At }
	if i := slices.IndexFunc(p.tasks, takesName); i >= 0 {
		p.tasks[i].over = g
	} else if g.undropped == nil {
		p.unwanted = append(p.unwanted, g)
	}
}
