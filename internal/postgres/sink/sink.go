// Package sink keeps a copy in PostgreSQL: ordinary tables, under the source's names.
//
// A table that readers see is written only between Prepare and Commit, in the one transaction that
// also stores the position. Until then its changes wait in temporary tables, and its new definition
// in memory. So a crash leaves nothing to undo, no lock is held while the source is being read, and a
// table that fails keeps a state that the source had.
//
// A generation that is being loaded is two tables in the copy's own schema: the rows that were read,
// and the changes that came meanwhile. Both can be written twice. When it is complete it becomes the
// readers' table, or, if users have built on the one that is there, its rows are merged into that.
package sink

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/replicate"
)

// Config describes a copy.
type Config struct {
	Address postgres.Address
	// Owner tells this copy's tables and state from those of any other in the database.
	Owner string
	// Origin is the source, if that is Postgres. It is asked only about types that are not built in.
	Origin *postgres.Address
	// Home is the source's schema or database whose tables go to public, if that is not its name.
	Home  string
	Trace func(sql string)
}

const (
	oldestVersion = 150000 // for MERGE
	// connections bounds the loads that write at once. Idle ones are closed.
	connections = 16
)

// Sink implements replicate.Sink.
type Sink struct {
	Config
	pool    *pgxpool.Pool
	version int
	// schema holds the copy's state, and mark is the part of its name that no other copy has.
	schema, mark string

	mu          sync.Mutex
	generations map[string]*generation

	// writing guards the writer's session, all below, and each generation's pending work.
	writing sync.Mutex
	writer  *pgx.Conn // nil until the copy is claimed
	epoch   uint32
	// replica says that the session fires no ordinary trigger and enforces no foreign key.
	replica   bool
	stages    int
	freshSize int
	prepared  *commit
}

// querier is a pool, a session or a transaction.
type querier interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	pool, err := config.Address.Pool(ctx, connections, config.Trace)
	switch {
	case postgres.Class(err) == postgres.ClassAuthorization || postgres.Code(err) == postgres.InsufficientPrivilege:
		return nil, replicate.Fatal{Err: err}
	case postgres.Code(err) == postgres.UnknownDatabase:
		return nil, replicate.Fatalf("%w\n  create the database, or correct the copy's URL", err)
	case err != nil:
		return nil, err
	}
	sum := sha256.Sum256([]byte(config.Owner))
	s := &Sink{Config: config, pool: pool, mark: fmt.Sprintf("%x", sum[:4])}
	readable := strings.NewReplacer("-", "_", ".", "_", "/", "_").Replace(strings.ToLower(config.Owner))
	s.schema = fmt.Sprintf("%s%.40s_%s", postgres.CopyPrefix, readable, s.mark)
	var standby bool
	err = pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int, pg_is_in_recovery()").Scan(&s.version, &standby)
	switch {
	case err != nil:
	case s.version < oldestVersion:
		err = replicate.Fatalf("%s is version %d, and a copy must be 15 or later", config.Address, s.version/10000)
	case standby:
		err = fmt.Errorf("%s is a standby; name the primary as the copy", config.Address)
	}
	if err != nil {
		pool.Close()
		return nil, err
	}
	return s, nil
}

// Close implements replicate.Sink.
func (s *Sink) Close() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.resign()
	s.pool.Close()
}

func (s *Sink) resign() {
	if s.writer != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.writer.Close(ctx) // the server ends the session either way
	}
	s.writer = nil
	s.prepared = nil
	s.freshSize = 0
}

// own names a table in the copy's own schema.
func (s *Sink) own(table string) string { return postgres.Ident(s.schema, table) }

// run sends statements in one round trip.
func run(ctx context.Context, q querier, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	_, err := q.Exec(ctx, strings.Join(statements, ";\n"))
	return err
}

// The SQLSTATEs that only this package tells apart.
const (
	notNullViolation   = "23502"
	uniqueViolation    = "23505"
	exclusionViolation = "23P01"
	readOnly           = "25006"
	duplicateColumn    = "42701"
	hasDependents      = "2BP01"
	tooManyColumns     = "54011"
)

const seeCheck = "instep check prints the grants that are needed"

// blame marks an error of the server that concerns one table.
func blame(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || ofOneTable(err):
		return err
	case postgres.Class(err) == "53" || blocked(err):
		return replicate.Strain{Err: err}
	case postgres.Passing(err) || e.Code == readOnly || e.Severity == "FATAL":
		return err
	case e.Code == postgres.UndefinedTable:
		return replicate.Reloadf("a table of its copy is gone: %s", e.Message)
	case e.Code == postgres.InsufficientPrivilege:
		return replicate.Faultf("its copy cannot be written: %s; %s", e.Message, seeCheck)
	case e.Code == tooManyColumns:
		return replicate.Faultf("its copy cannot be written: %s, and those that were dropped or moved count too; rename the table in the copy, and it is made afresh", e.Message)
	case postgres.Class(err) == postgres.ClassIntegrity || e.Code == hasDependents || e.Code == duplicateColumn:
		return replicate.Faultf("what was added to its copy is in the way: %s; drop or change that in the copy", words(e))
	}
	return replicate.Faultf("its copy cannot be written: %s", words(e))
}

// words leaves out the detail that would quote a whole row.
func words(e *pgconn.PgError) string {
	if e.Detail == "" || e.Code != hasDependents && e.Code != uniqueViolation && e.Code != "0A000" {
		return e.Message
	}
	return e.Message + " (" + strings.ReplaceAll(e.Detail, "\n", "; ") + ")"
}

func blocked(err error) bool {
	code := postgres.Code(err)
	return code == postgres.LockNotAvailable || code == postgres.Deadlock
}

func ofOneTable(err error) bool {
	_, fault := errors.AsType[replicate.Fault](err)
	_, strain := errors.AsType[replicate.Strain](err)
	return fault || strain || errors.Is(err, replicate.ErrReload)
}
