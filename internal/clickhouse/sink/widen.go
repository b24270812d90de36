package sink

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// A view moves on only after the commit, but rows are written before it. The old view would cast a
// wider value to its old type, and show 0 for a new NULL. So Evolve widens the view first, under its
// old names. Its label says so, which keeps a restart from narrowing it again before the replay.

// shownViews remembers what this process has shown of each table.
type shownViews struct {
	mu     sync.Mutex
	tables map[schema.TableID]shownView
}

type shownView struct {
	generation *contract.Generation
	// wide is the generation's table in the types that the view has, and evolved its latest version, or nil.
	wide, evolved *schema.Table
}

// show notes a generation, and reports whether this process has brought it to its version.
func (v *shownViews) show(g *contract.Generation) (evolved bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.tables == nil {
		v.tables = map[schema.TableID]shownView{}
	}
	before := v.tables[g.Table.ID]
	v.tables[g.Table.ID] = shownView{generation: g, wide: g.Table}
	return before.evolved == g.Table
}

// widen returns the view that a generation needs for rows of a later version, if it has not got it.
func (v *shownViews) widen(to *contract.Generation, log bool) (_ shownView, needed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	view, shown := v.tables[to.Table.ID]
	if !shown || view.generation.ID != to.ID {
		return view, false
	}
	wide := *view.wide
	wide.Columns = slices.Clone(wide.Columns)
	for i := range wide.Columns {
		c := &wide.Columns[i]
		at := to.Table.Index(c.ID)
		if at < 0 {
			continue
		}
		next := to.Table.Columns[at]
		if !holds(c.Type, next.Type) && c.Type.FitsIn(next.Type) {
			c.Type = next.Type
			needed = true
		}
		if c.NotNull && !next.NotNull && !log {
			c.NotNull = false
			needed = true
		}
	}
	view.wide = &wide
	view.evolved = to.Table
	v.tables[to.Table.ID] = view
	return view, needed
}

// versionMark tells a generation at one version of its table from any other.
func versionMark(g *contract.Generation) string {
	text, _ := json.Marshal(g.Table) // strings and numbers only
	return fingerprint(g.ID + string(text))
}

// widen lets the view of a generation show rows of its next version.
func (v *views) widen(ctx context.Context, from, to *contract.Generation) error {
	if from.Table == to.Table {
		return nil
	}
	view, needed := v.shown.widen(to, v.names.log)
	if !needed {
		return nil
	}
	return v.create(ctx, view.generation, view.wide, versionMark(view.generation))
}
