// Package steps stores what package resend records, in the schema instep, and reads the catalog for it.
//
// The table is unlogged, so that it is in no publication FOR ALL TABLES. A crash of the server empties it, and a
// framework then meets its unfinished migration as it does without instep.
package steps

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate/framework/resend"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/wait"
)

var (
	//go:embed sql/create.sql
	createSQL string
	//go:embed sql/describe.sql
	describeSQL string
)

const (
	// format is the version of a step's JSON.
	format = 1
	// historyTimeout bounds the wait for a history table, which the client's own transaction may have locked.
	historyTimeout = 2 * time.Second
)

var claimLock = postgres.NamedLock("instep exec")

// Store implements resend.Store.
type Store struct {
	pool     *pgxpool.Pool
	claimFor time.Duration
	tell     func(message string)
	// claim holds the lock, once there is one.
	claim *pgxpool.Conn
	// exists says that the table does, and denied that this role can have none.
	exists, denied bool
}

// New returns a store that waits so long for another exec to end. Tell passes a message to the user.
func New(pool *pgxpool.Pool, claimFor time.Duration, tell func(string)) *Store {
	return &Store{pool: pool, claimFor: claimFor, tell: tell}
}

// Close gives the claim up.
func (s *Store) Close(ctx context.Context) {
	if s.claim != nil {
		_ = s.claim.Hijack().Close(ctx) // the server ends the session either way
	}
}

// Load implements resend.Store.
func (s *Store) Load(ctx context.Context) (steps []resend.Step, err error) {
	s.exists, err = postgres.Holds(ctx, s.pool, `SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'INSERT')
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'instep' AND relname = 'exec_steps'`)
	if err != nil || !s.exists {
		return nil, err
	}
	rows, _ := s.pool.Query(ctx, "SELECT format, step FROM instep.exec_steps ORDER BY number") // CollectRows has the error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (step resend.Step, err error) {
		var version int
		err = row.Scan(&version, &step)
		if version > format {
			err = errors.New("instep.exec_steps was written by a later release of instep\n  finish the migration with that release")
		}
		return step, err
	})
}

// Claim implements resend.Store.
func (s *Store) Claim(ctx context.Context) (err error) {
	if s.claim == nil {
		s.claim, err = s.pool.Acquire(ctx)
	}
	deadline := time.Now().Add(s.claimFor)
	for told := false; err == nil; told = true {
		got, err := postgres.Holds(ctx, s.claim, "pg_try_advisory_lock($1)", int64(claimLock))
		if got || err != nil {
			return err
		}
		holders, _ := postgres.Texts(ctx, s.claim, claimLock.HoldersSQL()) // it may have gone
		other := "another instep exec is migrating this database: " + strings.Join(holders, ", ")
		if time.Now().After(deadline) {
			return postgres.Foreseen(postgres.LockNotAvailable, fmt.Errorf("%s\n  wait for it to end, or raise --retry-for", other))
		}
		if !told {
			s.tell(other + "; waiting for it")
		}
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return err
}

// Write implements resend.Store.
func (s *Store) Write(ctx context.Context, remove []int, put *resend.Step) error {
	if err := s.create(ctx); err != nil || s.denied {
		return err
	}
	batch := &pgx.Batch{}
	batch.Queue("DELETE FROM instep.exec_steps WHERE number = ANY ($1)", remove)
	if put != nil {
		batch.Queue("INSERT INTO instep.exec_steps VALUES ($1, $2, $3) ON CONFLICT (number) DO UPDATE SET step = $3", put.Number, format, put)
	}
	return postgres.Explained(s.pool.SendBatch(ctx, batch).Close())
}

func (s *Store) create(ctx context.Context) error {
	if s.exists || s.denied {
		return nil
	}
	err := postgres.ExecAll(ctx, s.pool, createSQL)
	s.exists = err == nil
	s.denied = postgres.Code(err) == postgres.InsufficientPrivilege
	if s.denied {
		s.tell("this role cannot write to the schema instep, so a large table cannot be changed, and an interrupted migration is not resumed\n" +
			"  instep check gives the SQL that allows it")
		return nil
	}
	return err
}

// Describe implements resend.Store. An object is a bare name, which stands for all that have it. It locks no table.
func (s *Store) Describe(ctx context.Context, objects []string) (resend.Definitions, error) {
	type part struct{ Object, Name, Digest string }
	parts, err := postgres.Rows[part](ctx, s.pool, describeSQL, objects)
	definitions := resend.Definitions{}
	for _, p := range parts {
		if definitions[p.Object] == nil {
			definitions[p.Object] = resend.Parts{}
		}
		definitions[p.Object][p.Name] = p.Digest
	}
	return definitions, postgres.Explained(err)
}

// History implements resend.Store.
func (s *Store) History(ctx context.Context) (string, error) {
	type candidate struct{ Name, Quoted string }
	const tablesSQL = `SELECT relname::text, oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'
		AND CASE WHEN relname ~* $1 THEN relpages::int8 * current_setting('block_size')::int <= $2
		  AND NOT starts_with(relnamespace::regnamespace::text, 'instep_') AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') END
		ORDER BY 2`
	tables, err := postgres.Rows[candidate](ctx, s.pool, tablesSQL, "migrat|version|meta|log|histor|revision", rehearsal.SmallTable)
	tables = slices.DeleteFunc(tables, func(c candidate) bool { return !resend.IsHistoryTable(c.Name) })
	if err != nil || len(tables) == 0 {
		return resend.NoHistory, postgres.Explained(err)
	}
	var digests []string
	for _, table := range tables {
		digests = append(digests, "(SELECT count(*) || ':' || sum(hashtextextended(t::text, 0)) FROM "+table.Quoted+" t)")
	}
	var history string
	batch := &pgx.Batch{}
	batch.Queue("SELECT set_config('lock_timeout', $1, true)", historyTimeout.String())
	batch.Queue("SELECT concat_ws(' ', " + strings.Join(digests, ", ") + ")").QueryRow(func(row pgx.Row) error { return row.Scan(&history) })
	err = s.pool.SendBatch(ctx, batch).Close()
	return history, postgres.Explained(err)
}
