package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Create implements contract.Sink.
func (s *Sink) Create(ctx context.Context, g *contract.Generation) error {
	if s.generations.get(g.ID) != nil {
		return nil
	}
	shownAt := s.names.forReaders(g.Table.Name)
	if err := s.checkMayCreate(ctx, shownAt); err != nil {
		return classify(err)
	}
	hiddenAt := schema.Name{Schema: s.names.schema, Table: s.names.spareName(g.ID)}
	l, err := s.types.layOut(ctx, g.Table, shownAt.Schema, &layout{Table: &schema.Table{}, At: hiddenAt, Hidden: true})
	if err != nil {
		return classify(err)
	}
	rows := quoted(hiddenAt)
	changes := s.names.changesOf(g.ID)
	var created *generation
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		err := run(ctx, tx,
			"CREATE TABLE "+rows+" ("+l.definitions(byName)+")",
			"ALTER TABLE "+rows+" "+l.identity(),
			"CREATE TABLE "+changes+l.changeColumns())
		if err != nil {
			return err
		}
		if err := hideRowsLike(ctx, tx, shownAt, rows, changes); err != nil {
			return err
		}
		created, err = s.state.addGeneration(ctx, tx, g.ID, l)
		return err
	})
	if err != nil {
		return classify(err)
	}
	s.generations.add(created)
	return nil
}

// checkMayCreate finds before a load what would keep its table from being shown.
func (s *Sink) checkMayCreate(ctx context.Context, name schema.Name) error {
	var allowed bool
	var holder uint32
	err := s.pool.QueryRow(ctx, `SELECT
		coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
		  has_database_privilege(current_database(), 'CREATE')),
		coalesce((SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		  WHERE nspname = $1 AND relname = $2 AND relkind <> 'i'), 0)`, name.Schema, name.Table).Scan(&allowed, &holder)
	switch {
	case err != nil:
		return err
	case !allowed:
		return contract.Faultf("the copy's role may not create tables in schema %s; "+
			"grant it CREATE on that schema, or on the database if there is none", name.Schema)
	case holder != 0 && !s.generations.hasTable(holder, name):
		return taken(name)
	}
	return nil
}

// hideRowsLike lets only their owner read some tables, if users have put row-level security on the one
// whose rows they hold. A role such as pg_read_all_data needs no grant on them.
func hideRowsLike(ctx context.Context, q querier, secured schema.Name, tables ...string) error {
	sql, err := postgres.Texts(ctx, q, `SELECT 'ALTER TABLE ' || unnest($3::text[]) || ' ENABLE ROW LEVEL SECURITY'
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2 AND relrowsecurity`,
		secured.Schema, secured.Table, tables)
	if err != nil {
		return err
	}
	return run(ctx, q, sql...)
}

// Evolve implements contract.Sink. The table itself changes at the next commit.
func (s *Sink) Evolve(ctx context.Context, _, to *contract.Generation, fill map[schema.ColumnID]schema.Value) error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	g := s.generations.get(to.ID)
	if g == nil {
		return errNoGeneration
	}
	g.unchecked = true
	if g.next.Table.Equal(to.Table) {
		return nil
	}
	if err := s.writer.spill(ctx, g); err != nil {
		return classify(err)
	}
	next, err := s.types.layOut(ctx, to.Table, s.names.forReaders(to.Table.Name).Schema, g.next)
	if err != nil {
		return classify(err)
	}
	return g.evolve(next, fill)
}

// Sweep implements contract.Sink. Commits remove what is not needed, so this reports what they could
// not, and has the next one try again and notice the tables that someone has dropped or renamed.
func (s *Sink) Sweep(ctx context.Context, _, _ []*contract.Generation) error {
	lost, err := s.state.lostGenerations(ctx)
	if err != nil {
		return s.state.explain(err)
	}
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	known := s.generations.snapshot()
	for _, id := range lost {
		if g := known[id]; g != nil {
			g.unchecked = true
		}
	}
	var left []error
	for _, g := range known {
		if why := cmp.Or(g.undropped, g.stuck); why != nil {
			left = append(left, fmt.Errorf("%s: %s", g.stored.At, why.Error()))
		}
		g.undropped, g.stuck = nil, nil
		if err := s.writer.dropIdleStage(ctx, g); err != nil {
			return s.state.explain(err)
		}
	}
	if left == nil {
		return nil
	}
	return contract.Fault{Err: errors.Join(left...)}
}
