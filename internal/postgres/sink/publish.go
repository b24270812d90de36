package sink

import (
	"strings"

	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/schema"
)

var errDamaged = replicate.Reloadf("its table in the copy has been dropped, renamed or altered by hand")

// open returns a generation's table, or nil if that is no longer ours.
func (c *commit) open(g *generation) (*relation, error) {
	if g == nil {
		return nil, nil
	}
	name := g.stored.At
	if c.parked[g] {
		name.Table = c.spareName(g.id)
	}
	r, err := describe(c.ctx, c.writer, g.oid, name)
	if r == nil || err != nil {
		return nil, err
	}
	return r, r.lock(c.ctx, c.writer, "ROW EXCLUSIVE")
}

// publish brings a generation up to date, and makes it what readers see.
func (c *commit) publish(t *task) error {
	g := t.rows
	r, err := c.open(g)
	if err != nil {
		return err
	} else if r == nil {
		return errDamaged
	}
	aside, err := c.update(r, t)
	if err != nil || !g.stored.Hidden && g.stored.sameTable(t.to) && g.stored.At == t.to.At {
		return err
	}
	if err := c.putBack(aside); err != nil {
		return err
	}
	r, err = c.install(r, t)
	if err != nil {
		return err
	}
	if err := c.tighten(r, t.to); err != nil {
		return err
	}
	if g.stored.Hidden {
		sql := []string{"DROP TABLE " + c.changesOf(g.id)}
		if r.oid == g.oid { // readers get the loaded table itself, which hideRowsLike may have closed to them
			sql = append(sql, r.alter("DISABLE ROW LEVEL SECURITY"))
		}
		if err := c.run(sql...); err != nil {
			return err
		}
	}
	c.outcomes[g] = newGeneration(g.id, r.oid, t.to)
	_, err = c.writer.Exec(c.ctx, "UPDATE "+c.own("generations")+" SET relation = $2::oid, layout = $3 WHERE id = $1", g.id, r.oid, t.to)
	return err
}

// update gives a generation's own table its next columns and its pending changes.
func (c *commit) update(r *relation, t *task) (aside []attachment, err error) {
	g := t.rows
	d := compare(r, g.stored, t.to, false)
	if t.current && (d.damaged || d.rekeyed) {
		return nil, errDamaged
	}
	if !t.current { // its reload will mend it, and an excluded column must not wait for that
		d.steps, d.rekeyed = nil, false
	}
	if d.alters() {
		aside, err = (&reshaping{commit: c, difference: d, table: r, fills: g.fills}).reshape()
		if err != nil {
			return nil, err
		}
	}
	if changes := c.changes(g); t.current && changes != "" {
		err = c.apply(r, d, changes)
	}
	if t.current && g.fresh != nil && err == nil {
		err = c.insertFresh(r, d, g.fresh)
	}
	if postgres.Code(err) == notNullViolation { // as when a value that the log left out could no longer be read
		return nil, replicate.Reloadf("%s", postgres.Message(err))
	}
	return aside, err
}

// install puts a table's rows under the name that readers know, and returns the table that has them then.
func (c *commit) install(r *relation, t *task) (*relation, error) {
	old, err := c.open(t.over)
	if err == nil && t.over != nil {
		err = c.forget(t.over)
	}
	if err != nil {
		return nil, err
	}
	if name, dropped := c.leaving[t.over]; dropped && old != nil && name != t.to.Table.Name {
		if err := c.keepRows(t.over, old, name); err != nil {
			return nil, err
		}
	}
	if old == nil {
		if err := c.move(r, t.rows, t.to.At); err != nil || !t.rows.stored.Hidden {
			return r, err
		}
		grants, err := statements(c.ctx, c.writer, defaultGrantsSQL, r.oid)
		if err != nil {
			return nil, err
		}
		return r, c.run(grants...)
	}
	if err := c.move(old, t.over, t.to.At); err != nil {
		return nil, err
	}
	// A merge lets readers go on. But once they must be locked out, a swap is far shorter.
	d, bare := compare(old, t.over.stored, t.to, true), false
	if d.extra == nil && (d.alters() || !t.rows.stored.Hidden) {
		if err := old.seize(c.ctx, c.writer); err != nil {
			return nil, err
		}
		if err := c.writer.QueryRow(c.ctx, bareSQL, old.oid).Scan(&bare); err != nil {
			return nil, err
		}
	}
	if bare {
		return r, c.swap(old, r, t.rows)
	}
	if err := c.refill(old, d, r); err != nil {
		return nil, err
	}
	return old, c.drop(r)
}

func (c *commit) swap(old, r *relation, g *generation) error {
	grants, err := statements(c.ctx, c.writer, grantsSQL, old.oid)
	if err == nil {
		err = c.drop(old)
	}
	if err == nil {
		err = c.move(r, g, old.name)
	}
	if err != nil {
		return err
	}
	return c.run(grants...)
}

