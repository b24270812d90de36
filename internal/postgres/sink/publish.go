package sink

import (
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

var errDamaged = contract.Reloadf("its table in the copy has been dropped, renamed or altered by hand")

// open returns a generation's table, or nil if that is no longer ours.
func (c *commit) open(g *generation) (*relation, error) {
	if g == nil {
		return nil, nil
	}
	name := g.stored.At
	if c.parked[g] {
		name.Table = c.names.spareName(g.id)
	}
	r, err := describe(c.tx.ctx, c.tx.conn, g.oid, name)
	if r == nil || err != nil {
		return nil, err
	}
	return r, r.lock(c.tx.ctx, c.tx.conn, "ROW EXCLUSIVE")
}

// publish brings a generation up to date, and makes it what readers see.
func (c *commit) publish(t *task) error {
	g := t.rows
	r, err := c.open(g)
	if err != nil {
		return err
	}
	if r == nil {
		return errDamaged
	}
	removed, err := c.update(r, t)
	if err != nil {
		return err
	}
	if !g.stored.Hidden && g.stored.sameTable(t.to) && g.stored.At == t.to.At { // only its rows have changed
		return nil
	}
	if err := c.tx.restoreUserObjects(removed); err != nil {
		return err
	}
	r, err = c.install(r, t)
	if err != nil {
		return err
	}
	if err := c.tx.setNotNull(r, t.to); err != nil {
		return err
	}
	if g.stored.Hidden {
		sql := []string{"DROP TABLE " + c.names.changesOf(g.id)}
		if r.oid == g.oid { // readers get the loaded table itself, which hideRowsLike may have closed to them
			sql = append(sql, r.alter("DISABLE ROW LEVEL SECURITY"))
		}
		if err := c.tx.run(sql...); err != nil {
			return err
		}
	}
	c.outcomes[g] = newGeneration(g.id, r.oid, t.to)
	return c.state.updateGeneration(c.tx.ctx, c.tx.conn, c.outcomes[g])
}

// update gives a generation's own table its next columns and its pending changes. It returns the
// users' objects that it has had to drop.
func (c *commit) update(r *relation, t *task) (removed []userObject, err error) {
	g := t.rows
	d := compare(r, g.stored, t.to, false)
	if t.current && (d.damaged || d.rekeyed) {
		return nil, errDamaged
	}
	if !t.current { // its reload will repair it, and an excluded column must not wait for that
		d.columns = nil
		d.rekeyed = false
	}
	if d.alters() {
		removed, err = (&reshaping{tx: c.tx, diff: d, table: r, fills: g.fills}).reshape()
		if err != nil {
			return nil, err
		}
	}
	if t.current {
		err = c.applyPending(r, d, g)
	}
	if postgres.Code(err) == postgres.NotNullViolation { // as when a value that the log left out could no longer be read
		return nil, contract.Reloadf("%s", postgres.Message(err))
	}
	return removed, err
}

func (c *commit) applyPending(r *relation, d *difference, g *generation) error {
	if changes := g.changes(c.names); changes != "" {
		if err := c.tx.apply(r, d, changes); err != nil {
			return err
		}
	}
	if g.direct == nil {
		return nil
	}
	return c.tx.insertDirect(r, d, g.direct)
}

// install puts a table's rows under the name that readers know, and returns the table that has them then.
func (c *commit) install(r *relation, t *task) (*relation, error) {
	old, err := c.open(t.over)
	if err != nil {
		return nil, err
	}
	if t.over != nil {
		if err := c.forget(t.over); err != nil {
			return nil, err
		}
	}
	if old != nil {
		return c.takeOver(old, r, t)
	}
	if err := c.move(r, t.rows, t.to.At); err != nil || !t.rows.stored.Hidden {
		return r, err
	}
	return r, c.tx.runPrinted(defaultGrantsSQL, r.oid)
}

// takeOver replaces the table that readers have. If users have built on that, it stays and gets the other's rows.
func (c *commit) takeOver(old, r *relation, t *task) (*relation, error) {
	if name, dropped := c.plan.leaving[t.over]; dropped && name != t.to.Table.Name {
		if err := c.keepRows(t.over, old, name); err != nil {
			return nil, err
		}
	}
	if err := c.move(old, t.over, t.to.At); err != nil {
		return nil, err
	}
	// A merge lets readers go on. But once they must be locked out, a swap is far shorter.
	d := compare(old, t.over.stored, t.to, true)
	if d.userColumns == nil && (d.alters() || !t.rows.stored.Hidden) {
		if err := old.lockOutReaders(c.tx); err != nil {
			return nil, err
		}
		var bare bool
		if err := c.tx.conn.QueryRow(c.tx.ctx, bareSQL, old.oid).Scan(&bare); err != nil {
			return nil, err
		}
		if bare {
			return r, c.swap(old, r, t.rows)
		}
	}
	if err := c.tx.refill(old, d, r); err != nil {
		return nil, err
	}
	return old, c.tx.drop(r)
}

// swap drops a table, and gives its name and its grants to a generation's.
func (c *commit) swap(old, r *relation, g *generation) error {
	grants, err := postgres.Texts(c.tx.ctx, c.tx.conn, grantsSQL, old.oid)
	if err != nil {
		return err
	}
	if err := c.tx.drop(old); err != nil {
		return err
	}
	if err := c.move(r, g, old.name); err != nil {
		return err
	}
	return c.tx.run(grants...)
}

// move renames a table. It goes by a spare name, which is free in both schemas.
func (c *commit) move(r *relation, g *generation, to schema.Name) error {
	if r.name == to {
		return nil
	}
	if err := ensureSchema(c.tx.ctx, c.tx.conn, to.Schema); err != nil {
		return err
	}
	key := to.Table + "_pkey"
	var nameTaken, keyTaken, keyCollides bool
	err := c.tx.conn.QueryRow(c.tx.ctx, `SELECT to_regclass($1) IS NOT NULL, to_regclass($2) IS NOT NULL,
		$4 <> '' AND to_regclass(format('%I.%I', $3::text, $4::text)) IS NOT NULL`,
		quoted(to), postgres.Ident(to.Schema, key), to.Schema, r.keyName).Scan(&nameTaken, &keyTaken, &keyCollides)
	if err != nil {
		return err
	}
	if nameTaken {
		return taken(to)
	}
	if err := r.lockOutReaders(c.tx); err != nil {
		return err
	}
	var sql []string
	rename := func(table string) {
		if r.name.Table != table {
			sql = append(sql, r.alter("RENAME TO "+postgres.Ident(table)))
			r.name.Table = table
		}
	}
	renameKey := func(name string) {
		sql = append(sql, r.alter("RENAME CONSTRAINT "+postgres.Ident(r.keyName)+" TO "+postgres.Ident(name)))
		r.keyName = name
	}
	if r.name.Schema != to.Schema {
		rename(c.names.spareName(g.id))
		if keyCollides {
			renameKey(c.names.spareName(g.id) + "_key")
		}
		sql = append(sql, r.alter("SET SCHEMA "+postgres.Ident(to.Schema)))
		r.name.Schema = to.Schema
	}
	rename(to.Table)
	if g.stored.Hidden && r.keyName != "" && !keyTaken && len(key) <= postgres.MaxName {
		renameKey(key)
	}
	return c.tx.run(sql...)
}

// park moves a generation's table to its spare name.
func (c *commit) park(g *generation) error {
	r, err := c.open(g)
	if r == nil || err != nil {
		return err
	}
	err = c.move(r, g, schema.Name{Schema: r.name.Schema, Table: c.names.spareName(g.id)})
	c.parked[g] = err == nil
	return err
}

func (c *commit) forget(g *generation) error {
	c.outcomes[g] = nil
	return c.state.removeGeneration(c.tx.ctx, c.tx.conn, g.id)
}

// discard drops a generation, unless something of the users' depends on it.
func (c *commit) discard(g *generation) error {
	r, err := c.open(g)
	if err != nil {
		return err
	}
	if r != nil {
		if err := c.tx.drop(r); err != nil {
			return err
		}
	}
	if g.stored.Hidden {
		if err := c.tx.run("DROP TABLE IF EXISTS " + c.names.changesOf(g.id)); err != nil {
			return err
		}
	}
	return c.forget(g)
}
