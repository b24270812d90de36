package rehearsal

import (
	"context"
	_ "embed"
	"maps"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
)

// SmallTable is the size, with indexes, up to which a statement that goes through every row is brief.
const SmallTable = 4 << 20

//go:embed sql/likeness.sql
var likenessSQL string

// copyRows returns the statement that gives a small table's clone its rows, or none for a large table.
func (c *Clones) copyRows(ctx context.Context, tree catalog.Tree) ([]string, error) {
	root := tree.Root()
	var size Size
	err := c.conn.QueryRow(ctx, measureSQL, root.OID).Scan(&size.Bytes, &size.Rows)
	if err != nil || size.Bytes > SmallTable {
		return nil, postgres.Explained(err)
	}
	for _, oid := range tree.OIDs() {
		c.made.filled[oid] = true
	}
	const sql = `SELECT format('INSERT INTO %s (%2$s) SELECT %2$s FROM %3$s', $2::text, string_agg(quote_ident(attname), ', '), $3::text)
		FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' HAVING count(*) > 0`
	return postgres.Texts(ctx, c.conn, sql, root.OID, root.Clone(), root.Live())
}

// copySequences gives a table's clones what a client would see of its sequences.
func (c *Clones) copySequences(ctx context.Context, tree catalog.Tree) error {
	for _, r := range tree {
		statements, err := postgres.Texts(ctx, c.conn, likenessSQL, r.OID, r.Clone(), r.CloneSchema)
		if err != nil {
			return postgres.Explained(err)
		}
		if err := postgres.ExecAll(ctx, c.conn, statements...); err != nil {
			return err
		}
	}
	return nil
}

// makeForeignKey leaves the rows of a filled clone unchecked, if its parent's is empty.
func (c *Clones) makeForeignKey(ctx context.Context, it catalog.Item) error {
	if !c.fills {
		return postgres.ExecAll(ctx, c.conn, it.Make)
	}
	err := c.try(ctx, it.Make)
	if postgres.Code(err) != postgres.ForeignKeyViolation {
		return err
	}
	return postgres.ExecAll(ctx, c.conn, it.Make+" NOT VALID")
}

// Filled reports whether the clone of a live table has been given its rows.
func (c *Clones) Filled(live uint32) bool { return c.made.filled[live] }

// Replaced returns the live relations that the script would no longer find: they have a clone, or it has dropped them.
func (c *Clones) Replaced() []uint32 {
	return slices.AppendSeq(slices.Concat([]uint32{0}, c.made.dropped), maps.Keys(c.made.standIns))
}

// Schemas returns the live schema of each work schema.
func (c *Clones) Schemas() map[string]string { return c.made.schemas }
