package tracker

import (
	"context"
	"time"

	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/catalog"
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

// nameHeld is why a table that is gone keeps its copy until the next catalog scan. A drop would take
// with it what users have added there.
const nameHeld = "it is gone, and another table may be about to take its name"

// dropAndHoldName drops a table, and holds its name for the one that is likely to be made under it.
func (d ddl) dropAndHoldName(t *Table) error {
	if err := d.tables.drop(d.handler, t); err != nil {
		return err
	}
	return d.tables.define(d.handler, newTable(t.Name, t.Shape, nameHeld), schema.Evidence{})
}

// rename follows a RENAME TABLE. A copy follows the name: one that passes to a table which was not
// being copied keeps its rows until that is loaded, or for good if a rebuild has announced the swap.
func (d ddl) rename(ctx context.Context, pairs []schema.Name) error {
	if swaps := shape.Announced(d.statement.sql); len(pairs) == namesPerSwap*len(swaps) {
		return d.swapAll(ctx, pairs, swaps)
	}
	ends := destinations(pairs)
	if err := d.tables.moveLinks(d.handler, ends); err != nil {
		return err
	}
	if t := d.tables.byName[pairs[0]]; t != nil && len(pairs) == 2 && catalog.IsToolTable(pairs[1].Table) { // gh-ost's two-step cutover
		return d.tables.MarkUnsure(d.handler, t, nameHeld)
	}
	before := map[schema.Name]*Table{}
	for _, name := range pairs {
		if t := d.tables.byName[name]; t != nil {
			before[name] = t
		}
	}
	next, err := d.moveTables(before, ends)
	if err != nil {
		return err
	}
	for origin, end := range ends {
		if before[origin] == nil && before[end] != nil {
			next = append(next, newTable(end, before[end].Shape, "another table took its name"))
		}
	}
	for _, t := range next {
		if err := d.tables.define(d.handler, t, schema.Evidence{}); err != nil {
			return err
		}
	}
	return nil
}

// moveTables frees the old names of tables. It returns those that are still wanted, with their new
// names, to be defined once all the old names are free. The others it drops.
func (d ddl) moveTables(before map[schema.Name]*Table, ends map[schema.Name]schema.Name) (kept []*Table, err error) {
	for name, t := range before {
		delete(d.tables.byName, name)
		switch end, moved := ends[name]; {
		case moved && d.tables.scope.Wants(end):
			t.Name = end
			kept = append(kept, t)
		case catalog.IsToolTable(end.Table):
			err = d.tables.supersede(d.handler, t)
		default:
			err = d.tables.drop(d.handler, t)
		}
		if err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// namesPerSwap counts those of "table TO old, shadow TO table".
const namesPerSwap = 4

// swapAll follows the rebuilds that instep apply swaps at once. A link to such a table stays with its name.
func (d ddl) swapAll(ctx context.Context, pairs []schema.Name, swaps []shape.Swap) error {
	for i, swap := range swaps {
		name, shadow := pairs[namesPerSwap*i], pairs[namesPerSwap*i+2]
		if err := d.tables.moveLinks(d.handler, map[schema.Name]schema.Name{shadow: name}); err != nil {
			return err
		}
		if err := d.swap(ctx, d.tables.byName[name], d.tables.byName[shadow], swap); err != nil {
			return err
		}
	}
	return nil
}

// swap follows one rebuild. Either table may be nil: a shadow is copied only if the journal could not be read.
func (d ddl) swap(ctx context.Context, t, shadow *Table, swap shape.Swap) error {
	if shadow != nil {
		if err := d.tables.supersede(d.handler, shadow); err != nil {
			return err
		}
	}
	if t == nil {
		return nil
	}
	after := shape.Parse(string(swap.Definition), t.Name.Schema, d.statement.dialect.Mode.MariaDB)
	how := value.DDLContext{Now: time.UnixMicro(swap.Started), Precise: true, TimeZone: swap.TimeZone, LiteralZone: "+00:00", Listed: true}
	return d.redefine(ctx, t, t.Shape.Rebuilt(after, swap.Sources, swap.Recomputed), how)
}
