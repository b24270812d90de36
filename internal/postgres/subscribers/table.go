package subscribers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// table is one of the source's tables, as the script has left it so far.
type table struct {
	schema.Name
	shape
	// fresh says that the transaction in hand has made it, and dropped that the script has dropped it.
	fresh, dropped bool
	// rekeyed says that the transaction in hand has given it a primary key or an identity index.
	rekeyed  bool
	replicas map[*Node]*replica
	// exposure names a replica of it that instep cannot change, if there is one.
	exposure string
	slony    []slonyTable
}

// shape is a table on one server.
type shape struct {
	Columns []column
	// Identity names the index by which its rows are found, and Key that index's columns.
	Identity    string
	Key         []string
	Full        bool // whole old rows are logged, of it or of a partition
	Partitioned bool
}

type column struct {
	Name     string
	Type     uint32
	Modifier int32
	NotNull  bool
	// Bound says that something other than NOT NULL might refuse a row that lacks it.
	Bound bool
}

// replica is a table on a subscriber.
type replica struct {
	shape
	link *Link
	carriage
}

// carriage is how a table gets to a subscriber, over every hop from the source.
type carriage struct {
	Publications []string // those of the last hop
	Listed       bool     // a column list keeps new columns from it
	Partial      bool     // it has only some of the rows
	NoUpdates    bool
	Generated    bool // it is sent the values of generated columns
}

// familySQL is the table $1 and those that inherit from it, or are its partitions.
const familySQL = `WITH RECURSIVE family (oid) AS (SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)`

// kinSQL adds the tables that it is a partition of, under any of whose names it may be published.
const kinSQL = familySQL + `, kin AS (TABLE family UNION SELECT relid::oid FROM pg_partition_ancestors(to_regclass($1)))`