// refill gives a table the columns and the rows of another. Users' columns keep their values by key.
func (c *commit) refill(r *relation, d *difference, from *relation) (err error) {
	var aside []attachment
	if d.recast && d.extra != nil {
		err = c.keepKeys(r, d, from)
	}
	var carryOver []string
	if err == nil && d.rekeyed {
		carryOver, err = c.saveExtra(r, d)
	}
	if err == nil && (d.rekeyed || d.rewrites() && d.extra == nil) {
		err = c.empty(r)
	}
	if err == nil && d.alters() {
		aside, err = (&reshaping{commit: c, difference: d, table: r, refill: true}).reshape()
	}
	if err == nil {
		err = c.replaceRows(r, d, from)
	}
	if err == nil {
		err = c.run(carryOver...)
	}
	if err != nil {
		return err
	}
	return c.putBack(aside)
}

// keepKeys leaves the rows whose keys print like one of another table's. Those can take its types,
// so the key need not go.
func (c *commit) keepKeys(r *relation, d *difference, from *relation) error {
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	if referenced, err := r.referenced(c.ctx, c.writer); err != nil || referenced && !c.replica {
		return err
	}
	var same []string
	for _, i := range d.to.Table.KeyIndexes() {
		s := d.steps[i]
		same = append(same, "t."+postgres.Ident(s.old.Name)+`::text COLLATE "C" = s.`+byName(s.Column)+"::text")
	}
	d.rekeyed = false
	return c.run("DELETE FROM ONLY " + r.String() + " t WHERE NOT EXISTS (SELECT FROM ONLY " + from.String() + " s WHERE " + strings.Join(same, " AND ") + ")")
}

func (c *commit) empty(r *relation) error {
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	referenced, err := r.referenced(c.ctx, c.writer)
	switch {
	case err != nil:
		return err
	case !referenced:
		return c.run("TRUNCATE ONLY " + r.String())
	case !c.replica:
		return replicate.Faultf("a foreign key in the copy refers to it, and its rows must all be replaced; drop that key, or grant the copy's role SET on session_replication_role")
	}
	return c.run("DELETE FROM ONLY " + r.String())
}

// move renames a table. It goes by a spare name, which is free in both schemas.
func (c *commit) move(r *relation, g *generation, to schema.Name) error {
	if r.name == to {
		return nil
	}
	if err := ensureSchema(c.ctx, c.writer, to.Schema); err != nil {
		return err
	}
	key := to.Table + "_pkey"
	var nameTaken, keyTaken, keyCollides bool
	err := c.writer.QueryRow(c.ctx, "SELECT to_regclass($1) IS NOT NULL, to_regclass($2) IS NOT NULL, $4 <> '' AND to_regclass(format('%I.%I', $3::text, $4::text)) IS NOT NULL",
		quoted(to), postgres.Ident(to.Schema, key), to.Schema, r.keyName).Scan(&nameTaken, &keyTaken, &keyCollides)
	if err != nil {
		return err
	} else if nameTaken {
		return taken(to)
	}
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	var sql []string
	rename := func(table string) {
		if r.name.Table != table {
			sql, r.name.Table = append(sql, r.alter("RENAME TO "+postgres.Ident(table))), table
		}
	}
	renameKey := func(name string) {
		sql, r.keyName = append(sql, r.alter("RENAME CONSTRAINT "+postgres.Ident(r.keyName)+" TO "+postgres.Ident(name))), name
	}
	if r.name.Schema != to.Schema {
		rename(c.spareName(g.id))
		if keyCollides {
			renameKey(c.spareName(g.id) + "_key")
		}
		sql, r.name.Schema = append(sql, r.alter("SET SCHEMA "+postgres.Ident(to.Schema))), to.Schema
	}
	rename(to.Table)
	if g.stored.Hidden && r.keyName != "" && !keyTaken && len(key) <= postgres.MaxName {
		renameKey(key)
	}
	return c.run(sql...)
}

func (c *commit) park(g *generation) error {
	r, err := c.open(g)
	if r != nil && err == nil {
		err = c.move(r, g, schema.Name{Schema: r.name.Schema, Table: c.spareName(g.id)})
		c.parked[g] = err == nil
	}
	return err
}

func (c *commit) drop(r *relation) error {
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	return c.run("DROP TABLE " + r.String())
}

func (c *commit) forget(g *generation) error {
	c.outcomes[g] = nil
	_, err := c.writer.Exec(c.ctx, "DELETE FROM "+c.own("generations")+" WHERE id = $1", g.id)
	return err
}

// discard drops a generation, unless something of the users' depends on it.
func (c *commit) discard(g *generation) error {
	r, err := c.open(g)
	if r != nil && err == nil {
		err = c.drop(r)
	}
	if err == nil && g.stored.Hidden {
		err = c.run("DROP TABLE IF EXISTS " + c.changesOf(g.id))
	}
	if err != nil {
		return err
	}
	return c.forget(g)
}
