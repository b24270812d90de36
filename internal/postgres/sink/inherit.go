package sink

import (
	"slices"

	"instep/internal/replicate"
)

var errTakenOver = replicate.Reloadf("another table has taken over its copy along with its name")

// inherit has what users have added to a table stay with its name, when the source renames that
// table and gives the name to one that has no additions. The renamed one is then loaded again.
func (c *commit) inherit(t *task) error {
	moving := func(t *task) bool {
		return (t.current || t.setsAside()) && t.over == nil && !t.rows.stored.Hidden && t.rows.stored.At != t.to.At && !c.failed(t)
	}
	if !moving(t) {
		return nil
	}
	i := slices.IndexFunc(c.tasks, func(o *task) bool { return moving(o) && o.rows.stored.At == t.to.At })
	if i < 0 {
		return nil
	}
	leaver := c.tasks[i]
	if added, err := c.hasAdditions(leaver.rows, t.rows); !added || err != nil {
		return err
	}
	if added, err := c.hasAdditions(t.rows, leaver.rows); added || err != nil {
		return err
	}
	t.over, c.faults[leaver.table] = leaver.rows, errTakenOver
	return nil
}

// hasAdditions reports whether users have built on a generation's table, or granted on it what another's lacks.
func (c *commit) hasAdditions(g, other *generation) (bool, error) {
	r, err := describe(c.ctx, c.writer, g.oid, g.stored.At)
	if r == nil || err != nil {
		return false, err
	}
	var bare bool
	const grants = "(SELECT coalesce(relacl, acldefault('r', relowner)) FROM pg_class WHERE oid = "
	err = c.writer.QueryRow(c.ctx, "SELECT coalesce(("+bareSQL+") AND "+grants+"$1) <@ "+grants+"$2), true)", g.oid, other.oid).Scan(&bare)
	return !bare || compare(r, g.stored, g.stored, false).extra != nil, err
}
