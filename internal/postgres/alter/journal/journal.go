// Package journal stores apply's runs, their controls and the history of folders, in the schema instep.
//
// Each is stored as the comment of a domain of its own. A comment commits together with the script's
// statements. Unlike a table's rows it is in no publication FOR ALL TABLES, whose subscribers would stop
// at it. Progress is in an unlogged table, for the same reason.
package journal

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

const setupSQL = `CREATE SCHEMA IF NOT EXISTS instep;
	CREATE UNLOGGED TABLE IF NOT EXISTS instep.apply_progress (
	  id text PRIMARY KEY, hold int NOT NULL DEFAULT 0, paused bool NOT NULL DEFAULT false, aborted bool NOT NULL DEFAULT false,
	  progress jsonb NOT NULL DEFAULT '{}');
	GRANT ALL ON SCHEMA instep TO pg_database_owner; GRANT ALL ON instep.apply_progress TO pg_database_owner`

// Journal implements migrate.Journal.
type Journal struct {
	server *session.Server
}

// New returns a server's journal, which is made there by the first write.
func New(server *session.Server) *Journal { return &Journal{server: server} }

// Run implements migrate.Journal.
func (j *Journal) Run(ctx context.Context, id string) (*migrate.Run, error) {
	return j.readRun(ctx, j.server.Pool, id)
}

func (j *Journal) readRun(ctx context.Context, q postgres.Querier, id string) (*migrate.Run, error) {
	e, err := readEntry(ctx, q, id)
	if err != nil || e == nil {
		return nil, err
	}
	return j.runOf(ctx, q, e)
}

// runOf adds to an entry what is stored apart from it.
func (j *Journal) runOf(ctx context.Context, q postgres.Querier, e *entry) (*migrate.Run, error) {
	run := e.Run(e.ID, j.server.Database, e.Status)
	run.Position = migrate.Position{Done: e.Done, Digest: e.Digest, Changed: e.Changed, InFlight: e.InFlight}
	sql := `SELECT EXISTS (` + session.RunLock(e.ID).HoldersSQL() + `),
		coalesce((SELECT progress FROM instep.apply_progress WHERE id = $1), '{}')`
	err := q.QueryRow(ctx, sql, e.ID).Scan(&run.Alive, &run.Progress)
	if err != nil {
		return nil, err
	}
	run.Controls, err = readControls(ctx, q, e.ID)
	return run, err
}

// Unfinished implements migrate.Journal.
func (j *Journal) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	entries, err := readEntries(ctx, j.server.Pool, `starts_with(t.typname, 'apply_') AND strpos(d.description, '"status":"finished"') = 0`)
	if err != nil {
		return nil, err
	}
	runs := make([]*migrate.Run, len(entries))
	for i, e := range entries {
		runs[i], err = j.runOf(ctx, j.server.Pool, e)
		if err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// Store implements migrate.Journal.
func (j *Journal) Store(ctx context.Context, run *migrate.Run) error {
	return update(ctx, j.server, func(tx pgx.Tx) error {
		earlier, err := j.readRun(ctx, tx, cmp.Or(run.Replaces, run.ID))
		if err != nil {
			return err
		}
		if run.Replaces != "" && run.Replaces != run.ID {
			if err := forget(ctx, tx, run.Replaces); err != nil {
				return err
			}
		}
		if run.Status == migrate.Running {
			err = writeControls(ctx, tx, run.ID, run.ControlsOver(earlier), nil)
		} else {
			err = postgres.ExecAll(ctx, tx, dropControlsSQL(run.ID))
		}
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `INSERT INTO instep.apply_progress (id, progress) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET (hold, paused, aborted, progress) = (DEFAULT, DEFAULT, DEFAULT, $2)`, run.ID, run.Progress)
		if err != nil {
			return err
		}
		if err := ensureDomain(ctx, tx, entryName(run.ID)); err != nil {
			return err
		}
		return entryOf(run).write(ctx, tx)
	})
}

// Forget implements migrate.Journal.
func (j *Journal) Forget(ctx context.Context, id string) error {
	return update(ctx, j.server, func(tx pgx.Tx) error { return forget(ctx, tx, id) })
}

func forget(ctx context.Context, q postgres.Querier, id string) error {
	return postgres.ExecAll(ctx, q, dropControlsSQL(id)+
		"; DROP DOMAIN IF EXISTS "+domain(entryName(id))+
		"; DELETE FROM instep.apply_progress WHERE id = "+postgres.Literal(id))
}

// SaveInFlight implements migrate.Journal.
func (j *Journal) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return WriteInFlight(ctx, j.server.Fenced(), id, state)
}

// SaveProgress implements migrate.Journal. A crash of the server may have emptied the table.
func (j *Journal) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	if err := j.server.CheckClaim(ctx, j.server.Pool); err != nil {
		return err
	}
	const sql = "INSERT INTO instep.apply_progress (id, progress) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET progress = $2"
	_, err := j.server.Pool.Exec(ctx, sql, id, p)
	return err
}

// update makes the journal if need be, and writes to it in one commit.
func update(ctx context.Context, server *session.Server, write func(pgx.Tx) error) error {
	err := pgx.BeginFunc(ctx, server.Pool, func(tx pgx.Tx) error {
		silenceLimit := fmt.Sprintf("SET LOCAL idle_in_transaction_session_timeout = %d", session.FrozenAfter.Milliseconds())
		if err := postgres.ExecAll(ctx, tx, silenceLimit); err != nil {
			return err
		}
		if err := postgres.Serialize(ctx, tx, "journal"); err != nil {
			return err
		}
		if err := server.CheckClaim(ctx, tx); err != nil {
			return err
		}
		if err := ensureSchema(ctx, tx); err != nil {
			return err
		}
		return write(tx)
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return fmt.Errorf("cannot write the journal: %w\n  instep check --sql prints the grants that are needed", err)
	}
	return err
}

func ensureSchema(ctx context.Context, q postgres.Querier) error {
	const sql = "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('instep') AND relname = 'apply_progress')"
	var exists bool
	err := q.QueryRow(ctx, sql).Scan(&exists)
	if err != nil || exists {
		return err
	}
	return postgres.ExecAll(ctx, q, setupSQL)
}
