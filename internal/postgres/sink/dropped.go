package sink

import (
	_ "embed"
	"slices"

	"instep/internal/replicate"
	"instep/internal/schema"
)

// A table that the source has dropped moves to the copy's own schema, with all that users have added.
// But where its additions must stay with the name, for the next table of that name, only its rows go there.

var (
	//go:embed sql/dependents.sql
	dependentsSQL string
	//go:embed sql/untie.sql
	untieSQL string
)

// setsAside reports whether the task takes a dropped table away from its name.
func (t *task) setsAside() bool {
	own := t.own()
	return t.to.Table.Name.Schema == schema.DroppedSchema && own != nil && own.stored.At != t.to.At
}

// succeedLeaving lets a loaded table take over a dropped one that has had to stay under its name.
func (p *plan) succeedLeaving() {
	for g := range p.leaving {
		i := slices.IndexFunc(p.tasks, func(t *task) bool { return t.rows.stored.Hidden && t.over == nil && t.to.At == g.stored.At })
		if i >= 0 {
			p.tasks[i].over = g
			p.tasks = slices.DeleteFunc(p.tasks, func(t *task) bool { return t.rows == g })
		}
	}
}

// keepDepended leaves a dropped table under its name while a view or a foreign key depends on it. Those
// would follow it to its new name, and go on reading it unnoticed. It returns why each has stayed.
func (c *commit) keepDepended() (map[*generation]error, error) {
	var leavers []uint32
	for g := range c.leaving {
		leavers = append(leavers, g.oid)
	}
	kept := map[*generation]error{}
	for _, t := range c.tasks {
		if !t.setsAside() || c.failed(t) {
			continue
		}
		own := t.own()
		var dependents string
		if err := c.writer.QueryRow(c.ctx, dependentsSQL, own.oid, leavers).Scan(&dependents); err != nil {
			return nil, err
		}
		if dependents != "" {
			t.to = &layout{Table: t.to.Table, Types: t.to.Types, At: own.stored.At}
			kept[own] = replicate.Faultf("%s depends on table %s, which the source has dropped; drop or change that in the copy", dependents, own.stored.At)
		}
	}
	return kept, nil
}

// untie readies a dropped table for the copy's own schema.
func (c *commit) untie(t *task) error {
	r, err := c.open(t.own())
	if r == nil || err != nil {
		return err
	}
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	sql, err := statements(c.ctx, c.writer, untieSQL, r.oid, c.schema)
	if err != nil {
		return err
	}
	return c.run(sql...)
}

// keepRows makes a new table of a dropped one's rows, before another generation takes that over.
func (c *commit) keepRows(g *generation, r *relation, name schema.Name) error {
	table := *g.stored.Table
	table.Name = name
	l := c.shownAs(&table, g.stored)
	if err := c.run("CREATE TABLE " + quoted(l.At) + " AS TABLE ONLY " + r.String()); err != nil {
		return err
	}
	if err := hideRowsLike(c.ctx, c.writer, r.name, quoted(l.At)); err != nil {
		return err
	}
	oid, err := c.register(c.ctx, c.writer, g.id, l)
	c.outcomes[g] = newGeneration(g.id, oid, l)
	return err
}
