package rehearsal

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

//go:embed sql/clone_publications.sql
var clonePublicationsSQL string

// published finds the changes that the server accepts, and after which it refuses the application's
// updates because of a publication. Clones are published as their tables are, and the server is
// asked to plan an update and a delete of each.
type published struct {
	conn          *pgx.Conn
	clones        *Clones
	serverVersion int
	tables        map[uint32]*publishedTable // by the oid of the live table, or of one that the script has made
}

type publishedTable struct {
	name string
	// standIn is the oid of its clone, or its own if it is new.
	standIn uint32
	isNew   bool
	// memberships counts the publications that list the stand-in.
	memberships int
	// unknown says that a statement about it has been skipped, or that it was not writable to begin with.
	unknown bool
}

// CheckWritable fails if the statements so far leave an existing table that the application cannot write,
// or that is no longer published. It is for the end of a transaction.
func (r *Rehearsal) CheckWritable(ctx context.Context) error { return r.published.check(ctx, false) }

// CheckNewWritable is the same for the tables that the script makes, at its end.
func (r *Rehearsal) CheckNewWritable(ctx context.Context) error { return r.published.check(ctx, true) }

func (p *published) check(ctx context.Context, isNew bool) error {
	for _, oid := range slices.Sorted(maps.Keys(p.tables)) {
		t := p.tables[oid]
		if t.unknown || t.isNew != isNew {
			continue
		}
		refusal, err := refusalOfWrites(ctx, p.conn, t.standIn)
		if err != nil {
			return err
		}
		memberships := t.memberships
		if err := p.countMemberships(ctx, t); err != nil {
			return err
		}
		if refusal != nil {
			return unwritable(t.name, refusal)
		}
		if t.memberships < memberships {
			return fmt.Errorf("CASCADE would take %s out of a publication that names the column, and its changes would silently stop\n"+
				"  alter the publication first", t.name)
		}
	}
	return nil
}

// watch clones a live table into publications like its own, if the database has any but those of copies.
func (p *published) watch(ctx context.Context, oid uint32) error {
	publishes, err := postgres.Holds(ctx, p.conn, "EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname !~ $1)", postgres.CopyNames)
	if err != nil || !publishes || p.tables[oid] != nil {
		return err
	}
	return p.clones.savepoint(ctx, func() error {
		tree, err := p.clones.clone(ctx, oid)
		if err != nil {
			return err
		}
		if err := p.publishClones(ctx, tree); err != nil {
			return err
		}
		t := &publishedTable{name: tree.Root().String(), standIn: p.clones.made.standIns[oid]}
		p.tables[oid] = t
		refusal, err := refusalOfWrites(ctx, p.conn, t.standIn)
		if err != nil {
			return err
		}
		t.unknown = refusal != nil
		return p.countMemberships(ctx, t)
	})
}

func (p *published) publishClones(ctx context.Context, tree catalog.Tree) error {
	sql := strings.Replace(clonePublicationsSQL, "@DETAILS@", catalog.PublicationDetailsSQL(p.serverVersion), 1)
	for _, r := range tree {
		clone, err := p.clones.nameOf(ctx, p.clones.made.standIns[r.OID])
		if err != nil {
			return err
		}
		statements, err := postgres.Texts(ctx, p.conn, sql,
			r.OID, syntax.Written(clone), p.clones.prefix, postgres.CopyNames, tree.Root().OID, r.Schema, r.Name)
		if err != nil {
			return err
		}
		if err := postgres.ExecAll(ctx, p.conn, statements...); err != nil {
			return err
		}
	}
	return nil
}

func (p *published) countMemberships(ctx context.Context, t *publishedTable) error {
	return p.conn.QueryRow(ctx, "SELECT count(*) FROM pg_catalog.pg_publication_rel WHERE prrelid = $1", t.standIn).Scan(&t.memberships)
}

// watchNew watches a table that the rehearsal has just made.
func (p *published) watchNew(oid uint32, name string) {
	p.tables[oid] = &publishedTable{name: name, standIn: oid, isNew: true}
}

// giveUp stops checking a table, if it is watched.
func (p *published) giveUp(oid uint32) {
	if t := p.tables[oid]; t != nil {
		t.unknown = true
	}
}

func (p *published) snapshot() map[uint32]*publishedTable {
	tables := map[uint32]*publishedTable{}
	for oid, t := range p.tables {
		tables[oid] = new(*t)
	}
	return tables
}

// liveTable is a table that a publication has.
type liveTable struct {
	OID  uint32
	Name string
}

// alterPublication repeats a statement about a publication, whose locks hold up no reader or writer.
// It fails if that makes a table unwritable which was not so before.
func (p *published) alterPublication(ctx context.Context, st syntax.Statement) error {
	statements := []string{"SET LOCAL lock_timeout = '2s'", st.SQL, "SET LOCAL lock_timeout = 0"}
	name := cmp.Or(st.Node.GetAlterPublicationStmt().GetPubname(), st.Node.GetCreatePublicationStmt().GetPubname())
	var refusals map[liveTable]error
	err := InSavepoint(ctx, p.conn, func() (err error) {
		if err := postgres.ExecAll(ctx, p.conn, statements...); err != nil {
			return err
		}
		refusals, err = p.refusalsIn(ctx, name)
		if err != nil {
			return err
		}
		return errDiscarded
	})
	if !errors.Is(err, errDiscarded) {
		return nil // it may need what has been skipped
	}
	for t, refusal := range refusals {
		already, err := refusalOfWrites(ctx, p.conn, t.OID)
		if err != nil {
			return err
		}
		if already == nil {
			return unwritable(t.Name, refusal)
		}
	}
	return p.clones.try(ctx, statements...)
}

// refusalsIn returns the tables of a publication that cannot be written, among those that the script has not altered.
func (p *published) refusalsIn(ctx context.Context, publication string) (map[liveTable]error, error) {
	tables, err := postgres.Rows[liveTable](ctx, p.conn, `SELECT c.oid, c.oid::regclass::text FROM pg_catalog.pg_publication_tables
		JOIN pg_catalog.pg_namespace n ON n.nspname = schemaname JOIN pg_catalog.pg_class c ON (c.relnamespace, c.relname) = (n.oid, tablename)
		WHERE pubname = $1 AND NOT starts_with(schemaname, $2)`, publication, postgres.WorkPrefix)
	if err != nil {
		return nil, err
	}
	refusals := map[liveTable]error{}
	for _, t := range tables {
		if p.tables[t.OID] != nil || p.clones.made.trees[t.OID] != nil {
			continue
		}
		refusal, err := refusalOfWrites(ctx, p.conn, t.OID)
		if err != nil {
			return nil, err
		}
		if refusal != nil {
			refusals[t] = refusal
		}
	}
	return refusals, nil
}
