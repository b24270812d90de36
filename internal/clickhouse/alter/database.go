// Package alter puts ClickHouse behind migrate.Database.
//
// ClickHouse alters a table online by itself: it changes the definition at once, and rewrites the parts
// later, in a mutation. But a mutation that is queued behind another can leave both failing for ever.
// So each statement waits for its table's mutations, is sent, and waits for its own.
package alter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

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
	db *clickhouse.DB

	claim   context.Context // nil until Claim
	release context.CancelCauseFunc
	holding sync.WaitGroup
	held    claim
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
	} else if err != nil {
		return nil, err
	}
	return &Database{db: db}, nil
}

// Close implements migrate.Database.
func (d *Database) Close() {
	if d.release != nil {
		d.letGo()
	}
	d.db.Close()
}

// Schema implements migrate.Database.
func (d *Database) Schema() string {
	if !d.db.Named {
		return ""
	}
	return d.db.Database
}

// Severity implements migrate.Database.
func (d *Database) Severity(err error) migrate.Severity {
	if _, lost := errors.AsType[clickhouse.ConnectionError](err); lost || errors.Is(err, errClaimLost) {
		return migrate.Disconnected
	}
	if code := clickhouse.Code(err); code == proto.ErrTooManySimultaneousQueries || code == proto.ErrMemoryLimitExceeded || code == proto.ErrTableIsReadOnly {
		return migrate.Passing
	}
	return migrate.Fatal
}

// Check implements migrate.Database.
func (d *Database) Check(ctx context.Context) ([]check.Finding, error) {
	return d.db.CheckGrants(ctx,
		"SELECT, ALTER ON "+clickhouse.Ident(d.db.Database)+".*", "SELECT, INSERT, CREATE DATABASE, CREATE TABLE ON "+journalDatabase+".*",
		"SELECT ON system.mutations", "SELECT ON system.parts", "SELECT ON system.processes")
}
