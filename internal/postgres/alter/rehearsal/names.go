package rehearsal

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

var (
	//go:embed sql/resolve.sql
	resolveSQL string
	//go:embed sql/cascade.sql
	cascadeSQL string
)

// Relation is what a name means at this point of the script. It is a row of resolve.sql.
type Relation struct {
	// OID is 0 if the name means nothing. It is a clone's if there is one.
	OID    uint32
	Kind   string // as in pg_class
	Schema string
	// Table is that of an index or of an identity's sequence, and otherwise the relation itself.
	Table uint32
}

// HasRows reports whether it is a table or a materialized view.
func (r Relation) HasRows() bool { return r.Kind == "r" || r.Kind == "p" || r.Kind == "m" }

// Resolve finds a relation, as the server would after the statements so far.
func (c *Clones) Resolve(ctx context.Context, name *pg.RangeVar) (Relation, error) {
	gone := c.Replaced()
	found, err := postgres.Rows[Relation](ctx, c.conn, resolveSQL, name.Schemaname, name.Relname, c.prefix, gone)
	if err != nil || len(found) == 0 {
		return Relation{}, postgres.Explained(err)
	}
	return found[0], nil
}

// Live returns the oid of the live relation that is or has a relation, or 0 if that is the script's own.
func (c *Clones) Live(r Relation) uint32 {
	if c.made.created[r.Table] {
		return 0
	}
	if o, isClone := c.made.origins[r.Table]; isClone {
		return o.relation.OID
	}
	return r.Table
}

// nameOf returns the name that a relation has in the rehearsal.
func (c *Clones) nameOf(ctx context.Context, oid uint32) (*pg.RangeVar, error) {
	name := &pg.RangeVar{}
	err := c.conn.QueryRow(ctx, `SELECT nspname::text, relname::text FROM pg_catalog.pg_class c
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`, oid).Scan(&name.Schemaname, &name.Relname)
	return name, postgres.Explained(err)
}

// standIn points a name at a clone, which it makes if need be, or at a table of the script's.
func (c *Clones) standIn(ctx context.Context, name *pg.RangeVar) error {
	relation, err := c.Resolve(ctx, name)
	if err != nil {
		return err
	}
	if relation.OID == 0 {
		return noTable(name)
	}
	if live := c.Live(relation); live == relation.Table {
		if _, err := c.clone(ctx, live); err != nil {
			return err
		}
		relation, err = c.Resolve(ctx, name)
		if err != nil {
			return err
		}
	}
	if c.Live(relation) == relation.Table { // an invalid index is not cloned
		return fmt.Errorf("%s has no clone", syntax.Written(name))
	}
	name.Catalogname = ""
	name.Schemaname = relation.Schema
	return nil
}

// redirect writes a statement so that it names no live table, and can run in a transaction.
func (c *Clones) redirect(ctx context.Context, st syntax.Statement) (string, error) {
	st = st.Clone()
	tables := []*pg.RangeVar{st.Altered()}
	for _, constraint := range st.Constraints() {
		if constraint.Pktable != nil {
			tables = append(tables, constraint.Pktable)
		}
	}
	for _, table := range tables {
		if err := c.standIn(ctx, table); err != nil {
			return "", err
		}
	}
	if index := st.Node.GetIndexStmt(); index != nil {
		index.Concurrent = false
	}
	return syntax.Deparse(st.Node)
}

// noteDrop notes that a live object is gone, with any views that depend on it.
func (c *Clones) noteDrop(ctx context.Context, oid uint32) error {
	var gone []uint32
	err := c.conn.QueryRow(ctx, cascadeSQL, []uint32{oid}).Scan(&gone)
	c.made.dropped = append(c.made.dropped, gone...)
	return postgres.Explained(err)
}

// settleIndexNames gives the indexes that a statement has added the names that they get among all the
// relations of their schema. The server has named them among the clones alone.
func (c *Clones) settleIndexNames(ctx context.Context, result *Result) (err error) {
	st := result.Statement
	changed := false
	for _, it := range result.After.Added(result.Before, catalog.Index) {
		index, err := c.nameOf(ctx, uint32(it.OID))
		if err != nil {
			return err
		}
		free, err := c.freeName(ctx, index)
		if err != nil {
			return err
		}
		if free == it.Name {
			continue
		}
		written := st.Node.GetIndexStmt().GetIdxname() == it.Name ||
			slices.ContainsFunc(st.Constraints(), func(k *pg.Constraint) bool { return k.Conname == it.Name })
		if written {
			return Refusal{postgres.Foreseen(postgres.DuplicateTable, fmt.Errorf("the server refuses this: relation %s already exists; if it is an invalid index, drop it",
				postgres.Ident(c.LiveSchema(index.Schemaname), it.Name)))}
		}
		if err := postgres.ExecAll(ctx, c.conn, "ALTER INDEX "+syntax.Written(index)+" RENAME TO "+postgres.Ident(free)); err != nil {
			return err
		}
		changed = true
	}
	if changed {
		result.After, err = c.Definition(ctx, result.Table.Root().OID)
	}
	return err
}

// freeName returns the name of a clone's index, or if a live relation has it, the next that is free.
func (c *Clones) freeName(ctx context.Context, index *pg.RangeVar) (string, error) {
	gone := c.Replaced()
	stem := strings.TrimRight(index.Relname, "0123456789")
	for n, candidate := 1, index.Relname; ; n++ {
		prefix := c.prefix
		if candidate == index.Relname {
			prefix = postgres.WorkPrefix // which leaves out the clones, and so the index itself
		}
		taken, err := postgres.Rows[Relation](ctx, c.conn, resolveSQL, c.LiveSchema(index.Schemaname), candidate, prefix, gone)
		if err != nil || len(taken) == 0 {
			return candidate, postgres.Explained(err)
		}
		candidate = fmt.Sprint(stem, n)
	}
}

func noTable(name *pg.RangeVar) error {
	return postgres.Foreseen(postgres.UndefinedTable, fmt.Errorf("there is no table %s", syntax.Written(name)))
}
