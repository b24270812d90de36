package sink

import (
	"slices"

	"instep/internal/replicate/contract"
)

var errTakenOver = contract.Reloadf("another table has taken over its copy along with its name")

// keepAdditionsWithName has what users have added to a table stay with its name, when the source renames that
// table and gives the name to one that has no additions. The renamed one is then loaded again.
func (c *commit) keepAdditionsWithName(t *task) error {
	moving := func(t *task) bool {
		return (t.current || t.movesDropped()) && t.over == nil && !t.rows.stored.Hidden && t.rows.stored.At != t.to.At && !c.failed(t)
	}
	if !moving(t) {
		return nil
	}
	i := slices.IndexFunc(c.plan.tasks, func(o *task) bool { return moving(o) && o.rows.stored.At == t.to.At })
	if i < 0 {
		return nil
	}
	leaver := c.plan.tasks[i]
	if added, err := c.tx.hasAdditions(leaver.rows, t.rows); !added || err != nil {
		return err
	}
	if added, err := c.tx.hasAdditions(t.rows, leaver.rows); added || err != nil {
		return err
	}
	t.over = leaver.rows
	c.plan.faults[leaver.table] = errTakenOver
	return nil
}

// hasAdditions reports whether users have built on a generation's table, or granted on it what another's lacks.
func (tx transaction) hasAdditions(g, other *generation) (bool, error) {
	r, err := describe(tx.ctx, tx.conn, g.oid, g.stored.At)
	if r == nil || err != nil {
		return false, err
	}
	var bare bool
	const grants = "(SELECT coalesce(relacl, acldefault('r', relowner)) FROM pg_class WHERE oid = "
	sql := "SELECT coalesce((" + bareSQL + ") AND " + grants + "$1) <@ " + grants + "$2), true)"
	err = tx.conn.QueryRow(tx.ctx, sql, g.oid, other.oid).Scan(&bare)
	return !bare || compare(r, g.stored, g.stored, false).userColumns != nil, err
}
