package shadow

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

//go:embed sql/materialized_view.sql
var materializedViewSQL string

// viewFiller makes a twin of each materialized view over a rebuilt table, since one cannot be pointed at another table.
// The twin reads the shadow. It is filled just before the swap, so that it is no older than the view that it replaces.
type viewFiller struct {
	config *Config
	// filled has the definition that each view had when this process filled its twin, by its oid.
	filled map[uint32]string
}

// viewDefinition is a row of materialized_view.sql, and the items of that view.
type viewDefinition struct {
	Head, Query, Tail, Owner string
	Populated                bool

	items []catalog.Item
}

// materializedViews returns those of all tables, innermost first.
func (s *State) materializedViews() (views catalog.Tree) {
	all := collect(s, func(t *Table) []catalog.Relation { return t.MaterializedViews })
	for i, view := range all {
		if !slices.Contains(all[i+1:], view) { // its last mention follows all that it reads
			views = append(views, view)
		}
	}
	return views
}

func readView(ctx context.Context, tx postgres.Querier, view catalog.Relation, prefix string) (d viewDefinition, err error) {
	err = catalog.Qualified(ctx, tx, func() error {
		return tx.QueryRow(ctx, materializedViewSQL, view.OID, view.Clone()).Scan(&d.Head, &d.Query, &d.Tail, &d.Owner, &d.Populated)
	})
	if err != nil {
		return d, fmt.Errorf("cannot read materialized view %s: %w", view, err)
	}
	d.items, err = catalog.ReadItemsForClones(ctx, tx, catalog.Tree{view}, prefix)
	return d, err
}

func (f *viewFiller) prefix() string { return plan.ViewPrefix(f.config.State.Hidden) }

// fill makes the twins, unless they are current. No dual write may be under way.
func (f *viewFiller) fill(ctx context.Context) error {
	s, own := f.config.State, f.config.Session
	views := s.materializedViews()
	if len(f.filled) == len(views) {
		return nil
	}
	conn, err := own.Server.Connect(ctx, f.config.Settings)
	if err != nil {
		return err
	}
	defer session.Close(conn)
	if err := postgres.ExecAll(ctx, conn, "DROP SCHEMA IF EXISTS "+strings.Join(cloneSchemas(views), ", ")+" CASCADE"); err != nil {
		return err
	}
	filled := map[uint32]string{}
	for _, view := range views {
		own.Job.Tell("filling the materialized view " + view.String() + " again")
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			d, err := readView(ctx, tx, view, f.prefix())
			if err != nil {
				return err
			}
			filled[view.OID] = fmt.Sprint(d)
			return f.makeTwin(ctx, tx, view, d)
		})
		if err != nil {
			return fmt.Errorf("cannot fill materialized view %s again: %w", view, err)
		}
	}
	f.filled = filled
	return nil
}

func cloneSchemas(relations catalog.Tree) (schemas []string) {
	for _, r := range relations {
		if !slices.Contains(schemas, r.CloneSchema) {
			schemas = append(schemas, r.CloneSchema)
		}
	}
	return schemas
}

// makeTwin runs the view's query as the view's owner, as a REFRESH does.
func (f *viewFiller) makeTwin(ctx context.Context, tx postgres.Querier, view catalog.Relation, d viewDefinition) error {
	s := f.config.State
	replaced := slices.Concat(collect(s, func(t *Table) []catalog.Relation { return t.Tree }), s.materializedViews())
	query, read, err := overClones(d.Query, replaced)
	if err != nil {
		return err
	}
	var there, back []string // the query knows the columns by the tables' names
	for _, t := range s.tables() {
		for _, rename := range t.RenamesBack {
			there = append(there, rename.SQL(t.shadow()))
			back = append(back, plan.Rename{From: rename.To, To: rename.From}.SQL(t.shadow()))
		}
	}
	slices.Reverse(back)
	statements := slices.Concat([]string{"CREATE SCHEMA IF NOT EXISTS " + view.CloneSchema}, there,
		[]string{d.Head + query + " WITH NO DATA", d.Tail}, back)
	for _, it := range d.items {
		if !it.MadeAtSwap() {
			statements = append(statements, it.Make)
		}
	}
	const unreadableSQL = "SELECT name FROM unnest($1::text[]) name WHERE NOT has_table_privilege($2::text::regrole::oid, name, 'SELECT')"
	unreadable, err := postgres.Texts(ctx, tx, unreadableSQL, read, d.Owner)
	if err != nil {
		return postgres.Explained(err)
	}
	statements = append(statements, "GRANT CREATE ON SCHEMA "+view.CloneSchema+" TO "+d.Owner, "ALTER MATERIALIZED VIEW "+view.Clone()+" OWNER TO "+d.Owner)
	fill := []string{"REFRESH MATERIALIZED VIEW " + view.Clone(), "ANALYZE " + view.Clone()}
	if len(unreadable) > 0 {
		privilege := "SELECT ON " + strings.Join(unreadable, ", ")
		fill = slices.Concat([]string{"GRANT " + privilege + " TO " + d.Owner}, fill, []string{"REVOKE " + privilege + " FROM " + d.Owner})
	}
	if d.Populated {
		statements = append(statements, fill...)
	}
	return postgres.ExecAll(ctx, tx, statements...)
}

// overClones gives a query that the server has printed the clones of some relations in their places, and returns those too.
func overClones(query string, relations catalog.Tree) (_ string, read []string, err error) {
	query = strings.TrimSpace(query)
	parsed, err := syntax.Parse(query)
	if err != nil {
		return "", nil, fmt.Errorf("cannot read its query: line %w", err)
	}
	names := syntax.Find[*pg.RangeVar](parsed[0].Node)
	slices.SortFunc(names, func(a, b *pg.RangeVar) int { return cmp.Compare(b.Location, a.Location) })
	for _, name := range names {
		at := slices.IndexFunc(relations, func(r catalog.Relation) bool { return r.Schema == name.Schemaname && r.Name == name.Relname })
		if at < 0 {
			continue
		}
		rest, quoted := strings.CutPrefix(query[name.Location:], postgres.Ident(name.Schemaname))
		if !quoted {
			rest = strings.TrimPrefix(rest, name.Schemaname)
		}
		query = query[:name.Location] + relations[at].CloneSchema + rest
		read = append(read, relations[at].Clone())
	}
	return query, read, nil
}

var errViewAltered = fmt.Errorf("%w, because a materialized view was altered after it had been filled again", migrate.ErrBlocked)

// check fails with errViewAltered, and has the twins made again, if one no longer matches its view.
func (f *viewFiller) check(ctx context.Context, tx postgres.Querier) error {
	for _, view := range f.config.State.materializedViews() {
		d, err := readView(ctx, tx, view, f.prefix())
		if err != nil {
			return err
		}
		if fmt.Sprint(d) != f.filled[view.OID] {
			f.filled = nil
			return errViewAltered
		}
	}
	return nil
}
