package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
)

// Clones are empty copies of live tables, under their own names in work schemas. Each is made when it is first needed.
type Clones struct {
	conn   *pgx.Conn
	prefix string // of the work schemas
	fills  bool   // as Config.Fill
	made   cloneState
	// expected are the names of the tables that the script is about to alter.
	expected []string
}

// cloneState is what has been made so far.
type cloneState struct {
	trees       map[uint32]catalog.Tree // the live tables that have been cloned, by their oids
	standIns    map[uint32]uint32       // the clone of each live table and partition
	origins     map[uint32]origin       // the reverse
	created     map[uint32]bool         // the script's own tables, which need no clone
	filled      map[uint32]bool         // the live tables whose clones have their rows
	foreignKeys map[int64]bool          // those that have been cloned
	schemas     map[string]string       // the live schema of each work schema
	// dropped are the live objects that the script has dropped, which are still there in the rehearsal.
	dropped []uint32
}

// origin is what a clone stands for.
type origin struct {
	relation catalog.Relation
	root     uint32
}

func (s cloneState) clone() cloneState {
	s.trees = maps.Clone(s.trees)
	s.standIns = maps.Clone(s.standIns)
	s.origins = maps.Clone(s.origins)
	s.created = maps.Clone(s.created)
	s.filled = maps.Clone(s.filled)
	s.foreignKeys = maps.Clone(s.foreignKeys)
	s.schemas = maps.Clone(s.schemas)
	s.dropped = slices.Clip(s.dropped)
	return s
}

func newClones(conn *pgx.Conn, id string) *Clones {
	return &Clones{conn: conn, prefix: postgres.WorkPrefix + id[:12] + "_", made: cloneState{
		trees:       map[uint32]catalog.Tree{},
		standIns:    map[uint32]uint32{},
		origins:     map[uint32]origin{},
		created:     map[uint32]bool{},
		filled:      map[uint32]bool{},
		foreignKeys: map[int64]bool{},
		schemas:     map[string]string{},
	}}
}

// InSavepoint takes back what do has done on the server if it fails, so that the transaction can go on.
func InSavepoint(ctx context.Context, q postgres.Querier, do func() error) error {
	if err := postgres.ExecAll(ctx, q, "SAVEPOINT rehearsal"); err != nil {
		return err
	}
	failure := do()
	if failure == nil {
		return postgres.ExecAll(ctx, q, "RELEASE rehearsal")
	}
	rollback := postgres.ExecAll(ctx, q, "ROLLBACK TO rehearsal; RELEASE rehearsal")
	return cmp.Or(rollback, failure)
}

// savepoint is InSavepoint for work that may make clones.
func (c *Clones) savepoint(ctx context.Context, do func() error) error {
	made := c.made.clone()
	err := InSavepoint(ctx, c.conn, do)
	if err != nil {
		c.made = made
	}
	return err
}

// try runs statements that may fail without ending the rehearsal.
func (c *Clones) try(ctx context.Context, statements ...string) error {
	return InSavepoint(ctx, c.conn, func() error { return postgres.ExecAll(ctx, c.conn, statements...) })
}

// clone clones a table and its partitions, without foreign keys, unless that has been done. It returns the live tree.
func (c *Clones) clone(ctx context.Context, oid uint32) (catalog.Tree, error) {
	if c.made.standIns[oid] == 0 {
		if err := c.cloneTree(ctx, oid); err != nil {
			return nil, err
		}
	}
	if tree := c.made.trees[oid]; tree != nil {
		return tree, nil
	}
	return catalog.ReadTree(ctx, c.conn, oid, c.prefix) // it has been cloned as a partition
}

// cloneTree clones a table, or the whole of a table above it that the script alters too.
func (c *Clones) cloneTree(ctx context.Context, oid uint32) error {
	const topSQL = `SELECT coalesce((SELECT oid FROM pg_catalog.pg_partition_ancestors($1::oid) WITH ORDINALITY above (oid, n)
		JOIN pg_catalog.pg_class USING (oid) WHERE relname = ANY ($2::name[]) ORDER BY n DESC LIMIT 1)::oid, $1)`
	var top uint32
	if err := c.conn.QueryRow(ctx, topSQL, oid, c.expected).Scan(&top); err != nil {
		return postgres.Explained(err)
	}
	tree, err := catalog.ReadTree(ctx, c.conn, top, c.prefix)
	if err != nil {
		return err
	}
	items, err := catalog.ReadItemsForClones(ctx, c.conn, tree, c.prefix)
	if err != nil {
		return err
	}
	const schemasSQL = `SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = ANY ($1)
		UNION SELECT stxnamespace FROM pg_catalog.pg_statistic_ext WHERE stxrelid = ANY ($1)`
	statements, err := c.addSchemas(ctx, "n.oid IN ("+schemasSQL+")", tree.OIDs())
	if err != nil {
		return err
	}
	for _, r := range tree {
		statements = append(statements, r.Make)
	}
	if c.fills {
		rows, err := c.copyRows(ctx, tree)
		if err != nil {
			return err
		}
		statements = append(statements, rows...)
	}
	for _, it := range items {
		if !it.OfForeignKey() {
			statements = append(statements, it.Make)
		}
	}
	if err := postgres.ExecAll(ctx, c.conn, statements...); err != nil {
		return fmt.Errorf("cannot make an empty copy of %s: %w", tree.Root(), err)
	}
	if c.fills {
		if err := c.copySequences(ctx, tree); err != nil {
			return err
		}
	}
	c.made.trees[top] = tree
	for _, r := range tree {
		standIn, err := catalog.OID(ctx, c.conn, r.Clone())
		if err != nil {
			return err
		}
		c.made.standIns[r.OID] = standIn
		c.made.origins[standIn] = origin{relation: r, root: top}
	}
	return nil
}

