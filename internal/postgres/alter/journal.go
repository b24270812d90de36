package alter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

// A run is stored as the comment of a domain of its own. That commits with the run's statements, and
// unlike a table's rows is in no publication FOR ALL TABLES, whose subscribers would stop at it.
// Progress is in an unlogged table, for the same reason.
const (
	// Format 2 has its controls in apply_progress. Format 1 also lacks state.Spread and blueprint.Meaning.
	journalFormat = 3
	journalSetup  = `CREATE SCHEMA IF NOT EXISTS instep;
		CREATE UNLOGGED TABLE IF NOT EXISTS instep.apply_progress (
		  id text PRIMARY KEY, hold int NOT NULL DEFAULT 0, paused bool NOT NULL DEFAULT false, aborted bool NOT NULL DEFAULT false, progress jsonb NOT NULL DEFAULT '{}');
		GRANT ALL ON SCHEMA instep TO pg_database_owner; GRANT ALL ON instep.apply_progress TO pg_database_owner`
)

// entry is a run as it is stored.
type entry struct {
	Format int            `json:"format"`
	ID     string         `json:"id"`
	Status migrate.Status `json:"status"`
	migrate.About
	Done     int             `json:"done"`
	Digest   string          `json:"digest,omitempty"`
	Changed  bool            `json:"changed,omitempty"`
	InFlight json.RawMessage `json:"in_flight,omitempty"`
}

func shortID(id string) string { return id[:min(len(id), 40)] }

func entryName(id string) string { return "apply_" + shortID(id) }

func readComments(ctx context.Context, q postgres.Querier, condition string, args ...any) ([]string, error) {
	return postgres.Texts(ctx, q, `SELECT d.description FROM pg_catalog.pg_type t
		JOIN pg_catalog.pg_description d ON d.classoid = 'pg_catalog.pg_type'::regclass AND d.objoid = t.oid
		WHERE t.typnamespace = to_regnamespace('instep') AND t.typtype = 'd' AND `+condition+` ORDER BY t.oid`, args...)
}

func writeComment[T *entry | migrate.Record | migrate.Hold | bool](ctx context.Context, q postgres.Querier, domain string, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		_, err = q.Exec(ctx, "COMMENT ON DOMAIN "+postgres.Ident(postgres.JournalSchema, domain)+" IS "+postgres.EscapedLiteral(string(text)))
	}
	return err
}

func readEntries(ctx context.Context, q postgres.Querier, condition string, args ...any) ([]*entry, error) {
	comments, err := readComments(ctx, q, condition, args...)
	entries := make([]*entry, len(comments))
	for i, comment := range comments {
		var head struct{ Format int }
		if json.Unmarshal([]byte(comment), &head) == nil && head.Format > journalFormat {
			return nil, fmt.Errorf("the journal has format %d, and this instep knows up to %d\n  use a newer instep", head.Format, journalFormat)
		}
		if err := json.Unmarshal([]byte(comment), &entries[i]); err != nil {
			return nil, fmt.Errorf("an entry of the journal in the schema instep is damaged: %w", err)
		}
	}
	return entries, err
}

func (e *entry) write(ctx context.Context, q postgres.Querier) error {
	e.Format = journalFormat
	return writeComment(ctx, q, entryName(e.ID), e)
}

// readEntry returns a run's entry, or nil.
func readEntry(ctx context.Context, q postgres.Querier, id string) (*entry, error) {
	entries, err := readEntries(ctx, q, "t.typname = $1", entryName(id))
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	return entries[0], nil
}

// amend changes a run's entry. In a script's own transaction it acts as the role that connected.
func amend(ctx context.Context, q postgres.Querier, id string, change func(*entry)) error {
	e, err := readEntry(ctx, q, id)
	if err != nil {
		return err
	}
	if e == nil {
		return errors.New("this run's entry has been deleted from the journal")
	}
	change(e)
	return e.write(ctx, q)
}

