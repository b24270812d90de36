package alter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// writability finds the changes that the server accepts, and after which it refuses the application's
// updates because of a publication. Clones are published as their tables are, and the server is
// asked to plan an update and a delete of each.
type writability struct {
	watched map[uint32]*watched // by the live table, or by one that the script has made on the stage
}

type watched struct {
	name    string
	staged  uint32 // the oid of what stands for it
	entries int    // in publications
	born    bool
	// unknown says that the stage has missed a statement about it, or that it was not writable to begin with.
	unknown bool
}

// watch clones a table into publications like its own, if it is in any.
func (p *planner) watch(ctx context.Context, oid uint32) error {
	published, err := postgres.Holds(ctx, p, "EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname !~ $1)", postgres.CopyNames)
	if err != nil || !published || p.watched[oid] != nil {
		return err
	}
	return p.attempt(ctx, func() error {
		tree, err := p.cloneOf(ctx, oid)
		if err != nil {
			return err
		}
		for _, r := range tree {
			statements, err := postgres.Texts(ctx, p, `SELECT concat(format('CREATE PUBLICATION %I FOR TABLE ONLY %s', concat($3::text, p.oid, '_', $1::oid, '_', $5::oid), $2::text), `+p.script.publicationDetails()+`,
				  format(' WITH (publish = %L, publish_via_partition_root = %s)', concat_ws(',', 'insert', CASE WHEN pubupdate THEN 'update' END, CASE WHEN pubdelete THEN 'delete' END), pubviaroot::text))
				FROM pg_catalog.pg_publication p LEFT JOIN pg_catalog.pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, $1)
				WHERE pubname !~ $4 AND NOT puballtables AND NOT starts_with(pubname, $3) AND (r.oid IS NOT NULL OR EXISTS (
				  SELECT FROM pg_catalog.pg_publication_tables t WHERE t.pubname = p.pubname AND (schemaname, tablename) = ($6, $7)))`,
				r.OID, r.clone(), p.prefix, postgres.CopyNames, oid, r.Schema, r.Name)
			err = cmp.Or(err, postgres.ExecAll(ctx, p, statements...))
			if err != nil {
				return err
			}
		}
		w := &watched{name: tree[0].String()}
		w.staged, err = oidOf(ctx, p, tree[0].clone())
		if err != nil {
			return err
		}
		refusal, err := p.refusalOfWrites(ctx, w.staged)
		w.unknown, p.watched[oid] = refusal != nil, w
		return cmp.Or(err, p.countEntries(ctx, w))
	})
}

func (p *planner) countEntries(ctx context.Context, w *watched) error {
	return p.QueryRow(ctx, "SELECT count(*) FROM pg_catalog.pg_publication_rel WHERE prrelid = $1", w.staged).Scan(&w.entries)
}

// refusalOfWrites returns the server's objection to updating or deleting a table's rows, if a publication is the cause.
func (st *stage) refusalOfWrites(ctx context.Context, oid uint32) (refusal, err error) {
	statements, err := postgres.Texts(ctx, st, `SELECT unnest(ARRAY[format('EXPLAIN DELETE FROM ONLY %s', c.oid::regclass), format('EXPLAIN UPDATE ONLY %s SET %I = DEFAULT', c.oid::regclass, attname)])
		FROM pg_catalog.pg_class c, LATERAL (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped LIMIT 1) any_column
		WHERE relkind = 'r' AND (c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid)))`, oid)
	if err != nil {
		return nil, err
	}
	err = st.attempt(ctx, func() error { return postgres.ExecAll(ctx, st, statements...) })
	switch postgres.Code(err) {
	case postgres.NotInState, postgres.InvalidColumnReference:
		return err, nil
	case "":
		return nil, err
	}
	return nil, nil // the role may not write it
}

func unwritable(name string, refusal error) error {
	return fmt.Errorf("%s is published, and afterwards the application's writes to it would fail: %w\n  "+
		"in the same transaction, give it a replica identity whose columns are all published: a key, or FULL", name, refusal)
}

// checkWritable looks at the existing tables, at the end of a transaction.
func (p *planner) checkWritable(ctx context.Context) error { return p.checkWatched(ctx, false) }

// checkNewWritable looks at those that the script makes, at its end.
func (p *planner) checkNewWritable(ctx context.Context) error { return p.checkWatched(ctx, true) }

func (p *planner) checkWatched(ctx context.Context, born bool) error {
	for _, oid := range slices.Sorted(maps.Keys(p.watched)) {
		w, entries := p.watched[oid], p.watched[oid].entries
		if w.unknown || w.born != born {
			continue
		}
		refusal, err := p.refusalOfWrites(ctx, w.staged)
		err = cmp.Or(err, p.countEntries(ctx, w))
		switch {
		case err != nil:
			return err
		case refusal != nil:
			return unwritable(w.name, refusal)
		case w.entries < entries:
			return fmt.Errorf("CASCADE would take %s out of a publication that names the column, and its changes would silently stop\n  alter the publication first", w.name)
		}
	}
	return nil
}

