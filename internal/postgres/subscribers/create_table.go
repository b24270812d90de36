package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// createTable makes a new table on each subscriber that will get its rows, and has that copy them afterwards.
type createTable struct {
	stmt   *statement
	script Script
	table  *table
	parent *table // if it is a partition
	// extended are the publications to which instep adds the table, though the script does not.
	extended map[nodePublication]bool
}

type nodePublication struct {
	node *topology.Node
	name string
}

func classifyCreateTable(ctx context.Context, s *statement) error {
	relation := s.parsed.Created()
	existing, err := s.catalog.find(ctx, relation)
	switch {
	case err != nil:
		return err
	case relation.Relpersistence != "p": // no publication has a temporary or an unlogged table
		return nil
	case existing != nil && s.rehearsal.createsIn(ctx, existing.name.Schema, relation): // IF NOT EXISTS, or the source refuses it
		return nil
	}
	schemaName, err := s.rehearsal.creationSchema(ctx, relation)
	if err != nil {
		return err
	}
	t := &table{name: schema.Name{Schema: schemaName, Table: relation.Relname}, isNew: true, replicas: map[*topology.Node]*replica{}}
	for _, definition := range syntax.Find[*pg.ColumnDef](s.parsed.Node) {
		t.source.Columns = append(t.source.Columns, column{Name: definition.Colname})
	}
	c := &createTable{stmt: s, script: s.catalog.script, table: t, extended: map[nodePublication]bool{}}
	if create := s.parsed.Node.GetCreateStmt(); create.GetPartbound() != nil {
		c.parent, err = s.catalog.find(ctx, create.InhRelations[0].GetRangeVar())
		if err != nil {
			return err
		}
	}
	if err := c.findReplicas(ctx); err != nil {
		return err
	}
	s.catalog.addTable(t)
	if s.parsed.Node.GetCreateTableAsStmt() != nil {
		s.tx.writes = append(s.tx.writes, s.place)
	}
	return c.addItem(ctx)
}

// findReplicas works out which subscribers will get the table.
func (c *createTable) findReplicas(ctx context.Context) error {
	published := func(n *topology.Node) ([]delivery, error) { return c.deliveries(ctx, n) }
	received := func(r *replica) (bool, error) { return c.subscribe(r), nil }
	if err := c.stmt.catalog.findReplicas(c.table, published, received); err != nil {
		return err
	}
	for _, l := range c.stmt.topology.Source.Out {
		if l.IsSlony() && (c.parent == nil || c.parent.replicas[l.To] != nil) {
			c.table.replicas[l.To] = &replica{link: l, shape: shape{Columns: slices.Clone(c.table.source.Columns)}}
			c.stmt.note("Slony-I sends none of its rows until it is added to a set")
		}
	}
	if len(c.table.replicas) == 0 && len(c.stmt.topology.Subscribers) > 0 {
		c.stmt.note("no publication will have it, so the subscribers do not get it")
	}
	return nil
}

// deliveries says which of a server's publications will have the table: by themselves, by a statement
// of the script, or because they list every other table of its schema and instep keeps them so.
func (c *createTable) deliveries(ctx context.Context, n *topology.Node) (ways []delivery, err error) {
	if c.parent != nil && !c.parent.isNew {
		ways, err = readDeliveries(ctx, n.Pool, c.parent.name)
		if err != nil {
			return nil, err
		}
	}
	type publication struct {
		Name                string
		Automatic, ListsAll bool
	}
	publications, err := postgres.Rows[publication](ctx, n.Pool, `SELECT pubname::text, puballtables OR `+coversSchemaSQL+`, `+listsSchemaSQL+`
		FROM pg_publication p WHERE pubname !~ $2 ORDER BY 1`, postgres.Ident(c.table.name.Schema), postgres.CopyNames)
	if err != nil {
		return nil, err
	}
	scripted := c.script.publicationsOf(c.table, c.parent)
	for _, p := range publications {
		switch {
		case slices.ContainsFunc(ways, func(w delivery) bool { return w.Publications[0] == p.Name }):
			// It has the table through the parent.
		case p.Automatic, c.hasNewParent(n, p.Name), !n.IsSubscriber() && slices.Contains(scripted, p.Name):
			ways = append(ways, wholeTable(p.Name))
		case p.ListsAll && c.mayExtend(n, p.Name):
			c.extended[nodePublication{n, p.Name}] = true
			ways = append(ways, wholeTable(p.Name))
		}
	}
	return ways, nil
}

