// Package alter puts ClickHouse behind migrate.Database.
//
// ClickHouse alters a table online by itself: it changes the definition at once, and rewrites the parts
// later, in a mutation. But a mutation that is queued behind another can leave both failing for ever.
// So each statement waits for its table's mutations, is sent, and waits for its own.
//
// There are no transactions, so the journal gets a record before a statement is sent and another once it
// has been accepted. Between the two, a resume looks for evidence in the system tables, and stops if it
// cannot tell whether the statement has run.
//
// A script is read into statements. A planner rehearses them on empty clones, and an execution takes one
// through those steps. The journal holds the runs, and a claimer keeps other processes away.
package alter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/check"
	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// settings hold whatever the account's profile says. No statement waits for its mutation, since instep does.
var settings = map[string]string{
	"alter_sync": "0", "mutations_sync": "0", "lightweight_deletes_sync": "0",
	// Other modes give a host's failure or absence as a row, and not as an error.
	"distributed_ddl_output_mode": "none",

	"async_insert": "0", "use_query_cache": "0", "format_display_secrets_in_show_and_select": "0", "max_query_size": "67108864",
}

// Database implements migrate.Database.
type Database struct {
	db      *clickhouse.DB
	system  systemTables
	claimer *claimer
	journal *journal
}

// Open connects, and changes nothing.
func Open(ctx context.Context, address clickhouse.Address, trace func(string)) (*Database, error) {
	var redacted func(string)
	if trace != nil {
		redacted = func(sql string) { trace(syntax.Redact(sql)) }
	}
	db, err := clickhouse.Open(ctx, address.Within(), settings, redacted)
	if _, unreachable := errors.AsType[net.Error](err); unreachable {
		return nil, fmt.Errorf("%w: %w", migrate.ErrDisconnected, err)
	}
	if err != nil {
		return nil, err
	}
	cloud, err := db.IsCloud(ctx)
	if cloud {
		err = fmt.Errorf("%w\n  run the statements with clickhouse-client", clickhouse.ErrCloud)
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	claims := &claimer{db: db}
	return &Database{db: db, system: systemTables{db}, claimer: claims, journal: &journal{db: db, claimer: claims}}, nil
}

// Close implements migrate.Database.
func (d *Database) Close() {
	d.claimer.release()
	d.db.Close()
}

// Schema implements migrate.Database.
func (d *Database) Schema() string {
	if !d.db.Address.Named {
		return ""
	}
	return d.db.Address.Database
}

// Severity implements migrate.Database.
func (d *Database) Severity(err error) migrate.Severity { return severity(err) }

func severity(err error) migrate.Severity {
	if _, lost := errors.AsType[clickhouse.ConnectionError](err); lost || errors.Is(err, errClaimLost) {
		return migrate.Disconnected
	}
	transient := []proto.Error{proto.ErrTooManySimultaneousQueries, proto.ErrMemoryLimitExceeded, proto.ErrTableIsReadOnly}
	if slices.Contains(transient, clickhouse.Code(err)) {
		return migrate.Passing
	}
	return migrate.Fatal
}

// Check implements migrate.Database.
func (d *Database) Check(ctx context.Context) ([]check.Finding, error) {
	return d.db.CheckGrants(ctx,
		"SELECT, ALTER ON "+clickhouse.Ident(d.db.Address.Database)+".*",
		"SELECT, INSERT, CREATE DATABASE, CREATE TABLE ON "+journalDatabase+".*",
		"SELECT ON system.mutations", "SELECT ON system.parts", "SELECT ON system.processes")
}

// Mutations returns those of the target's database, or of all if it names none.
func (d *Database) Mutations(ctx context.Context) ([]Mutation, error) {
	if !d.db.Address.Named {
		return d.system.pendingMutations(ctx, "1")
	}
	return d.system.pendingMutations(ctx, "database = "+clickhouse.Literal(d.db.Address.Database))
}

// Claim implements migrate.Database.
func (d *Database) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	return d.claimer.acquire(ctx, runID, tables)
}

// Undo implements migrate.Database. What a mutation has rewritten cannot be undone, so it can only end one.
func (d *Database) Undo(ctx context.Context, job *migrate.Job) error {
	f, err := readInFlight(job.Run)
	if err != nil {
		return err
	}
	e := &execution{db: d.db, system: d.system, journal: d.journal, job: job, flight: f}
	return e.undo(ctx)
}

// Journal implements migrate.Database.
func (d *Database) Journal() migrate.Journal { return d.journal }
