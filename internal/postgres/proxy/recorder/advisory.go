package recorder

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
	"instep/internal/wait"
)

// advisoryPause is between two attempts at an advisory lock.
const advisoryPause = 100 * time.Millisecond

// waitsForAdvisoryLock reports whether a statement may wait for one.
func waitsForAdvisoryLock(q query.Query) bool {
	sql := strings.ToLower(q.Statement.SQL)
	return q.Class == query.Session && (strings.Contains(sql, "pg_advisory_lock") || strings.Contains(sql, "pg_advisory_xact_lock"))
}

// takeAdvisoryLock waits in short attempts. One long wait would hold a snapshot, for which the lock's holder may be
// waiting in turn, as it builds an index or swaps a table. The server cannot see that deadlock.
func (s *Session) takeAdvisoryLock(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	patient, err := postgres.Holds(ctx, s.conn, "current_setting('lock_timeout') = '0' AND current_setting('statement_timeout') = '0'")
	if err != nil {
		return tag, err
	}
	if !patient {
		return r.Run(ctx, s.conn.PgConn(), r.out)
	}
	begin, keep, undo := "BEGIN", "COMMIT", "ROLLBACK"
	if s.conn.PgConn().TxStatus() != 'I' {
		begin, keep, undo = "SAVEPOINT instep_lock", "SET LOCAL lock_timeout = 0; RELEASE instep_lock", "ROLLBACK TO instep_lock; RELEASE instep_lock"
	}
	for {
		if err := postgres.ExecAll(ctx, s.conn, begin+"; SET LOCAL lock_timeout = 100"); err != nil {
			return tag, err
		}
		tag, err = r.Run(ctx, s.conn.PgConn(), r.out)
		if err == nil {
			return tag, postgres.ExecAll(ctx, s.conn, keep)
		}
		_ = postgres.ExecAll(ctx, s.conn, undo) // the statement's error comes first
		if postgres.Code(err) != postgres.LockNotAvailable || !r.out.Retract() {
			return tag, err
		}
		if err := wait.Sleep(r.interrupt, advisoryPause); err != nil {
			return tag, err
		}
	}
}

// keepAdvisoryLocks takes each of the session's advisory locks once more, after a statement that has taken one for
// the transaction. That one then outlasts a rollback of which the client does not know.
func (t *transaction) keepAdvisoryLocks(ctx context.Context, q query.Query) error {
	if !strings.Contains(strings.ToLower(q.Statement.SQL), "advisory_xact_lock") {
		return nil
	}
	const sql = `SELECT concat(CASE mode WHEN 'ShareLock' THEN '_shared' END, CASE objsubid
		WHEN 1 THEN format('(%L::int8)', classid::int8 << 32 | objid::int8) ELSE format('(%L::int4, %L::int4)', classid::int4, objid::int4) END)
		FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted AND pid = pg_catalog.pg_backend_pid()`
	conn := t.session.conn
	locks, err := postgres.Texts(ctx, conn, sql)
	if err != nil {
		return err
	}
	for _, lock := range locks {
		if err := postgres.ExecAll(ctx, conn, "SELECT pg_catalog.pg_advisory_lock"+lock); err != nil {
			return err
		}
		t.unlocks = append(t.unlocks, "SELECT pg_catalog.pg_advisory_unlock"+lock)
	}
	return nil
}
