package sink

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
)

// format numbers the tables of the copy's own schema, and the JSON of a layout.
const format = 1

// A relation is a regclass, so that it still names its table after a dump and a restore.
const stateSQL = `
CREATE TABLE %[1]s.writer (format int PRIMARY KEY, epoch bigint NOT NULL);
CREATE TABLE %[1]s.records (key text PRIMARY KEY, value text NOT NULL);
CREATE TABLE %[1]s.requests (key text PRIMARY KEY, value text NOT NULL);
CREATE TABLE %[1]s.generations (id text PRIMARY KEY, relation regclass NOT NULL, layout json NOT NULL);
INSERT INTO %[1]s.writer VALUES (%[2]d, 0)`

// stateStore is the tables of the copy's own schema. A method that takes a querier is part of its caller's transaction.
type stateStore struct {
	pool  *pgxpool.Pool
	names naming
}

// exists reports whether the copy has any state, and refuses a newer format.
func (s stateStore) exists(ctx context.Context, q querier) (exists bool, err error) {
	table := s.names.own("writer")
	err = q.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", table).Scan(&exists)
	if err != nil || !exists {
		return false, s.explain(err)
	}
	var stored int
	if err := q.QueryRow(ctx, "SELECT max(format) FROM "+table).Scan(&stored); err != nil {
		return true, s.explain(err)
	}
	if stored > format {
		return true, contract.Fatalf("schema %s has format %d, and this instep knows up to %d\n"+
			"  nothing was changed; use a newer instep", s.names.schema, stored, format)
	}
	return true, nil
}

// explain words an error that concerns the state. It returns nil for nil.
func (s stateStore) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case postgres.Code(err) == postgres.InsufficientPrivilege:
		return contract.Fatalf("cannot keep the copy's state in schema %s: %s\n  %s", s.names.schema, postgres.Message(err), seeCheck)
	}
	return fmt.Errorf("cannot keep the copy's state in schema %s: %w", s.names.schema, err)
}

// install makes the copy's own schema, if that is missing.
func (s stateStore) install(ctx context.Context) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := postgres.Serialize(ctx, tx, s.names.schema); err != nil {
			return err
		}
		if exists, err := s.exists(ctx, tx); exists || err != nil {
			return err
		}
		if err := ensureSchema(ctx, tx, s.names.schema); err != nil {
			return s.explain(err)
		}
		return s.explain(run(ctx, tx, fmt.Sprintf(stateSQL, postgres.Ident(s.names.schema), format)))
	})
}

// read returns the table records or the table requests, which is empty before the copy has any state.
func (s stateStore) read(ctx context.Context, table string) (contract.Records, error) {
	records := contract.Records{}
	if exists, err := s.exists(ctx, s.pool); !exists || err != nil {
		return records, err
	}
	rows, _ := s.pool.Query(ctx, "SELECT key, value FROM "+s.names.own(table)) // ForEachRow has the error
	var key, value string
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		records[key] = value
		return nil
	})
	return records, s.explain(err)
}

func (s stateStore) request(ctx context.Context, key, value string) error {
	if err := s.install(ctx); err != nil {
		return err
	}
	_, err := s.pool.Exec(ctx, "INSERT INTO "+s.names.own("requests")+" VALUES ($1, $2) ON CONFLICT DO NOTHING", key, value)
	return s.explain(err)
}

// write stores records. An empty value removes a record or a request.
func (s stateStore) write(ctx context.Context, q querier, records contract.Records) error {
	keys := slices.Collect(maps.Keys(records))
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = records[key]
	}
	sql := fmt.Sprintf(`
		WITH given (key, value) AS (SELECT * FROM unnest($1::text[], $2::text[])),
		  removed AS (DELETE FROM %[1]s WHERE key IN (SELECT key FROM given WHERE value = '')),
		  answered AS (DELETE FROM %[2]s WHERE key IN (SELECT key FROM given WHERE value = ''))
		INSERT INTO %[1]s SELECT * FROM given WHERE value <> '' ON CONFLICT (key) DO UPDATE SET value = excluded.value`,
		s.names.own("records"), s.names.own("requests"))
	_, err := q.Exec(ctx, sql, keys, values)
	return err
}

func (s stateStore) readGenerations(ctx context.Context) ([]*generation, error) {
	rows, _ := s.pool.Query(ctx, "SELECT id, relation::oid, layout FROM "+s.names.own("generations")) // CollectRows has the error
	return pgx.CollectRows(rows, scanGeneration)
}

// readGeneration returns pgx.ErrNoRows if there is none.
func (s stateStore) readGeneration(ctx context.Context, q querier, id string) (*generation, error) {
	sql := "SELECT id, relation::oid, layout FROM " + s.names.own("generations") + " WHERE id = $1"
	rows, _ := q.Query(ctx, sql, id) // CollectOneRow has the error
	return pgx.CollectOneRow(rows, scanGeneration)
}

func scanGeneration(row pgx.CollectableRow) (*generation, error) {
	g := newGeneration("", 0, &layout{})
	return g, row.Scan(&g.id, &g.oid, g.stored)
}

// lostGenerations returns the ids of those whose tables someone has dropped or renamed.
func (s stateStore) lostGenerations(ctx context.Context) ([]string, error) {
	return postgres.Texts(ctx, s.pool, "SELECT id FROM "+s.names.own("generations")+` WHERE NOT EXISTS (
		SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = relation AND nspname = layout #>> '{at,schema}' AND relname = layout #>> '{at,table}')`)
}

// addGeneration records a new table as a generation's.
func (s stateStore) addGeneration(ctx context.Context, q querier, id string, l *layout) (*generation, error) {
	var oid uint32
	sql := "INSERT INTO " + s.names.own("generations") + " VALUES ($1, $2::text::regclass, $3) RETURNING relation::oid"
	if err := q.QueryRow(ctx, sql, id, quoted(l.At), l).Scan(&oid); err != nil {
		return nil, err
	}
	return newGeneration(id, oid, l), nil
}

func (s stateStore) updateGeneration(ctx context.Context, q querier, g *generation) error {
	_, err := q.Exec(ctx, "UPDATE "+s.names.own("generations")+" SET relation = $2::oid, layout = $3 WHERE id = $1", g.id, g.oid, g.stored)
	return err
}

func (s stateStore) removeGeneration(ctx context.Context, q querier, id string) error {
	_, err := q.Exec(ctx, "DELETE FROM "+s.names.own("generations")+" WHERE id = $1", id)
	return err
}