func readShape(ctx context.Context, q postgres.Querier, name schema.Name) (s shape, err error) {
	err = q.QueryRow(ctx, familySQL+` SELECT coalesce(max(x.relname::text), ''), array_agg(a.attname::text) FILTER (WHERE a.attname IS NOT NULL),
		  EXISTS (SELECT FROM family JOIN pg_catalog.pg_class USING (oid) WHERE relreplident = 'f'), coalesce(bool_or(c.relkind = 'p'), false)
		FROM pg_catalog.pg_class c LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indimmediate AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END
		LEFT JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (i.indkey)
		WHERE c.oid = to_regclass($1)`, ident(name)).Scan(&s.Identity, &s.Key, &s.Full, &s.Partitioned)
	if err != nil {
		return s, err
	}
	s.Columns, err = postgres.Rows[column](ctx, q, familySQL+` SELECT attname::text, atttypid, atttypmod, attnotnull, attidentity <> '' OR t.typtype = 'd'
		  OR EXISTS (SELECT FROM family JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attname) = (family.oid, own.attname) WHERE a.attnotnull > own.attnotnull OR EXISTS (
		    SELECT FROM pg_catalog.pg_depend d WHERE d.refclassid = 'pg_catalog.pg_class'::regclass AND (d.refobjid, d.refobjsubid) = (a.attrelid, a.attnum) AND (
		      d.classid = 'pg_catalog.pg_constraint'::regclass AND d.objid IN (SELECT oid FROM pg_catalog.pg_constraint WHERE conrelid = a.attrelid AND contype NOT IN ('f', 'n'))
		      OR d.classid = d.refclassid AND d.objid IN (SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = a.attrelid AND indisunique))))
		FROM pg_catalog.pg_attribute own JOIN pg_catalog.pg_type t ON t.oid = atttypid WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, ident(name))
	return s, err
}

func (s *shape) column(name string) *column {
	if i := slices.IndexFunc(s.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &s.Columns[i]
	}
	return nil
}

// keyless reports whether the table, or a partition of it, may have nothing by which to send an update.
func (s *shape) keyless() bool { return s.Identity == "" && (!s.Full || s.Partitioned) }

// shapes returns the table on every server that has it.
func (t *table) shapes() []*shape {
	all := []*shape{&t.shape}
	for _, r := range t.replicas {
		all = append(all, &r.shape)
	}
	return all
}

func (t *table) anywhere(holds func(*shape) bool) bool { return slices.ContainsFunc(t.shapes(), holds) }

func (t *table) anyReplica(holds func(*replica) bool) bool {
	for _, r := range t.replicas {
		if holds(r) {
			return true
		}
	}
	return false
}

// exact reports whether some replica needs the very columns and types that the source has: one that
// finds a row by all its values, which an extra or a converted one would never match, or Slony-I's.
func (t *table) exact() bool {
	return len(t.slony) > 0 || t.anyReplica(func(r *replica) bool { return r.Identity == "" && !r.NoUpdates && t.Full })
}

// find returns the table that a name stands for at this point of the script, or nil.
func (o *Orderer) find(ctx context.Context, relation *pg.RangeVar) (*table, error) {
	for _, t := range slices.Backward(o.named) {
		if !t.dropped && t.Table == relation.Relname && (relation.Schemaname == "" || relation.Schemaname == t.Schema) {
			return t, nil
		}
	}
	names, err := postgres.Rows[schema.Name](ctx, o.stage, `SELECT nspname::text, relname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p')`, syntax.Written(relation))
	if err != nil || len(names) == 0 {
		return nil, postgres.Explained(err)
	}
	t, err := o.load(ctx, names[0])
	if err != nil || t.dropped || t.Name != names[0] {
		return nil, err
	}
	return t, nil
}

// load returns the table that had a name when the script began.
func (o *Orderer) load(ctx context.Context, name schema.Name) (t *table, err error) {
	t = o.tables[name]
	if t != nil {
		return t, nil
	}
	t = &table{Name: name, replicas: map[*Node]*replica{}}
	t.shape, err = readShape(ctx, o.fleet.Source.Pool, name)
	if err != nil {
		return nil, err
	}
	if err := o.loadSlony(ctx, t); err != nil {
		return nil, err
	}
	err = o.trace(t, func(n *Node) ([]carriage, error) {
		ways, err := carriages(ctx, n.Pool, name)
		if !n.fed() && slices.ContainsFunc(o.script.Statements, func(st syntax.Statement) bool { return st.Created().GetRelname() == name.Table }) {
			promised, _ := o.publishedByScript(t) // an earlier transaction has made it, and a later one will publish it
			for _, publication := range promised {
				ways = append(ways, carriage{Publications: []string{publication}})
			}
		}
		return ways, err
	}, func(l *Link, r *replica) (has bool, err error) {
		r.shape, err = readShape(ctx, l.To.Pool, name)
		if err != nil {
			return false, err
		}
		states, err := postgres.Texts(ctx, l.To.Pool, kinSQL+` SELECT srsubstate::text FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
			WHERE subname = $2 AND srrelid IN (TABLE kin)`, ident(name), l.Name)
		if err == nil && slices.ContainsFunc(states, func(state string) bool { return state != "r" }) {
			err = fmt.Errorf("%s is still copying %s\n  wait until it has finished", l, name)
		}
		if len(r.Columns) == 0 && t.Partitioned && t.exposure == "" {
			t.exposure = fmt.Sprintf("%s may get the partitions of %s, and has no table of that name; change them there by hand", l, name)
		}
		// A subscription that has not taken the table in still stops at a column that it lacks.
		return len(r.Columns) > 0, err
	})
	o.tables[name] = t
	return t, err
}

// carriages says how each publication of a server, but for those of instep's copies, carries a table.
func carriages(ctx context.Context, q postgres.Querier, name schema.Name) ([]carriage, error) {
	return postgres.Rows[carriage](ctx, q, kinSQL+`
		SELECT ARRAY[p.pubname::text], coalesce(bool_or(to_jsonb(r)->>'prattrs' IS NOT NULL), false), coalesce(bool_or(to_jsonb(r)->>'prqual' IS NOT NULL), false) OR NOT p.pubinsert, NOT p.pubupdate,
		  coalesce(bool_or(to_jsonb(p)->>'pubgencols' = 's'), false)
		FROM pg_catalog.pg_publication p LEFT JOIN pg_catalog.pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid IN (TABLE kin)
		WHERE p.pubname !~ $2 AND (r.oid IS NOT NULL OR p.puballtables AND (SELECT relpersistence = 'p' FROM pg_catalog.pg_class WHERE oid = to_regclass($1)) OR EXISTS (
		  SELECT FROM pg_catalog.pg_publication_tables t WHERE t.pubname = p.pubname AND format('%I.%I', t.schemaname, t.tablename) IN (
		    SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_catalog.pg_class WHERE oid IN (TABLE kin))))
		GROUP BY p.pubname, p.pubinsert, p.pubupdate ORDER BY 1`, ident(name), postgres.CopyNames)
}

// trace follows a table from the source through the subscriptions. Published says how a server
// publishes it, and received fills in a subscriber's side and says whether that takes it.
func (o *Orderer) trace(t *table, published func(*Node) ([]carriage, error), received func(*Link, *replica) (bool, error)) error {
	for _, n := range o.fleet.nodes() {
		upstream := &replica{}
		if n.fed() {
			upstream = t.replicas[n]
			if upstream == nil {
				continue
			}
		}
		ways, err := published(n)
		if err != nil {
			return err
		}
		t.exposure = cmp.Or(t.exposure, o.exposure(n, t, ways))
		for _, l := range n.Out {
			r := &replica{link: l, carriage: combine(upstream.carriage, ways, l.Publications)}
			if r.Publications == nil {
				continue
			}
			switch has, err := received(l, r); {
			case err != nil:
				return err
			case !has:
			case !l.To.fed():
				return fmt.Errorf("%s is replicated back to the source by %s, and instep orders changes only from one source outward", t.Name, l)
			case t.replicas[l.To] != nil:
				return fmt.Errorf("%s reaches %s in two ways, which have no order between them", t.Name, l.To.Name)
			default:
				t.replicas[l.To] = r
			}
		}
	}
	return nil
}

// combine gives the carriage of a subscription to several publications, after the hops before it.
func combine(upstream carriage, ways []carriage, publications []string) carriage {
	c := carriage{Listed: true, Partial: true, NoUpdates: true}
	for _, w := range ways {
		if slices.Contains(publications, w.Publications[0]) {
			c = carriage{append(c.Publications, w.Publications...), c.Listed && w.Listed, c.Partial && w.Partial, c.NoUpdates && w.NoUpdates, c.Generated || w.Generated}
		}
	}
	return carriage{c.Publications, c.Listed || upstream.Listed, c.Partial || upstream.Partial, c.NoUpdates || upstream.NoUpdates, c.Generated}
}

func (o *Orderer) loadSlony(ctx context.Context, t *table) (err error) {
	t.slony, err = o.fleet.slonyTables(ctx, t.Name)
	if err != nil {
		return err
	}
	source := o.fleet.Source
	for _, entry := range t.slony {
		if entry.Origin != source.slonyID(entry.Schema) {
			t.exposure = fmt.Sprintf("Slony-I feeds %s from node %d; apply the change there", t.Name, entry.Origin)
			return nil
		}
		for _, id := range entry.Receivers {
			i := slices.IndexFunc(source.Out, func(l *Link) bool {
				return l.slony != nil && l.Name == entry.Schema && l.To.slonyID(entry.Schema) == id
			})
			if i < 0 {
				t.exposure = fmt.Sprintf("Slony-I sends %s to node %d, which %s", t.Name, id, o.missing(""))
				continue
			}
			r := &replica{link: source.Out[i]}
			r.shape, err = readShape(ctx, r.link.To.Pool, t.Name)
			if err != nil {
				return err
			}
			t.replicas[r.link.To] = r
		}
	}
	return nil
}