// followIndexDrop drops an index on the stage, if it is a published table's replica identity.
func (p *planner) followIndexDrop(ctx context.Context, oid uint32) error {
	type index struct {
		Table  uint32
		Schema uint32
		Name   string
	}
	found, err := postgres.Rows[index](ctx, p, "SELECT indrelid, relnamespace, relname::text FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON oid = indexrelid WHERE oid = $1 AND indisreplident", oid)
	if err != nil || len(found) == 0 {
		return err
	}
	if err := p.watch(ctx, found[0].Table); err != nil || p.watched[found[0].Table] == nil {
		return err
	}
	return postgres.ExecAll(ctx, p, "DROP INDEX IF EXISTS "+postgres.Ident(fmt.Sprint(p.prefix, found[0].Schema), found[0].Name)+" CASCADE")
}

// keyedSQL holds if the updates of the table c can be published.
const keyedSQL = `(c.relreplident = 'f' OR EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
	AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END))`

// checkKeysKept fails a transaction that has taken the key from a published table in a way that the
// stage could not follow, as in a DO block or under a new name.
func (a *attempt) checkKeysKept(ctx context.Context) error {
	type table struct {
		OID  uint32
		Name string
	}
	keyless, err := postgres.Rows[table](ctx, a, `SELECT c.oid, c.oid::regclass::text FROM pg_catalog.pg_class c WHERE relkind = 'r' AND NOT `+keyedSQL+` AND c.oid IN (
		SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'AccessExclusiveLock')`)
	for _, t := range keyless {
		if had, err := postgres.Holds(ctx, a.server.pool, "SELECT "+keyedSQL+" FROM pg_catalog.pg_class c WHERE oid = $1", t.OID); err != nil {
			return err
		} else if !had {
			continue
		}
		refusal, err := (&stage{Conn: a.Conn}).refusalOfWrites(ctx, t.OID)
		if err != nil {
			return err
		} else if refusal != nil {
			return unwritable(t.Name, refusal)
		}
	}
	return postgres.Explained(err)
}

// followCreation makes a new table on the stage, without foreign keys, which would lock live tables.
func (p *planner) followCreation(ctx context.Context, part part) error {
	node := part.Clone().Node
	syntax.DropForeignKeys(node, func(*pg.RangeVar) bool { return true })
	sql, err := syntax.Deparse(node)
	if err != nil {
		return err
	}
	if p.attempt(ctx, func() error { return postgres.ExecAll(ctx, p, sql) }) != nil {
		p.inexact = true
		return nil //nolint:nilerr // it may need what the stage has missed
	}
	oid, err := oidOf(ctx, p, syntax.Written(part.Created()))
	p.watched[oid] = &watched{name: part.Created().Relname, staged: oid, born: true}
	return err
}

// followOnNew repeats a statement about a table that the stage has made, if it names no other.
func (p *planner) followOnNew(ctx context.Context, part part) error {
	oid, err := oidOf(ctx, p, syntax.Written(part.Altered()))
	if w := p.watched[oid]; w != nil && w.born {
		alone := len(syntax.Find[*pg.RangeVar](part.Node)) == 1
		if !alone || p.attempt(ctx, func() error { return postgres.ExecAll(ctx, p, part.SQL) }) != nil {
			w.unknown = w.unknown || alone || slices.ContainsFunc(part.Constraints(), func(c *pg.Constraint) bool { return c.Contype == pg.ConstrType_CONSTR_PRIMARY })
		}
	}
	return err
}

var errUndone = errors.New("undone")

// followPublication repeats a statement about a publication, whose locks hold up no reader or writer.
func (p *planner) followPublication(ctx context.Context, part part) error {
	run := func() error {
		return postgres.ExecAll(ctx, p, "SET LOCAL lock_timeout = '2s'", part.SQL, "SET LOCAL lock_timeout = 0")
	}
	name := cmp.Or(part.Node.GetAlterPublicationStmt().GetPubname(), part.Node.GetCreatePublicationStmt().GetPubname())
	type table struct {
		OID  uint32
		Name string
	}
	refusals := map[table]error{}
	err := p.attempt(ctx, func() error {
		if err := run(); err != nil {
			return err
		}
		tables, err := postgres.Rows[table](ctx, p, `SELECT c.oid, c.oid::regclass::text FROM pg_catalog.pg_publication_tables JOIN pg_catalog.pg_namespace n ON n.nspname = schemaname
			JOIN pg_catalog.pg_class c ON (c.relnamespace, c.relname) = (n.oid, tablename) WHERE pubname = $1 AND NOT starts_with(schemaname, $2)`, name, postgres.WorkPrefix)
		for _, t := range tables {
			if err == nil && p.watched[t.OID] == nil && p.trees[t.OID] == nil { // the script has not altered it
				refusals[t], err = p.refusalOfWrites(ctx, t.OID)
			}
		}
		return cmp.Or(err, errUndone)
	})
	p.inexact = true
	if !errors.Is(err, errUndone) {
		return nil // it may need what the stage has missed
	}
	for t, refusal := range refusals {
		if refusal == nil {
			continue
		}
		if already, err := p.refusalOfWrites(ctx, t.OID); err != nil || already == nil {
			return cmp.Or(err, unwritable(t.Name, refusal))
		}
	}
	return p.attempt(ctx, run)
}
