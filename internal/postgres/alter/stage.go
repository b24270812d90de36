package alter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// stage holds empty clones of tables, under their own names in schemas of ours. It is an open
// transaction, and takes on the live tables only the lock of a reader.
type stage struct {
	*pgx.Conn
	prefix  string
	silence time.Duration         // after which the server ends it
	trees   map[uint32][]relation // by the live table
	linked  map[int64]bool        // the foreign keys that have been cloned
	schemas map[string]string     // the live schema of each of ours
}

func openStage(ctx context.Context, conn *pgx.Conn, id string, silence time.Duration) (*stage, error) {
	st := &stage{Conn: conn, silence: silence, prefix: workPrefix(id), trees: map[uint32][]relation{}, linked: map[int64]bool{}, schemas: map[string]string{}}
	if on, err := postgres.Texts(ctx, conn, "SHOW track_counts"); err != nil || on[0] != "on" {
		return nil, cmp.Or(err, errors.New("track_counts is off, so instep cannot tell which statements scan a table\n  turn it on, as autovacuum needs too"))
	}
	return st, postgres.ExecAll(ctx, conn, "BEGIN; SET LOCAL default_tablespace = ''; "+silenceLimit(silence))
}

// stages are those of one plan, on the source and its subscribers.
type stages struct {
	open   []*stage
	pinged time.Time
}

// keepAlive keeps the servers from ending a stage that is idle while another is worked on.
func (s *stages) keepAlive(ctx context.Context) error {
	if time.Since(s.pinged) < pingEvery {
		return nil
	}
	s.pinged = time.Now()
	for _, st := range s.open {
		if err := st.Ping(ctx); err != nil {
			return err
		}
	}
	return nil
}

func workPrefix(id string) string { return postgres.WorkPrefix + id[:12] + "_" }

// attempt undoes what do has done if it fails, so that the stage can go on.
func (st *stage) attempt(ctx context.Context, do func() error) error {
	if err := postgres.ExecAll(ctx, st, "SAVEPOINT stage"); err != nil {
		return err
	}
	trees := maps.Clone(st.trees)
	linked := maps.Clone(st.linked)
	schemas := maps.Clone(st.schemas)
	err := do()
	end := "RELEASE stage"
	if err != nil {
		st.trees = trees
		st.linked = linked
		st.schemas = schemas
		end = "ROLLBACK TO stage; RELEASE stage"
	}
	return cmp.Or(postgres.ExecAll(ctx, st, end), err)
}

// cloneOf clones a table and its partitions, without foreign keys, unless that has been done.
func (st *stage) cloneOf(ctx context.Context, oid uint32) ([]relation, error) {
	for _, tree := range st.trees {
		if i := slices.IndexFunc(tree, func(r relation) bool { return r.OID == oid }); i == 0 {
			return tree, nil
		} else if i > 0 {
			return readTree(ctx, st, oid, st.prefix)
		}
	}
	tree, err := readTree(ctx, st, oid, st.prefix)
	if err != nil {
		return nil, err
	}
	items, err := readItems(ctx, st, tree, &st.prefix)
	if err != nil {
		return nil, err
	}
	schemas, err := postgres.Texts(ctx, st, `SELECT DISTINCT n.oid || ' ' || nspname FROM pg_catalog.pg_namespace n WHERE n.oid IN (
		SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = ANY ($1) UNION SELECT stxnamespace FROM pg_catalog.pg_statistic_ext WHERE stxrelid = ANY ($1))`, oidsOf(tree))
	if err != nil {
		return nil, err
	}
	var statements []string
	for _, schema := range schemas {
		if number, name, _ := strings.Cut(schema, " "); st.schemas[st.prefix+number] == "" {
			st.schemas[st.prefix+number], statements = name, append(statements, "CREATE SCHEMA "+st.prefix+number)
		}
	}
	for _, r := range tree {
		statements = append(statements, r.Make)
	}
	for _, it := range items {
		if it.Kind != foreignKeyItem && it.Kind != foreignKeyNoteItem {
			statements = append(statements, it.Make)
		}
	}
	if err := postgres.ExecAll(ctx, st, statements...); err != nil {
		return nil, fmt.Errorf("cannot make an empty copy of %s: %w", tree[0], err)
	}
	st.trees[oid] = tree
	return tree, nil
}

func oidsOf(tree []relation) []uint32 {
	oids := make([]uint32, len(tree))
	for i, r := range tree {
		oids[i] = r.OID
	}
	return oids
}

