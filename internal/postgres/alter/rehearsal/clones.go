package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// Clones are empty copies of live tables, under their own names in work schemas. Each is made when it is first needed.
type Clones struct {
	conn        *pgx.Conn
	prefix      string                  // of the work schemas
	trees       map[uint32]catalog.Tree // the live tables that have been cloned, by their oids
	foreignKeys map[int64]bool          // those that have been cloned
	schemas     map[string]string       // the live schema of each work schema
}

func newClones(conn *pgx.Conn, id string) *Clones {
	return &Clones{
		conn:        conn,
		prefix:      postgres.WorkPrefix + id[:12] + "_",
		trees:       map[uint32]catalog.Tree{},
		foreignKeys: map[int64]bool{},
		schemas:     map[string]string{},
	}
}

// inSavepoint takes back what do has done on the server if it fails, so that the transaction can go on.
func inSavepoint(ctx context.Context, q postgres.Querier, do func() error) error {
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

// savepoint is inSavepoint for work that may make clones.
func (c *Clones) savepoint(ctx context.Context, do func() error) error {
	trees := maps.Clone(c.trees)
	foreignKeys := maps.Clone(c.foreignKeys)
	schemas := maps.Clone(c.schemas)
	return inSavepoint(ctx, c.conn, func() error {
		err := do()
		if err != nil {
			c.trees = trees
			c.foreignKeys = foreignKeys
			c.schemas = schemas
		}
		return err
	})
}

// try runs statements that may fail without ending the rehearsal.
func (c *Clones) try(ctx context.Context, statements ...string) error {
	return inSavepoint(ctx, c.conn, func() error { return postgres.ExecAll(ctx, c.conn, statements...) })
}

// clone clones a table and its partitions, without foreign keys, unless that has been done. It returns the live tree.
func (c *Clones) clone(ctx context.Context, oid uint32) (catalog.Tree, error) {
	for _, tree := range c.trees {
		if tree.Root().OID == oid {
			return tree, nil
		}
		if slices.Contains(tree.OIDs(), oid) { // it has been cloned as a partition
			return catalog.ReadTree(ctx, c.conn, oid, c.prefix)
		}
	}
	tree, err := catalog.ReadTree(ctx, c.conn, oid, c.prefix)
	if err != nil {
		return nil, err
	}
	items, err := catalog.ReadItemsForClones(ctx, c.conn, tree, c.prefix)
	if err != nil {
		return nil, err
	}
	statements, err := c.addSchemas(ctx, tree)
	if err != nil {
		return nil, err
	}
	for _, r := range tree {
		statements = append(statements, r.Make)
	}
	for _, it := range items {
		if !it.OfForeignKey() {
			statements = append(statements, it.Make)
		}
	}
	if err := postgres.ExecAll(ctx, c.conn, statements...); err != nil {
		return nil, fmt.Errorf("cannot make an empty copy of %s: %w", tree.Root(), err)
	}
	c.trees[oid] = tree
	return tree, nil
}

// addSchemas notes the work schemas that a tree's clones need and that are missing, and returns the statements that make them.
func (c *Clones) addSchemas(ctx context.Context, tree catalog.Tree) (statements []string, err error) {
	schemas, err := postgres.Texts(ctx, c.conn, `SELECT DISTINCT n.oid || ' ' || nspname FROM pg_catalog.pg_namespace n WHERE n.oid IN (
		SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = ANY ($1)
		UNION SELECT stxnamespace FROM pg_catalog.pg_statistic_ext WHERE stxrelid = ANY ($1))`, tree.OIDs())
	if err != nil {
		return nil, err
	}
	for _, schema := range schemas {
		oid, live, _ := strings.Cut(schema, " ")
		if work := c.prefix + oid; c.schemas[work] == "" {
			c.schemas[work] = live
			statements = append(statements, "CREATE SCHEMA "+work)
		}
	}
	return statements, nil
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
	missing := slices.DeleteFunc(items, func(it catalog.Item) bool { return !it.OfForeignKey() || c.foreignKeys[it.OID] })
	for _, it := range missing {
		c.foreignKeys[it.OID] = true
		if err := postgres.ExecAll(ctx, c.conn, it.Make); err != nil {
			return err
		}
	}
	return nil
}

// run runs a statement on the clones of the tables that it names.
func (c *Clones) run(ctx context.Context, st syntax.Statement) (Work, error) {
	sql, err := c.redirect(ctx, st)
	if err != nil {
		return NoWork, err
	}
	before, err := observe(ctx, c.conn, c.prefix)
	if err != nil {
		return NoWork, err
	}
	if err := postgres.ExecAll(ctx, c.conn, sql); err != nil {
		return NoWork, Refusal{fmt.Errorf("the server refuses this: %w", rewordedError{err, c.WithLiveNames(err.Error())})}
	}
	after, err := observe(ctx, c.conn, c.prefix)
	return workBetween(before, after), err
}

// rewordedError is an error with another text.
type rewordedError struct {
	cause error
	text  string
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }

// redirect writes a statement so that it names clones, which it makes if need be, and can run in a transaction.
func (c *Clones) redirect(ctx context.Context, st syntax.Statement) (string, error) {
	st = st.Clone()
	tables := []*pg.RangeVar{st.Altered()}
	for _, constraint := range st.Constraints() {
		if constraint.Pktable != nil {
			tables = append(tables, constraint.Pktable)
		}
	}
	for _, table := range tables {
		oid, err := catalog.OID(ctx, c.conn, syntax.Written(table))
		if err != nil {
			return "", err
		}
		if oid == 0 {
			return "", fmt.Errorf("there is no table %s", syntax.Written(table))
		}
		tree, err := c.clone(ctx, oid)
		if err != nil {
			return "", err
		}
		table.Catalogname = ""
		table.Schemaname = tree.Root().CloneSchema
	}
	if index := st.Node.GetIndexStmt(); index != nil {
		index.Concurrent = false
	}
	return syntax.Deparse(st.Node)
}

// Definition reads the clone of a live table, as it is now.
func (c *Clones) Definition(ctx context.Context, live catalog.Tree) (catalog.Definition, error) {
	return catalog.ReadDefinition(ctx, c.conn, live.Root().Clone())
}

// WithLiveNames turns a text about the clones into one about the live tables.
func (c *Clones) WithLiveNames(text string) string {
	for work, live := range c.schemas {
		text = strings.ReplaceAll(text, work+".", postgres.Ident(live)+".")
	}
	return text
}

// LiveSchema returns the schema that a work schema stands for.
func (c *Clones) LiveSchema(work string) string { return c.schemas[work] }

// Schemas returns the work schemas, sorted.
func (c *Clones) Schemas() []string { return slices.Sorted(maps.Keys(c.schemas)) }

// KeepOnly drops all clones but that of one table, and leaves that only what rows can be copied into
// quickly and without effects: its columns and its valid checks.
func (c *Clones) KeepOnly(ctx context.Context, live catalog.Tree) error {
	kept, err := c.Definition(ctx, live)
	if err != nil {
		return err
	}
	var statements []string
	for _, it := range kept.Items {
		if it.Unmake != "" && it.MadeAtSwap() {
			statements = append(statements, it.Unmake)
		}
	}
	for _, it := range kept.Items { // after the foreign keys, which depend on them
		if it.Unmake != "" && it.Kind == catalog.Index {
			statements = append(statements, it.Unmake)
		}
	}
	for oid, other := range c.trees {
		if oid != live.Root().OID {
			statements = append(statements, "DROP TABLE "+other.Root().Clone())
		}
	}
	return postgres.ExecAll(ctx, c.conn, statements...)
}
