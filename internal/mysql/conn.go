package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"time"
)

// killGrace is how long a cancelled statement has to end before its connection is dropped.
const killGrace = 5 * time.Second

// MaxSilence is how long the server lets a frozen or unreachable instep keep its locks.
const MaxSilence = 5 * time.Second

// LongTimeouts are the assignments that undo ShortTimeouts.
const LongTimeouts = "wait_timeout = 31536000, net_read_timeout = DEFAULT, net_write_timeout = DEFAULT"

// ShortTimeouts are the assignments for a session that is to hold locks between its statements. The
// server ends it after so long a silence: while it is idle, or in the middle of a statement or a result.
func ShortTimeouts(silence time.Duration) string {
	return fmt.Sprintf("wait_timeout = %.0f, net_read_timeout = %.0[1]f, net_write_timeout = %.0[1]f", silence.Seconds())
}

// Conn is one session, for one goroutine at a time. Cancelling a statement stops it on the
// server and leaves the session usable, with its locks and settings.
type Conn struct {
	// ID is the server's connection id.
	ID int64

	db   *DB
	conn *sql.Conn
}

// Conn opens a session with neutral settings.
func (db *DB) Conn(ctx context.Context) (*Conn, error) { return db.connect(ctx, db.own) }

// UserConn opens a session with the settings that the user's own client would have.
func (db *DB) UserConn(ctx context.Context) (*Conn, error) {
	c, err := db.connect(ctx, db.user)
	if err != nil {
		return nil, err
	}
	if err := Run(ctx, c, "SET autocommit = 1, completion_type = 0, wait_timeout = "+neutral["wait_timeout"]); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (db *DB) connect(ctx context.Context, from *sql.DB) (*Conn, error) {
	conn, err := from.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", db.Address, err)
	}
	c := &Conn{db: db, conn: conn}
	row, err := QueryRow(ctx, runner{db, conn}, "SELECT CONNECTION_ID()")
	if err != nil {
		c.Close()
		return nil, err
	}
	c.ID = row.Int(0)
	return c, nil
}

// Close ends the session, which rolls back its transaction and frees its locks.
func (c *Conn) Close() {
	if c != nil {
		_ = c.conn.Close() // a broken connection is as good as closed
	}
}

// Exec runs one or more statements and returns the rows that the last affected.
func (c *Conn) Exec(ctx context.Context, sql string) (n int64, err error) {
	err = c.interruptible(ctx, func(ctx context.Context) (err error) {
		n, err = runner{c.db, c.conn}.Exec(ctx, sql)
		return err
	})
	return n, err
}

// Query runs a query whose result is known to be small.
func (c *Conn) Query(ctx context.Context, sql string) (rows []Row, err error) {
	err = c.interruptible(ctx, func(ctx context.Context) (err error) {
		rows, err = runner{c.db, c.conn}.Query(ctx, sql)
		return err
	})
	return rows, err
}

// Scan runs a query and passes on its rows as they arrive. A value is nil, a number, or bytes that
// are valid during the call. The session is of no use after a failure, since it may have been dropped.
func (c *Conn) Scan(ctx context.Context, query string, each func([]driver.Value) error) error {
	c.db.log(query)
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	return c.conn.Raw(func(conn any) error {
		rows, err := conn.(driver.QueryerContext).QueryContext(ctx, query, nil)
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }() // Next has reported any failure
		values := make([]driver.Value, len(rows.Columns()))
		for {
			err := rows.Next(values)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := each(values); err != nil {
				drop() // or closing the rows would read them all
				return err
			}
		}
	})
}

// Parse has the server parse one statement without running it.
func (c *Conn) Parse(ctx context.Context, sql string) error {
	return c.interruptible(ctx, func(ctx context.Context) error {
		statement, err := c.conn.PrepareContext(ctx, sql)
		if err != nil {
			return err
		}
		return statement.Close()
	})
}

// Neutral puts back the sql_mode, time zone, character set and timeouts of a neutral session.
func (c *Conn) Neutral(ctx context.Context) error {
	sql := "SET NAMES utf8mb4, foreign_key_checks = 1, " + LongTimeouts
	for _, name := range []string{"sql_mode", "time_zone", "autocommit", "lock_wait_timeout"} {
		sql += ", " + name + " = " + neutral[name]
	}
	return Run(ctx, c, sql)
}

// Prefer sets session variables that the server may lack or the account may not be allowed to set.
func (c *Conn) Prefer(ctx context.Context, assignments ...string) error {
	for _, assignment := range assignments {
		if err := Run(ctx, c, "SET SESSION "+assignment); err != nil && !Is(err, ErUnknownVariable, ErNeedsPrivilege) {
			return err
		}
	}
	return nil
}

func (c *Conn) interruptible(ctx context.Context, run func(context.Context) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The driver would answer a cancellation by closing the socket, and the server would carry on.
	detached, drop := context.WithCancel(context.WithoutCancel(ctx))
	defer drop()
	killed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(killed)
		timer := time.AfterFunc(killGrace, drop)
		defer timer.Stop()
		// More than once, because the statement may not have reached the server yet.
		for detached.Err() == nil {
			c.db.KillQuery(context.WithoutCancel(ctx), c.ID)
			select {
			case <-detached.Done():
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	err := run(detached)
	if stop() {
		return err
	}
	drop()
	<-killed
	c.absorbKill(context.WithoutCancel(ctx))
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}

// KillQuery ends a session's current statement. If that fails, the statement ends by its own timeout.
func (db *DB) KillQuery(ctx context.Context, session int64) {
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	_ = Run(ctx, db, fmt.Sprintf("KILL QUERY %d", session))
}

// absorbKill gives a KILL QUERY that came too late a harmless statement to hit.
func (c *Conn) absorbKill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	_, _ = runner{c.db, c.conn}.Exec(ctx, "DO 0")
}