// addSchemas notes the missing work schemas of the live schemas n that meet a condition, and returns the statements that make them.
func (c *Clones) addSchemas(ctx context.Context, condition string, args ...any) (statements []string, err error) {
	schemas, err := postgres.Texts(ctx, c.conn, "SELECT n.oid || ' ' || nspname FROM pg_catalog.pg_namespace n WHERE "+condition, args...)
	if err != nil {
		return nil, err
	}
	for _, schema := range schemas {
		oid, live, _ := strings.Cut(schema, " ")
		if work := c.prefix + oid; c.made.schemas[work] == "" {
			c.made.schemas[work] = live
			statements = append(statements, "CREATE SCHEMA "+work)
		}
	}
	return statements, nil
}

// workSchema returns the one that stands for a live schema, or for "" the one in which CREATE puts things.
func (c *Clones) workSchema(ctx context.Context, live string) (string, error) {
	const condition = "nspname = coalesce(nullif($1, ''), current_schema())"
	statements, err := c.addSchemas(ctx, condition, live)
	if err != nil {
		return "", err
	}
	if err := postgres.ExecAll(ctx, c.conn, statements...); err != nil {
		return "", err
	}
	var oid string
	err = c.conn.QueryRow(ctx, "SELECT oid::text FROM pg_catalog.pg_namespace WHERE "+condition, live).Scan(&oid)
	return c.prefix + oid, err
}

// addForeignKeys gives a clone its foreign keys both ways, to clones of the other tables.
func (c *Clones) addForeignKeys(ctx context.Context, tree catalog.Tree) error {
	others, err := catalog.Neighbours(ctx, c.conn, tree)
	if err != nil {
		return err
	}
	for _, oid := range others {
		if _, err := c.clone(ctx, oid); err != nil {
			return err
		}
	}
	items, err := catalog.ReadItemsForClones(ctx, c.conn, tree, c.prefix)
	if err != nil {
		return err
	}
	// A key and its comment have one oid, so all are chosen before any is noted.
	missing := slices.DeleteFunc(items, func(it catalog.Item) bool { return !it.OfForeignKey() || c.made.foreignKeys[it.OID] })
	for _, it := range missing {
		c.made.foreignKeys[it.OID] = true
		if err := c.makeForeignKey(ctx, it); err != nil {
			return err
		}
	}
	return nil
}

// Definition reads the clone of a live table, as it is now.
func (c *Clones) Definition(ctx context.Context, live uint32) (catalog.Definition, error) {
	return catalog.ReadDefinition(ctx, c.conn, c.made.standIns[live])
}

// Complete clones a live table, with its foreign keys both ways, unless that has been done.
func (c *Clones) Complete(ctx context.Context, live uint32) error {
	return c.savepoint(ctx, func() error {
		tree, err := c.clone(ctx, live)
		if err != nil {
			return err
		}
		return c.addForeignKeys(ctx, tree)
	})
}

// Whole returns the live table that has been cloned together with one of its partitions, or with itself.
func (c *Clones) Whole(live uint32) catalog.Tree {
	return c.made.trees[c.made.origins[c.made.standIns[live]].root]
}

// Origin returns the live table or partition that a clone stands for. There is none for a table of the script's.
func (c *Clones) Origin(clone uint32) (catalog.Relation, bool) {
	o, found := c.made.origins[clone]
	return o.relation, found
}

// liveColumn returns the name that a clone's column has in the live table, or "" if the script has added it.
func (c *Clones) liveColumn(ctx context.Context, live catalog.Tree, column catalog.Column) (string, error) {
	names, err := postgres.Texts(ctx, c.conn, `SELECT attname::text FROM pg_catalog.pg_attribute
		WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum OFFSET $2::int - 1 LIMIT 1`, live.Root().OID, column.Number)
	return strings.Join(names, ""), err
}

// Prefix begins the names of the work schemas.
func (c *Clones) Prefix() string { return c.prefix }

// WithLiveNames turns a text about the clones into one about the live tables.
func (c *Clones) WithLiveNames(text string) string {
	for work, live := range c.made.schemas {
		text = strings.ReplaceAll(text, work+".", postgres.Ident(live)+".")
	}
	return text
}

// LiveSchema returns the schema that a work schema stands for. Any other stands for itself.
func (c *Clones) LiveSchema(work string) string { return cmp.Or(c.made.schemas[work], work) }
