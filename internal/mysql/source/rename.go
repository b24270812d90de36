package source

import (
	"time"

	"instep/internal/change"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// destinations works out where each table ends up, from names that are in pairs of old and new.
func destinations(pairs []schema.Name) map[schema.Name]schema.Name {
	origins := map[schema.Name]schema.Name{} // by present name
	for i := 0; i+1 < len(pairs); i += 2 {
		origin, moved := origins[pairs[i]]
		if !moved {
			origin = pairs[i]
		}
		delete(origins, pairs[i])
		origins[pairs[i+1]] = origin
	}
	ends := map[schema.Name]schema.Name{}
	for end, origin := range origins {
		ends[origin] = end
	}
	return ends
}

// vacated is why a table that is gone keeps its copy until the next survey. A drop would take with
// it what users have added there.
const vacated = "it is gone, and another table may be about to take its name"

// vacate drops a table, and holds its name for the one that is likely to be made under it.
func (st *stream) vacate(h change.Handler, t *table) error {
	if err := st.tables.drop(h, t); err != nil {
		return err
	}
	heir := newTable(t.name, t.shape)
	heir.unsure = vacated
	return st.tables.define(h, heir, schema.Evidence{})
}

// rename follows a RENAME TABLE. A copy follows the name: one that passes to a table which was not
// being copied keeps its rows until that is loaded, or for good if a rebuild has announced the swap.
func (st *stream) rename(s *statement, pairs []schema.Name, h change.Handler) error {
	if swaps := shape.Announced(s.sql); len(pairs) == namesPerSwap*len(swaps) {
		return st.swapAll(h, pairs, swaps)
	}
	ts, ends := &st.tables, destinations(pairs)
	if err := st.moveLinks(h, ends); err != nil {
		return err
	}
	if t := ts.byName[pairs[0]]; t != nil && len(pairs) == 2 && isScaffold(pairs[1].Table) { // gh-ost's two-step cut-over
		return st.lose(h, t, vacated)
	}
	before := map[schema.Name]*table{}
	for _, name := range pairs {
		if t := ts.byName[name]; t != nil {
			before[name] = t
		}
	}
	var next []*table
	for name, t := range before {
		delete(ts.byName, name)
		var err error
		switch end, moved := ends[name]; {
		case moved && st.source.wanted(end):
			next = append(next, t)
		case isScaffold(end.Table):
			err = ts.supersede(h, t)
		default:
			err = ts.drop(h, t)
		}
		if err != nil {
			return err
		}
	}
	for _, t := range next {
		t.name = ends[t.name]
	}
	for origin, end := range ends {
		if before[origin] == nil && before[end] != nil {
			heir := newTable(end, before[end].shape)
			heir.unsure = "another table took its name"
			next = append(next, heir)
		}
	}
	for _, t := range next {
		if err := ts.define(h, t, schema.Evidence{}); err != nil {
			return err
		}
	}
	return nil
}

// moveLinks has links follow their parents to new names.
func (st *stream) moveLinks(h change.Handler, ends map[schema.Name]schema.Name) error {
	return st.editLinks(h, func(link change.Link) []change.Link {
		if end, moved := ends[link.Parent]; moved {
			link.Parent = end
		}
		return []change.Link{link}
	})
}

// namesPerSwap counts those of "table TO old, shadow TO table".
const namesPerSwap = 4

// swapAll follows the rebuilds that instep apply swaps at once. A link to such a table stays with its name.
func (st *stream) swapAll(h change.Handler, pairs []schema.Name, swaps []shape.Swap) error {
	for i, swap := range swaps {
		name, shadow := pairs[namesPerSwap*i], pairs[namesPerSwap*i+2]
		if err := st.moveLinks(h, map[schema.Name]schema.Name{shadow: name}); err != nil {
			return err
		}
		if err := st.swap(h, st.tables.byName[name], st.tables.byName[shadow], swap); err != nil {
			return err
		}
	}
	return nil
}

// swap follows one rebuild. Either table may be nil: a shadow is copied only if the journal could not be read.
func (st *stream) swap(h change.Handler, t, shadow *table, swap shape.Swap) error {
	if shadow != nil {
		if err := st.tables.supersede(h, shadow); err != nil {
			return err
		}
	}
	if t == nil {
		return nil
	}
	after := shape.Parse(string(swap.Definition), t.name.Schema, st.source.maria)
	return st.settleOn(h, t, t.shape.Rebuilt(after, swap.Sources, swap.Recomputed),
		value.DDLContext{Now: time.UnixMicro(swap.Started), Precise: true, TimeZone: swap.TimeZone, LiteralZone: "+00:00", Listed: true})
}