func neighbours(ctx context.Context, q postgres.Querier, tree []relation) ([]uint32, error) {
	rows, _ := q.Query(ctx, `SELECT DISTINCT other FROM pg_catalog.pg_constraint, unnest(ARRAY[conrelid, confrelid]) other
		WHERE contype = 'f' AND conparentid = 0 AND (conrelid = ANY ($1) OR confrelid = ANY ($1)) AND other <> ALL ($1) ORDER BY 1`, oidsOf(tree)) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// link gives a clone its foreign keys both ways, to clones of the other tables.
func (st *stage) link(ctx context.Context, tree []relation) error {
	others, err := neighbours(ctx, st, tree)
	if err != nil {
		return err
	}
	for _, oid := range others {
		if _, err := st.cloneOf(ctx, oid); err != nil {
			return err
		}
	}
	items, err := readItems(ctx, st, tree, &st.prefix)
	if err != nil {
		return err
	}
	fresh := slices.DeleteFunc(items, func(it item) bool {
		return it.Kind != foreignKeyItem && it.Kind != foreignKeyNoteItem || st.linked[it.OID]
	})
	for _, it := range fresh {
		st.linked[it.OID] = true
		if err == nil {
			err = postgres.ExecAll(ctx, st, it.Make)
		}
	}
	return err
}

// unclone turns a statement for the clones into one for the live tables.
func (st *stage) unclone(sql string) string {
	for clone, live := range st.schemas {
		sql = strings.ReplaceAll(sql, clone+".", postgres.Ident(live)+".")
	}
	return sql
}

// redirect points a name in a statement at the table's clone.
func (st *stage) redirect(ctx context.Context, table *pg.RangeVar) error {
	oid, err := oidOf(ctx, st, syntax.Written(table))
	if err != nil {
		return err
	}
	if oid == 0 {
		return fmt.Errorf("there is no table %s", syntax.Written(table))
	}
	tree, err := st.cloneOf(ctx, oid)
	if err == nil {
		table.Catalogname, table.Schemaname = "", tree[0].CloneSchema
	}
	return err
}

// rehearse runs a statement on the clones.
func (st *stage) rehearse(ctx context.Context, p part) (*effects, error) {
	copied := p.Clone()
	tables := []*pg.RangeVar{copied.Altered()}
	for _, c := range copied.Constraints() {
		if c.Pktable != nil {
			tables = append(tables, c.Pktable)
		}
	}
	for _, table := range tables {
		if err := st.redirect(ctx, table); err != nil {
			return nil, err
		}
	}
	if index := copied.Node.GetIndexStmt(); index != nil {
		index.Concurrent = false
	}
	sql, err := syntax.Deparse(copied.Node)
	if err != nil {
		return nil, err
	}
	e := &effects{}
	e.before, err = st.observe(ctx)
	if err != nil {
		return nil, err
	}
	if err := postgres.ExecAll(ctx, st, sql); err != nil {
		return nil, refusal{fmt.Errorf("the server refuses this: %w", uncloned{err, st})}
	}
	e.after, err = st.observe(ctx)
	return e, err
}

// refusal is the server's own objection to a statement.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

type uncloned struct {
	error
	stage *stage
}

func (u uncloned) Error() string { return u.stage.unclone(u.error.Error()) }
func (u uncloned) Unwrap() error { return u.error }

// observation is the state of a table or an index on the stage.
type observation struct {
	Table bool
	File  uint32
	Scans int64
}

// effects are what a statement did on the stage, by each relation's oid.
type effects struct {
	before, after map[uint32]observation
}

func (st *stage) observe(ctx context.Context) (map[uint32]observation, error) {
	rows, _ := st.Query(ctx, `SELECT c.oid, c.relkind = 'r', c.relfilenode, pg_catalog.pg_stat_get_xact_numscans(c.oid)
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE starts_with(n.nspname, $1) AND c.relkind IN ('r', 'i')`, st.prefix) // ForEachRow has the error
	all := map[uint32]observation{}
	var oid uint32
	var o observation
	_, err := pgx.ForEachRow(rows, []any{&oid, &o.Table, &o.File, &o.Scans}, func() error {
		all[oid] = o
		return nil
	})
	return all, err
}

// slow says what the statement does that takes as long as the table is large, or returns "".
// Building an index scans the table.
func (e *effects) slow() (what string) {
	for oid, now := range e.after {
		if was, existed := e.before[oid]; !existed || !now.Table {
			continue
		} else if was.File != now.File {
			return rewrites
		} else if was.Scans != now.Scans {
			what = "the server would block writes while it scanned the table"
		}
	}
	return what
}

const rewrites = "the server would block reads and writes while it rewrote the table"
