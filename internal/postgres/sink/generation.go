package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/schema"
)

var systemColumns = []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// generation is a row of the table generations, with the work that waits for the next commit.
type generation struct {
	id     string
	oid    uint32
	stored *layout
	// overlaps says that its load has met a key twice, and so probably will again.
	overlaps atomic.Bool

	next   *layout // as stored, unless it has evolved
	fills  fills
	stages []*stage
	fresh  *change.Batch
	// unchecked has the next commit look at its table even if nothing has changed.
	unchecked bool
	// undropped is why it could not be dropped, and stuck why it could not be renamed or rid of an
	// excluded column while it was stale. Both are tried again after a sweep.
	undropped, stuck error
	// wanted is the name that it was to have at the last commit. Another is tried at once.
	wanted schema.Name
}

func newGeneration(id string, oid uint32, l *layout) *generation {
	return &generation{id: id, oid: oid, stored: l, next: l, fills: fills{}}
}

var errNoGeneration = replicate.Reloadf("the copy has no record of its table")

func (s *Sink) generation(id string) *generation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.generations[id]
}

func (s *Sink) readGenerations(ctx context.Context) error {
	rows, _ := s.pool.Query(ctx, "SELECT id, relation::oid, layout FROM "+s.own("generations")) // CollectRows has the error
	all, err := pgx.CollectRows(rows, scanGeneration)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generations = map[string]*generation{}
	for _, g := range all {
		s.generations[g.id] = g
	}
	return err
}

func scanGeneration(row pgx.CollectableRow) (*generation, error) {
	g := newGeneration("", 0, &layout{})
	return g, row.Scan(&g.id, &g.oid, g.stored)
}

// changesOf is the table of the changes that came while a generation was hidden.
func (s *Sink) changesOf(id string) string { return s.own("changes_" + id) }

// spareName is free in any schema.
func (s *Sink) spareName(id string) string { return "instep_" + s.mark + "_" + id }

