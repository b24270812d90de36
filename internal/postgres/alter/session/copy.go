package session

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
)

//go:embed sql/watch_copy.sql
var watchCopySQL string

// Copy runs a COPY ... FROM stdin. It sets no deadline, but keeps one that the attempt has.
//
// None of the server's timeouts ends a session that is waiting for rows, so a frozen process would keep its
// locks. A second session therefore watches it from within the server, and ends it after too long a silence.
func (a *Attempt) Copy(ctx context.Context, sql, rows string) error {
	if a.HasDeadline() {
		if err := a.Run(ctx, "SELECT"); err != nil { // for its lock_timeout
			return err
		}
	}
	watcher, err := a.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer watcher.Release()
	var pid int
	var now time.Time
	if err := a.Conn.QueryRow(ctx, "SELECT pg_catalog.pg_backend_pid(), pg_catalog.clock_timestamp()").Scan(&pid, &now); err != nil {
		return postgres.Explained(err)
	}
	if trace := a.Conn.Config().Tracer; trace != nil {
		trace.TraceQueryStart(ctx, a.Conn, pgx.TraceQueryStartData{SQL: sql})
	}
	since := postgres.Literal(now.UTC().Format(time.RFC3339Nano))
	watch := watcher.Conn().PgConn().Exec(ctx, fmt.Sprintf(watchCopySQL, pid, since, FrozenAfter.Milliseconds()))
	_, err = a.Conn.PgConn().CopyFrom(ctx, strings.NewReader(rows), sql)
	_ = watch.Close() // it ends with the COPY, whose outcome does not depend on it
	return err
}