// listsSchemaSQL holds if the role owns the publication p, and that lists every table of the schema $1 whole.
const listsSchemaSQL = `pg_has_role(pubowner, 'usage') AND coalesce((
	SELECT bool_and(r.oid IS NOT NULL AND to_jsonb(r)->>'prattrs' IS NULL AND to_jsonb(r)->>'prqual' IS NULL)
	FROM pg_class c LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, c.oid)
	WHERE relnamespace = to_regnamespace($1) AND relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p'), false)`

// hasNewParent reports whether the table is a partition of a new one that a publication will have.
func (c *createTable) hasNewParent(n *topology.Node, publication string) bool {
	return c.parent != nil && c.parent.isNew && c.parent.anyReplica(func(r *replica) bool {
		return r.link.From == n && slices.Contains(r.delivery.Publications, publication)
	})
}

// mayExtend reports whether instep may add the table to a publication, though the script does not.
func (c *createTable) mayExtend(n *topology.Node, publication string) bool {
	if c.parent != nil || len(n.UnknownSlots) > 0 || len(n.SubscriptionsTo(publication)) == 0 {
		return false
	}
	return n.IsSubscriber() || !c.script.altersPublication() && c.script.Wanted(c.table.name) && c.script.givesKey(c.table.name.Table)
}

// subscribe has a subscription take the table in, and reports whether its subscriber needs a table for that.
// One that keeps the parent as a plain table needs no partition.
func (c *createTable) subscribe(r *replica) bool {
	l := r.link
	tx := c.stmt.tx
	r.shape.Columns = slices.Clone(c.table.source.Columns)
	tx.refresh(l)
	for _, publication := range r.delivery.Publications {
		if c.extended[nodePublication{l.From, publication}] {
			tx.publishes = append(tx.publishes, pendingPublish{l, publication, c.table})
			c.stmt.note("it is added to publication %s on %s, which has every other table of schema %s",
				publication, l.From.Name, c.table.name.Schema)
		}
	}
	return c.parent == nil || c.parent.replicas[l.To] != nil && c.parent.replicas[l.To].shape.Partitioned
}

func (c *createTable) addItem(ctx context.Context) (err error) {
	it := c.stmt.add(beforeSource, c.table)
	it.models, err = c.models(ctx)
	if err != nil {
		return err
	}
	if c.parent != nil {
		hasDefault, err := c.stmt.rehearsal.hasDefaultPartition(ctx, c.parent.name, c.table.name)
		if err != nil {
			return err
		}
		if hasDefault {
			it.timing = inStream
		}
	}
	for n := range c.table.replicas {
		it.on[n], err = c.ddlFor(ctx, n)
		if err != nil {
			return err
		}
	}
	return nil
}

// models returns the tables that the new one takes its columns from.
func (c *createTable) models(ctx context.Context) (models []*table, err error) {
	node := c.stmt.parsed.Clone().Node
	syntax.DropForeignKeys(node, func(*pg.RangeVar) bool { return true })
	for _, name := range syntax.Find[*pg.RangeVar](node) {
		t, err := c.stmt.catalog.find(ctx, name)
		if err != nil {
			return nil, err
		}
		if t != nil {
			models = append(models, t)
		}
	}
	return models, nil
}

// ddlFor returns the statement that makes the table, empty, on a subscriber.
func (c *createTable) ddlFor(ctx context.Context, n *topology.Node) (ddl, error) {
	name := c.table.name
	node := c.stmt.parsed.Clone().Node
	if as := node.GetCreateTableAsStmt(); as != nil {
		as.Into.SkipData = true
	}
	if err := c.stmt.dropPartialForeignKeys(ctx, n, node); err != nil {
		return ddl{}, err
	}
	sql, err := syntax.Deparse(node)
	if err != nil {
		return ddl{}, err
	}
	existsSQL := "to_regclass(" + postgres.EscapedLiteral(ident(name)) + ") IS NOT NULL"
	exists, err := postgres.Holds(ctx, n.Pool, existsSQL)
	if err != nil {
		return ddl{}, err
	}
	if !exists {
		return ddl{sql: sql, undo: &Undo{SQL: "DROP TABLE " + ident(name) + " CASCADE", If: existsSQL}}, nil
	}
	old := c.stmt.catalog.loaded[name]
	freedByScript := old != nil && old.replicas[n] != nil && (old.dropped || old.name != name)
	if !freedByScript {
		return ddl{}, fmt.Errorf("%s already has a table %s of its own\n  drop or rename that first", n.Name, name)
	}
	return ddl{sql: sql}, nil
}