// Create implements replicate.Sink.
func (s *Sink) Create(ctx context.Context, g *replicate.Generation) error {
	if s.generation(g.ID) != nil {
		return nil
	}
	if err := s.mayMake(ctx, s.home(g.Table.Name)); err != nil {
		return blame(err)
	}
	l, err := s.layOut(ctx, g.Table, &layout{Table: &schema.Table{}, At: schema.Name{Schema: s.schema, Table: s.spareName(g.ID)}, Hidden: true})
	if err != nil {
		return blame(err)
	}
	var oid uint32
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		err := run(ctx, tx, "CREATE TABLE "+quoted(l.At)+" ("+l.definitions(byName)+")", "ALTER TABLE "+quoted(l.At)+" "+l.identity(), "CREATE TABLE "+s.changesOf(g.ID)+l.changeColumns())
		if err != nil {
			return err
		}
		if err := hideRowsLike(ctx, tx, s.home(g.Table.Name), quoted(l.At), s.changesOf(g.ID)); err != nil {
			return err
		}
		oid, err = s.register(ctx, tx, g.ID, l)
		return err
	})
	if err != nil {
		return blame(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generations[g.ID] = newGeneration(g.ID, oid, l)
	return nil
}

// register records a new table as a generation's, and returns its oid.
func (s *Sink) register(ctx context.Context, q querier, id string, l *layout) (oid uint32, err error) {
	err = q.QueryRow(ctx, "INSERT INTO "+s.own("generations")+" VALUES ($1, $2::text::regclass, $3) RETURNING relation::oid", id, quoted(l.At), l).Scan(&oid)
	return oid, err
}

// hideRowsLike lets only their owner read some tables, if users have put row-level security on the one
// whose rows they hold. A role such as pg_read_all_data needs no grant on them.
func hideRowsLike(ctx context.Context, q querier, secured schema.Name, tables ...string) error {
	sql, err := statements(ctx, q, `SELECT 'ALTER TABLE ' || unnest($3::text[]) || ' ENABLE ROW LEVEL SECURITY'
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2 AND relrowsecurity`, secured.Schema, secured.Table, tables)
	if err != nil {
		return err
	}
	return run(ctx, q, sql...)
}

// identity is the clauses that tell rows apart, also to a publication in the copy's database.
func (l *layout) identity() string {
	if len(l.Table.Key) == 0 {
		return "REPLICA IDENTITY FULL"
	}
	return "ADD PRIMARY KEY (" + strings.Join(l.key(byName), ", ") + "), REPLICA IDENTITY DEFAULT"
}

// mayMake finds before a load what would keep its table from being shown.
func (s *Sink) mayMake(ctx context.Context, name schema.Name) error {
	var allowed bool
	var holder uint32
	err := s.pool.QueryRow(ctx, `SELECT
		coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1), has_database_privilege(current_database(), 'CREATE')),
		coalesce((SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2 AND relkind <> 'i'), 0)`,
		name.Schema, name.Table).Scan(&allowed, &holder)
	if err != nil {
		return err
	}
	if !allowed {
		return replicate.Faultf("the copy's role may not create tables in schema %s; grant it CREATE on that schema, or on the database if there is none", name.Schema)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.generations {
		if g.oid == holder && g.stored.At == name {
			return nil
		}
	}
	if holder != 0 {
		return taken(name)
	}
	return nil
}

func taken(name schema.Name) error {
	return replicate.Faultf("the copy's database has a %s that instep did not make for this table, and leaves as it is; rename or drop that, or leave the table out of tables", name)
}

// layOut chooses the types for a version of a table. A column that has not changed keeps its own.
func (s *Sink) layOut(ctx context.Context, t *schema.Table, before *layout) (*layout, error) {
	l := &layout{Table: t, Types: map[schema.ColumnID]string{}, At: before.At, Hidden: before.Hidden}
	names := []string{s.home(t.Name).Schema, t.Name.Table}
	for _, c := range t.Columns {
		if slices.Contains(systemColumns, c.Name) {
			return nil, replicate.Faultf("Postgres keeps the column name %s for itself; rename it in the source, or list %s.%[1]s in exclude_columns", c.Name, t.Name)
		}
		names = append(names, c.Name)
		var was schema.Column
		if i := before.Table.Index(c.ID); i >= 0 {
			was = before.Table.Columns[i]
		}
		if was.Type == c.Type && was.Native == c.Native && was.Form == c.Form && maps.Equal(was.Labels, c.Labels) {
			l.Types[c.ID] = before.Types[c.ID]
			continue
		}
		name, err := s.typeOf(ctx, c)
		if err != nil {
			return nil, err
		}
		l.Types[c.ID] = name
		if was.Type.Kind == schema.Printed && name != before.Types[c.ID] {
			return nil, replicate.Reloadf("column %s goes from %s to %s in the copy", c.Name, before.Types[c.ID], name)
		}
	}
	for _, name := range names {
		if len(name) > postgres.MaxName {
			return nil, replicate.Faultf("the name %s is longer than the %d bytes that Postgres allows; rename it in the source, or leave it out", name, postgres.MaxName)
		}
	}
	return l, nil
}

// Evolve implements replicate.Sink. The table itself changes at the next commit.
func (s *Sink) Evolve(ctx context.Context, _, to *replicate.Generation, fill map[schema.ColumnID]schema.Value) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	g := s.generation(to.ID)
	if g == nil {
		return errNoGeneration
	}
	g.unchecked = true
	if g.next.Table.Equal(to.Table) {
		return nil
	}
	if err := s.spill(ctx, g); err != nil {
		return blame(err)
	}
	next, err := s.layOut(ctx, to.Table, g.next)
	if err != nil {
		return blame(err)
	}
	for _, c := range to.Table.Columns {
		value, known := fill[c.ID]
		switch {
		case g.next.Table.Index(c.ID) >= 0:
		case !known:
			return replicate.ErrReload
		case value == nil:
			g.fills[c.ID] = "NULL"
		case c.Type.IsText() && bytes.IndexByte(value, 0) >= 0:
			return holdsNUL(to.Table, c)
		default:
			g.fills[c.ID] = postgres.Literal(string(appendValue(nil, &c.Type, value))) + "::" + next.Types[c.ID]
		}
	}
	g.next = next
	return nil
}

// Show implements replicate.Sink. The commit has shown it.
func (s *Sink) Show(context.Context, *replicate.Generation) error { return nil }

// Sweep implements replicate.Sink. Commits remove what is not needed, so this reports what they could
// not, and has the next one try again and notice the tables that someone has dropped or renamed.
func (s *Sink) Sweep(ctx context.Context, _, _ []*replicate.Generation) error {
	rows, _ := s.pool.Query(ctx, "SELECT id FROM "+s.own("generations")+` WHERE NOT EXISTS (
		SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = relation AND nspname = layout #>> '{at,schema}' AND relname = layout #>> '{at,table}')`) // CollectRows has the error
	lost, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return s.stateError(err)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range lost {
		if g := s.generations[id]; g != nil {
			g.unchecked = true
		}
	}
	var left []error
	for _, g := range s.generations {
		if why := cmp.Or(g.undropped, g.stuck); why != nil {
			left = append(left, fmt.Errorf("%s: %s", g.stored.At, why.Error()))
		}
		g.undropped, g.stuck = nil, nil
		if err := s.dropIdleStage(ctx, g); err != nil {
			return s.stateError(err)
		}
	}
	if left == nil {
		return nil
	}
	return replicate.Fault{Err: errors.Join(left...)}
}
