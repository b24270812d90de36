package sink

import (
	"cmp"
	"maps"
	"slices"

	"instep/internal/replicate"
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

// plan is the work of a commit.
type plan struct {
	tasks []*task
	// unwanted are the generations that no table needs, and whose place no task takes.
	unwanted []*generation
	// leaving gives the next names of the generations that the source has dropped, while their tables are at the old ones.
	leaving map[*generation]schema.Name
	faults  map[schema.TableID]error
	all     []*generation
}

func (s *Sink) plan(tables []replicate.Standing) *plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &plan{leaving: map[*generation]schema.Name{}, faults: map[schema.TableID]error{}, all: slices.Collect(maps.Values(s.generations))}
	find := func(g *replicate.Generation) *generation {
		if g == nil {
			return nil
		}
		return s.generations[g.ID]
	}
	// Of two tables that share a generation, the one that has its name keeps it.
	holders, needed := map[*generation]schema.TableID{}, map[*generation]bool{}
	for _, t := range tables {
		if g := find(t.Shown); g != nil && (!needed[g] || s.home(t.Shown.Table.Name) == g.stored.At) {
			holders[g], needed[g] = t.ID, true
		}
	}
	for _, t := range tables {
		live, shown := find(t.Live), find(t.Shown)
		if shown != nil && t.Shown.Dropped != nil && s.home(t.Shown.Table.Name) != shown.stored.At {
			p.leaving[shown] = t.Shown.Table.Name
		}
		if holders[shown] != t.ID {
			shown = nil
		}
		if shown != nil && shown.wanted != t.Shown.Table.Name {
			shown.wanted = t.Shown.Table.Name
			shown.stuck = nil
		}
		needed[live] = true
		switch {
		case t.Live != nil && live == nil:
			p.faults[t.ID] = errNoGeneration
		case t.Current && !live.stored.Hidden && live != shown:
			p.faults[t.ID] = errTakenOver
		case !t.Current && live != nil && live.pending():
			p.faults[t.ID] = replicate.ErrReload
		case t.Current && (live != shown || live.pending() || live.unchecked):
			next := &task{table: t.ID, rows: live, to: s.shownAs(live.next.Table, live.next), current: true}
			if live != shown {
				next.over = shown
			}
			p.tasks = append(p.tasks, next)
		case !t.Current && shown != nil && shown.stuck == nil:
			kept := shown.stored.Table.Without(func(c schema.Column) bool { return t.Shown.Table.Index(c.ID) < 0 })
			kept.Name = t.Shown.Table.Name
			if !kept.Equal(shown.stored.Table) || s.home(kept.Name) != shown.stored.At {
				p.tasks = append(p.tasks, &task{table: t.ID, rows: shown, to: s.shownAs(kept, shown.stored)})
			}
		}
	}
	for _, g := range p.all {
		if needed[g] {
			continue
		}
		// What users have built on a table that is gone passes to the one that has taken its name.
		if i := slices.IndexFunc(p.tasks, func(t *task) bool { return t.to.At == g.stored.At && t.rows.stored.At != t.to.At }); i >= 0 {
			p.tasks[i].over = g
		} else if g.undropped == nil {
			p.unwanted = append(p.unwanted, g)
		}
	}
	p.succeedLeaving()
	// Whatever may have to wait for readers comes first, since a wait undoes the work before it.
	slices.SortFunc(p.tasks, func(a, b *task) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.table, b.table)) })
	return p
}

func (t *task) rank() int {
	if t.over != nil || !t.rows.stored.sameTable(t.to) {
		return 0
	}
	return 1
}

func (s *Sink) shownAs(t *schema.Table, types *layout) *layout {
	l := &layout{Table: t, Types: types.Types, At: s.home(t.Name)}
	if len(t.Columns) < len(l.Types) {
		l.Types = maps.Clone(l.Types)
		maps.DeleteFunc(l.Types, func(id schema.ColumnID, _ string) bool { return t.Index(id) < 0 })
	}
	return l
}
