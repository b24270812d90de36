package shadow

import (
	"context"
	"errors"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
)

// maxDeadlocks bounds the retries of a write to the shadow. Only instep's own sessions lock its
// rows, and they can meet in the gaps of a unique index.
const maxDeadlocks = 20

// errRollback ends a transaction that only asked a question.
var errRollback = errors.New("roll back")

// Conn is a connection that the Sessions of a group's tables share. It is a mysql.Querier.
//
// While it holds table locks it has a deadline, at which KeepDeadline frees them. So a replay
// that turns out to be long does not keep the application waiting.
type Conn struct {
	conn     *mysql.Conn
	claim    *journal.Claim
	settings string // the last SET that configure has sent

	deadline time.Time // zero unless it holds table locks
	timedOut bool      // it has freed them at the deadline
}

// prepare chooses READ COMMITTED, under which INSERT ... SELECT reads a snapshot and locks no row
// that it reads. That cannot be logged as a statement.
func (c *Conn) prepare(ctx context.Context) error {
	row, err := mysql.QueryRow(ctx, c.conn, "SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
	if err != nil {
		return err
	}
	if row.Bool(0) {
		if err := mysql.Run(ctx, c.conn, "SET binlog_format = 'ROW'"); err != nil {
			return err
		}
	}
	if err := c.conn.Prefer(ctx, "range_optimizer_max_mem_size = 0"); err != nil {
		return err
	}
	return mysql.Run(ctx, c.conn, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET unique_checks = 1, sql_auto_is_null = 0")
}

// configure sends a SET, unless it was the last one.
func (c *Conn) configure(ctx context.Context, settings string) error {
	if settings == c.settings {
		return nil
	}
	c.settings = settings
	return mysql.Run(ctx, c.conn, settings)
}

// Exec implements mysql.Querier.
func (c *Conn) Exec(ctx context.Context, sql string) (int64, error) { return c.conn.Exec(ctx, sql) }

// Query implements mysql.Querier.
func (c *Conn) Query(ctx context.Context, sql string) ([]mysql.Row, error) {
	return c.conn.Query(ctx, sql)
}

// Close closes the connection.
func (c *Conn) Close() { c.conn.Close() }

// LockedUntil notes that the connection has taken table locks, and when it must free them.
func (c *Conn) LockedUntil(deadline time.Time) { c.deadline = deadline }

// Locked reports whether the connection holds table locks, so that the application's writers wait.
func (c *Conn) Locked() bool { return !c.deadline.IsZero() }

// TimedOut reports whether KeepDeadline has freed the locks.
func (c *Conn) TimedOut() bool { return c.timedOut }

// KeepDeadline frees the table locks if their deadline has passed.
func (c *Conn) KeepDeadline(ctx context.Context) error {
	if !c.Locked() || time.Now().Before(c.deadline) {
		return nil
	}
	c.deadline = time.Time{}
	c.timedOut = true
	return mysql.Run(ctx, c.conn, "UNLOCK TABLES; SET "+mysql.LongTimeouts)
}

// expect brings the deadline forward to now if work of that length would miss it anyway.
func (c *Conn) expect(work time.Duration) {
	if now := time.Now(); c.Locked() && now.Add(work).After(c.deadline) {
		c.deadline = now
	}
}

// Transact runs work in a transaction, again if it loses a deadlock, and commits only if the claim still holds.
func (c *Conn) Transact(ctx context.Context, work func() error) error {
	// Not START TRANSACTION, which would free the table locks.
	begin, end := "SET autocommit = 0", "SET autocommit = 1"
	if !c.Locked() { // otherwise the timeouts are short already, and must stay so
		begin += ", " + mysql.ShortTimeouts(mysql.MaxSilence)
		end += ", " + mysql.LongTimeouts
	}
	for attempt := 0; ; attempt++ {
		err := c.runUncommitted(ctx, begin, work)
		if err == nil {
			return mysql.Run(ctx, c.conn, "COMMIT; "+end)
		}
		if err := mysql.Run(context.WithoutCancel(ctx), c.conn, "ROLLBACK; "+end); err != nil {
			return err
		}
		if errors.Is(err, errRollback) {
			return nil
		}
		if !mysql.Is(err, mysql.ErDeadlock) || attempt == maxDeadlocks {
			return err
		}
	}
}

func (c *Conn) runUncommitted(ctx context.Context, begin string, work func() error) error {
	if err := mysql.Run(ctx, c.conn, begin); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return c.claim.Check(ctx, c.conn)
}
