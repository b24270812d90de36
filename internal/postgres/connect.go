package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Printing are the settings under which a value has the text that Parse expects.
var Printing = map[string]string{
	"DateStyle": "ISO, YMD", "TimeZone": "UTC", "IntervalStyle": "postgres", "extra_float_digits": "3", "bytea_output": "hex",
	"lc_monetary": "C", "search_path": "pg_catalog, pg_temp", "quote_all_identifiers": "off",
}

// neutral undoes what a role's or a database's settings might do to our sessions.
var neutral = map[string]string{
	"client_encoding": "UTF8", "standard_conforming_strings": "on", "array_nulls": "on", "client_min_messages": "error",
	"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", "idle_session_timeout": "0",
	"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	"synchronous_commit": "local", // a standby that is down must not stop us
	"row_security":       "off",   // a policy is an error, and not fewer rows
	"jit":                "off", "max_parallel_workers_per_gather": "0",
}

// keptAsUser are the settings of ours that a session with the role's own has too.
var keptAsUser = []string{
	"application_name", "client_encoding", "standard_conforming_strings", "statement_timeout", "lock_timeout",
	"idle_in_transaction_session_timeout", "idle_session_timeout", "default_transaction_isolation", "jit",
}

// Pool connects. Trace, if not nil, is given each query.
func (a Address) Pool(ctx context.Context, connections int, trace func(string)) (*pgxpool.Pool, error) {
	config := a.config.Copy()
	config.MaxConns = int32(connections)
	config.MaxConnIdleTime = 30 * time.Second
	config.HealthCheckPeriod = config.MaxConnIdleTime
	if trace != nil {
		config.ConnConfig.Tracer = tracer(trace)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'")
		return err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, a.cannotConnect(err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, a.cannotConnect(err)
	}
	return pool, nil
}

// AsUser opens a session with the role's own settings, in which a statement means what it does in
// psql. It has no timeouts, and the server stops its work soon after the client has gone.
func (a Address) AsUser(ctx context.Context, trace func(string)) (*pgx.Conn, error) {
	config := a.config.ConnConfig.Copy()
	ours := config.RuntimeParams
	config.RuntimeParams = maps.Clone(a.given)
	for _, name := range keptAsUser {
		config.RuntimeParams[name] = ours[name]
	}
	config.RuntimeParams["client_connection_check_interval"] = "500"
	return a.connect(ctx, config, trace)
}

// connect opens a session that keeps no prepared statements, since DDL would make them stale.
func (a Address) connect(ctx context.Context, config *pgx.ConnConfig, trace func(string)) (*pgx.Conn, error) {
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	if trace != nil {
		config.Tracer = tracer(trace)
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, a.cannotConnect(err)
	}
	return conn, nil
}

// Replication opens a session that can both run SQL and stream a slot.
func (a Address) Replication(ctx context.Context) (*pgconn.PgConn, error) {
	config := a.config.ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &batchingConn{Conn: conn}, nil
	}
	config.BuildFrontend = pgproto3.NewFrontend // the stream is read from the socket itself, so each read of that is a wait
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, a.cannotConnect(err)
	}
	return conn, nil
}

func (a Address) cannotConnect(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = e
	} else if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e
	}
	return fmt.Errorf("cannot connect to %s: %w", a, err)
}