func (s *Server) runOf(ctx context.Context, q postgres.Querier, e *entry) (*migrate.Run, error) {
	run := e.Run(e.ID, s.database, e.Status)
	run.Position = migrate.Position{Done: e.Done, Digest: e.Digest, Changed: e.Changed, InFlight: e.InFlight}
	err := q.QueryRow(ctx, `SELECT EXISTS (`+lockKey("run", e.ID).HoldersSQL()+`), coalesce((SELECT progress FROM instep.apply_progress WHERE id = $1), '{}')`,
		e.ID).Scan(&run.Alive, &run.Progress)
	if err != nil {
		return nil, err
	}
	run.Controls, err = readControls(ctx, q, e.ID)
	return run, err
}

// Run implements migrate.Journal.
func (s *Server) Run(ctx context.Context, id string) (*migrate.Run, error) {
	return s.readRun(ctx, s.pool, id)
}

func (s *Server) readRun(ctx context.Context, q postgres.Querier, id string) (*migrate.Run, error) {
	e, err := readEntry(ctx, q, id)
	if err != nil || e == nil {
		return nil, err
	}
	return s.runOf(ctx, q, e)
}

// Unfinished implements migrate.Journal.
func (s *Server) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	entries, err := readEntries(ctx, s.pool, `starts_with(t.typname, 'apply_') AND strpos(d.description, '"status":"finished"') = 0`)
	if err != nil {
		return nil, err
	}
	runs := make([]*migrate.Run, len(entries))
	for i, e := range entries {
		runs[i], err = s.runOf(ctx, s.pool, e)
		if err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// Store implements migrate.Journal.
func (s *Server) Store(ctx context.Context, run *migrate.Run) error {
	return s.inJournal(ctx, func(tx pgx.Tx) error {
		earlier, err := s.readRun(ctx, tx, cmp.Or(run.Replaces, run.ID))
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
		e := entry{ID: run.ID, Status: run.Status, About: run.About(), Done: run.Done, Digest: run.Digest, Changed: run.Changed, InFlight: run.InFlight}
		return e.write(ctx, tx)
	})
}

// inJournal makes the journal if need be, and writes to it in one commit.
func (s *Server) inJournal(ctx context.Context, write func(pgx.Tx) error) error {
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var ready bool
		if err := postgres.ExecAll(ctx, tx, localSilenceLimit); err != nil {
			return err
		}
		if err := postgres.Serialize(ctx, tx, "journal"); err != nil {
			return err
		}
		if err := s.claim.check(ctx, tx); err != nil {
			return err
		}
		err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('instep') AND relname = 'apply_progress')").Scan(&ready)
		if err == nil && !ready {
			err = postgres.ExecAll(ctx, tx, journalSetup)
		}
		if err != nil {
			return err
		}
		return write(tx)
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return fmt.Errorf("cannot write the journal: %w\n  instep check --sql prints the grants that are needed", err)
	}
	return err
}

func ensureDomain(ctx context.Context, q postgres.Querier, name string) error {
	var exists bool
	err := q.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_type WHERE typnamespace = to_regnamespace('instep') AND typname = $1)", name).Scan(&exists)
	if err != nil || exists {
		return err
	}
	return postgres.ExecAll(ctx, q, "CREATE DOMAIN "+postgres.Ident(postgres.JournalSchema, name)+" AS bool")
}

func forget(ctx context.Context, q postgres.Querier, id string) error {
	return postgres.ExecAll(ctx, q, dropControlsSQL(id)+"; DROP DOMAIN IF EXISTS "+postgres.Ident(postgres.JournalSchema, entryName(id))+"; DELETE FROM instep.apply_progress WHERE id = "+postgres.Literal(id))
}

// Forget implements migrate.Journal.
func (s *Server) Forget(ctx context.Context, id string) error {
	return s.inJournal(ctx, func(tx pgx.Tx) error { return forget(ctx, tx, id) })
}

// SaveInFlight implements migrate.Journal.
func (s *Server) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return amend(ctx, s.asHolder(), id, func(e *entry) { e.InFlight = state })
}

// SaveProgress implements migrate.Journal. A crash of the server may have emptied the table.
func (s *Server) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	if err := s.claim.check(ctx, s.pool); err != nil {
		return err
	}
	_, err := s.pool.Exec(ctx, "INSERT INTO instep.apply_progress (id, progress) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET progress = $2", id, p)
	return err
}
