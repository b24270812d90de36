package sink

import (
	_ "embed"
	"slices"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// A table that the source has dropped moves to the copy's own schema, with all that users have added.
// But where its additions must stay with the name, for the next table of that name, only its rows go there.

var (
	//go:embed sql/dependents.sql
	dependentsSQL string
	//go:embed sql/prepare_dropped.sql
	prepareDroppedSQL string
)

// movesDropped reports whether the task takes a dropped table away from its name.
func (t *task) movesDropped() bool {
	own := t.own()
	return t.to.Table.Name.Schema == schema.DroppedSchema && own != nil && own.stored.At != t.to.At
}

// assignSuccessors lets a loaded table take over a dropped one that has had to stay under its name.
func (p *plan) assignSuccessors() {
	for g := range p.leaving {
		i := slices.IndexFunc(p.tasks, func(t *task) bool { return t.rows.stored.Hidden && t.over == nil && t.to.At == g.stored.At })
		if i >= 0 {
			p.tasks[i].over = g
			p.tasks = slices.DeleteFunc(p.tasks, func(t *task) bool { return t.rows == g })
		}
	}
}

// keepIfDependedOn leaves a dropped table under its name while a view or a foreign key depends on it. Those
// would follow it to its new name, and go on reading it unnoticed. It returns why each has stayed.
func (c *commit) keepIfDependedOn() (map[*generation]error, error) {
	var leavers []uint32
	for g := range c.plan.leaving {
		leavers = append(leavers, g.oid)
	}
	kept := map[*generation]error{}
	for _, t := range c.plan.tasks {
		if !t.movesDropped() || c.failed(t) {
			continue
		}
		own := t.own()
		var dependents string
		if err := c.tx.conn.QueryRow(c.tx.ctx, dependentsSQL, own.oid, leavers).Scan(&dependents); err != nil {
			return nil, err
		}
		if dependents != "" {
			t.to = &layout{Table: t.to.Table, Types: t.to.Types, At: own.stored.At}
			kept[own] = contract.Faultf("%s depends on table %s, which the source has dropped; "+
				"drop or change that in the copy", dependents, own.stored.At)
		}
	}
	return kept, nil
}

// prepareDropped readies a dropped table for the copy's own schema.
func (c *commit) prepareDropped(t *task) error {
	r, err := c.open(t.own())
	if r == nil || err != nil {
		return err
	}
	if err := r.lockOutReaders(c.tx); err != nil {
		return err
	}
	return c.tx.runPrinted(prepareDroppedSQL, r.oid, c.names.schema)
}

// keepRows makes a new table of a dropped one's rows, before another generation takes that over.
func (c *commit) keepRows(g *generation, r *relation, name schema.Name) error {
	table := *g.stored.Table
	table.Name = name
	l := c.names.shownAs(&table, g.stored)
	if err := c.tx.run("CREATE TABLE " + quoted(l.At) + " AS TABLE ONLY " + r.String()); err != nil {
		return err
	}
	if err := hideRowsLike(c.tx.ctx, c.tx.conn, r.name, quoted(l.At)); err != nil {
		return err
	}
	kept, err := c.state.addGeneration(c.tx.ctx, c.tx.conn, g.id, l)
	if err != nil {
		return err
	}
	c.outcomes[g] = kept
	return nil
}
