package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/replicate"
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

// writerSettings let the server end the transaction of a writer that has died or hangs.
const writerSettings = "SET idle_in_transaction_session_timeout = '30s'; SET work_mem = '64MB'; SET temp_buffers = '64MB'"

var (
	errDeposed   = errors.New("another process has taken the copy over")
	errUnclaimed = errors.New("the copy has not been claimed")
)

// exists reports whether the copy has any state, and refuses a newer format.
func (s *Sink) exists(ctx context.Context, q querier) (exists bool, err error) {
	var stored int
	err = q.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", s.own("writer")).Scan(&exists)
	if exists {
		err = q.QueryRow(ctx, "SELECT max(format) FROM "+s.own("writer")).Scan(&stored)
	}
	if stored > format {
		return true, replicate.Fatalf("schema %s has format %d, and this instep knows up to %d\n  nothing was changed; use a newer instep", s.schema, stored, format)
	}
	return exists, s.stateError(err)
}

func (s *Sink) stateError(err error) error {
	switch {
	case err == nil:
		return nil
	case postgres.Code(err) == postgres.InsufficientPrivilege:
		return replicate.Fatalf("cannot keep the copy's state in schema %s: %s\n  %s", s.schema, postgres.Message(err), seeCheck)
	}
	return fmt.Errorf("cannot keep the copy's state in schema %s: %w", s.schema, err)
}

// install makes the copy's own schema, if that is missing.
func (s *Sink) install(ctx context.Context) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := postgres.Serialize(ctx, tx, s.schema); err != nil {
			return err
		}
		if exists, err := s.exists(ctx, tx); exists || err != nil {
			return err
		}
		err := ensureSchema(ctx, tx, s.schema)
		if err == nil {
			err = run(ctx, tx, fmt.Sprintf(stateSQL, postgres.Ident(s.schema), format))
		}
		return s.stateError(err)
	})
}

// ensureSchema looks first, because IF NOT EXISTS needs the privilege to create.
func ensureSchema(ctx context.Context, q querier, name string) error {
	var exists bool
	if err := q.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", name).Scan(&exists); exists || err != nil {
		return err
	}
	return run(ctx, q, "CREATE SCHEMA "+postgres.Ident(name))
}

func (s *Sink) pairs(ctx context.Context, table string) (replicate.Records, error) {
	records := replicate.Records{}
	if exists, err := s.exists(ctx, s.pool); !exists || err != nil {
		return records, err
	}
	rows, _ := s.pool.Query(ctx, "SELECT key, value FROM "+s.own(table)) // ForEachRow has the error
	var key, value string
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		records[key] = value
		return nil
	})
	return records, s.stateError(err)
}

// Records implements replicate.Sink.
func (s *Sink) Records(ctx context.Context) (replicate.Records, error) {
	return s.pairs(ctx, "records")
}

// Requests implements replicate.Sink.
func (s *Sink) Requests(ctx context.Context) (replicate.Records, error) {
	return s.pairs(ctx, "requests")
}

// Request implements replicate.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	if err := s.install(ctx); err != nil {
		return err
	}
	_, err := s.pool.Exec(ctx, "INSERT INTO "+s.own("requests")+" VALUES ($1, $2) ON CONFLICT DO NOTHING", key, value)
	return s.stateError(err)
}

// Claim implements replicate.Sink. It waits for an earlier writer's transaction to end.
func (s *Sink) Claim(ctx context.Context) (uint32, replicate.Records, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.resign()
	if err := s.install(ctx); err != nil {
		return 0, nil, err
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return 0, nil, err
	}
	s.writer = conn.Hijack()
	// The first is for a privileged role, and the second for some operating systems only.
	s.replica = run(ctx, s.writer, "SET session_replication_role = replica") == nil
	_ = run(ctx, s.writer, "SET client_connection_check_interval = '500ms'")
	err = run(ctx, s.writer, writerSettings)
	if err == nil {
		err = s.writer.QueryRow(ctx, "UPDATE "+s.own("writer")+" SET epoch = epoch + 1 RETURNING epoch").Scan(&s.epoch)
	}
	if err == nil {
		err = s.readGenerations(ctx)
	}
	if err != nil {
		return 0, nil, s.stateError(err)
	}
	records, err := s.Records(ctx)
	return s.epoch, records, err
}

// begin starts the writer's transaction, which no other process can claim the copy during.
func (s *Sink) begin(ctx context.Context) error {
	if s.writer == nil {
		return errUnclaimed
	}
	tag, err := s.writer.Exec(ctx, fmt.Sprintf("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; %s; SELECT FROM %s WHERE epoch = %d FOR SHARE", briefWaits, s.own("writer"), s.epoch))
	if err == nil && tag.RowsAffected() == 0 {
		s.resign()
		return errDeposed
	}
	return s.stateError(err)
}

// Commit implements replicate.Sink.
func (s *Sink) Commit(ctx context.Context, records replicate.Records) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	c := s.prepared
	s.prepared = nil
	if c == nil {
		if err := s.begin(ctx); err != nil {
			return err
		}
	}
	keys := slices.Collect(maps.Keys(records))
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = records[key]
	}
	_, err := s.writer.Exec(ctx, fmt.Sprintf(`
		WITH given (key, value) AS (SELECT * FROM unnest($1::text[], $2::text[])),
		  removed AS (DELETE FROM %[1]s WHERE key IN (SELECT key FROM given WHERE value = '')),
		  answered AS (DELETE FROM %[2]s WHERE key IN (SELECT key FROM given WHERE value = ''))
		INSERT INTO %[1]s SELECT * FROM given WHERE value <> '' ON CONFLICT (key) DO UPDATE SET value = excluded.value`, s.own("records"), s.own("requests")), keys, values)
	if err == nil {
		err = run(ctx, s.writer, "COMMIT")
	}
	if err != nil {
		s.resign()
		return s.stateError(err)
	}
	if c != nil {
		c.committed()
	}
	return nil
}
