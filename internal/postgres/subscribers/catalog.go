package subscribers

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// catalog knows the source's tables and the subscribers' objects, as the script has left them so far.
// It reads each table from the servers once, and the statements then edit it in memory.
type catalog struct {
	topology  *topology.Topology
	rehearsal rehearsal
	script    Script

	loaded map[schema.Name]*table // by the names that they had when the script began
	named  []*table               // those that the script has created or renamed, in that order
	// created are the names of the other objects that the script has created on each subscriber.
	created map[*topology.Node][]string
}

func newCatalog(top *topology.Topology, r rehearsal, script Script) *catalog {
	return &catalog{topology: top, rehearsal: r, script: script, loaded: map[schema.Name]*table{}, created: map[*topology.Node][]string{}}
}

// commit forgets what holds only within a transaction.
func (c *catalog) commit() {
	for _, t := range slices.AppendSeq(slices.Clone(c.named), maps.Values(c.loaded)) {
		t.isNew = false
		t.rekeyed = false
		t.added = nil
	}
}

// addTable records that a table has been created, or has a new name.
func (c *catalog) addTable(t *table) { c.named = append(c.named, t) }

// addObject records that a subscriber gets an object from the script.
func (c *catalog) addObject(n *topology.Node, name string) { c.created[n] = append(c.created[n], name) }

// find returns the table that a name stands for at this point of the script, or nil.
func (c *catalog) find(ctx context.Context, relation *pg.RangeVar) (*table, error) {
	for _, t := range slices.Backward(c.named) {
		if !t.dropped && t.name.Table == relation.Relname && (relation.Schemaname == "" || relation.Schemaname == t.name.Schema) {
			return t, nil
		}
	}
	names, err := c.rehearsal.resolve(ctx, relation)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	t, err := c.load(ctx, names[0])
	if err != nil || t.dropped || t.name != names[0] {
		return nil, err
	}
	return t, nil
}

// load returns the table that had a name when the script began.
func (c *catalog) load(ctx context.Context, name schema.Name) (*table, error) {
	if t := c.loaded[name]; t != nil {
		return t, nil
	}
	source, err := readShape(ctx, c.topology.Source.Pool, name)
	if err != nil {
		return nil, err
	}
	t := &table{name: name, source: source, replicas: map[*topology.Node]*replica{}}
	if err := c.findSlonyReplicas(ctx, t); err != nil {
		return nil, err
	}
	published := func(n *topology.Node) ([]delivery, error) {
		ways, err := readDeliveries(ctx, n.Pool, name)
		if !n.IsSubscriber() && c.script.creates(name.Table) { // an earlier transaction has made it, and a later one will publish it
			for _, publication := range c.script.publicationsOf(t) {
				ways = append(ways, wholeTable(publication))
			}
		}
		return ways, err
	}
	received := func(r *replica) (bool, error) { return readReplica(ctx, t, r) }
	if err := c.findReplicas(t, published, received); err != nil {
		return nil, err
	}
	c.loaded[name] = t
	return t, nil
}

// readReplica fills in a replica's shape, and reports whether the subscriber has the table. A subscription
// that has not taken the table in counts too, since it still stops at a column that it lacks.
func readReplica(ctx context.Context, t *table, r *replica) (exists bool, err error) {
	l := r.link
	r.shape, err = readShape(ctx, l.To.Pool, t.name)
	if err != nil {
		return false, err
	}
	states, err := postgres.Texts(ctx, l.To.Pool, kinSQL+`SELECT srsubstate::text FROM pg_subscription_rel
		JOIN pg_subscription s ON s.oid = srsubid WHERE subname = $2 AND srrelid IN (TABLE kin)`, ident(t.name), l.Subscription.Name)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(states, func(state string) bool { return state != "r" }) {
		return false, fmt.Errorf("%s is still copying %s\n  wait until it has finished", l, t.name)
	}
	exists = len(r.shape.Columns) > 0
	if !exists && t.source.Partitioned && t.unmanaged == "" {
		t.unmanaged = fmt.Sprintf("%s may get the partitions of %s, and has no table of that name; change them there by hand", l, t.name)
	}
	return exists, nil
}

// replicated returns those of some tables that have a replica.
func (c *catalog) replicated(ctx context.Context, names []schema.Name) (tables []*table, err error) {
	for _, name := range names {
		t, err := c.load(ctx, name)
		if err != nil {
			return nil, err
		}
		if t.replicated() {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// has reports whether a subscriber has an object, or gets it from the script.
func (c *catalog) has(ctx context.Context, n *topology.Node, what object) (has bool, err error) {
	if what.kind == "" {
		return false, nil
	}
	if slices.Contains(c.created[n], what.name.Relname) {
		return true, nil
	}
	names := []string{syntax.Written(what.name)}
	if what.name.Schemaname == "" && (what.kind == aRelation || what.kind == aType) {
		names, err = c.rehearsal.onSearchPath(ctx, what.name.Relname)
		if err != nil {
			return false, err
		}
	}
	return postgres.Holds(ctx, n.Pool, "SELECT bool_or("+what.kind.lookup("name")+" IS NOT NULL) FROM unnest($1::text[]) name", names)
}

// tableOfIndex returns the table that an index is on, or nil if the name is of no such index.
func (c *catalog) tableOfIndex(ctx context.Context, index *pg.RangeVar) (t *table, unique bool, err error) {
	type row struct {
		Schema, Table string
		Unique        bool
	}
	rows, err := postgres.Rows[row](ctx, c.rehearsal.q, `SELECT nspname::text, relname::text, indisunique FROM pg_catalog.pg_index
		JOIN pg_catalog.pg_class c ON c.oid = indrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE indexrelid = to_regclass($1) AND relkind IN ('r', 'p')`, syntax.Written(index))
	if err != nil || len(rows) == 0 {
		return nil, false, postgres.Explained(err)
	}
	t, err = c.load(ctx, schema.Name{Schema: rows[0].Schema, Table: rows[0].Table})
	return t, rows[0].Unique, err
}

// parentOf returns the table that a replicated one is a partition of, or nil, and whether that has a default partition.
func (c *catalog) parentOf(ctx context.Context, t *table) (parent *table, hasDefault bool, err error) {
	if !t.replicated() {
		return nil, false, nil
	}
	names, err := c.rehearsal.parent(ctx, t.name)
	if err != nil || len(names) == 0 {
		return nil, false, err
	}
	parent, err = c.load(ctx, names[0])
	if err != nil {
		return nil, false, err
	}
	hasDefault, err = c.rehearsal.hasDefaultPartition(ctx, parent.name, t.name)
	return parent, hasDefault, err
}

// checkRowsLeave refuses to drop or detach a partition whose rows would stay on a subscriber, which
// they do if that keeps the partitioned table as a plain one. To delete them there is for the user to say.
func (c *catalog) checkRowsLeave(ctx context.Context, partition *table) error {
	ancestors, err := c.rehearsal.ancestors(ctx, partition.name)
	if err != nil {
		return err
	}
	for _, name := range ancestors {
		ancestor, err := c.load(ctx, name)
		if err != nil {
			return err
		}
		for n, r := range ancestor.replicas {
			if r.shape.Partitioned {
				continue
			}
			filled, err := hasRows(ctx, c.rehearsal.q, partition.name)
			if err != nil || !filled {
				return err
			}
			return fmt.Errorf("%s keeps %s as a plain table, and so would keep the rows of %s\n"+
				"  delete the partition's rows in an apply of its own first; "+
				"to keep them there, apply this to the source's URL with --ignore-slot", n.Name, name, partition.name)
		}
	}
	return nil
}
