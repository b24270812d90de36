package mysql

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"instep/internal/mysql/syntax"
)

// maxSkips is how many attempts in a row are put off because the sessions that blocked the last
// are still there. It is finite because a session that holds a lock is not always in the way.
const maxSkips = 4

// innoDBRefresh is how long the list of transactions must go unread before the server brings it up to date.
const innoDBRefresh = 120 * time.Millisecond

// BlockedError is an attempt at a lock that was given up, so that the sessions queued behind it go on.
type BlockedError struct {
	Tables   []syntax.Name
	Blockers []string

	maintenance bool // see MaintenanceFailed
	late        bool // see MissedLastLock
}

// MissedLastLock reports whether err stands for an ALTER that gave way after it had worked on the rows in place.
// Work that is too brief to be seen does not count.
func MissedLastLock(err error) bool {
	blocked, ok := errors.AsType[*BlockedError](err)
	return ok && blocked.late
}

func (e *BlockedError) Error() string {
	what := "its objects"
	if len(e.Tables) > 0 {
		what = e.Tables[0].String()
	}
	if len(e.Blockers) == 0 {
		return "cannot lock " + what + " while short transactions keep overlapping"
	}
	return "cannot lock " + what + ", blocked by " + strings.Join(e.Blockers, "; ")
}

// Locker runs statements that wait for metadata locks. While such a statement waits, every later
// statement on its tables waits behind it. The server's own timeout is in whole seconds and
// starts again for each table, so the Locker watches the wait and ends it.
type Locker struct {
	DB      *DB
	Timeout time.Duration

	lastHolds []string
	skips     int
}

// ServerTimeout is the assignment that bounds a lock wait even if this process dies.
func (l *Locker) ServerTimeout() string {
	return fmt.Sprintf("lock_wait_timeout = %.0f", math.Ceil(l.Timeout.Seconds()))
}

// Try makes one attempt at sql, which locks the tables. It fails with a *BlockedError if the
// statement waited too long or was chosen as a deadlock's victim.
func (l *Locker) Try(ctx context.Context, conn *Conn, sql string, tables []syntax.Name) error {
	run := func() (bool, error) { return conn.runChecked(ctx, sql) }
	return l.TryStatement(ctx, Statement{Session: conn.ID, Run: run, AbsorbKill: func() { conn.absorbKill(ctx) }}, tables)
}

// Statement is what a Locker needs of a statement, on any kind of connection.
type Statement struct {
	// Session is the server's id of the connection.
	Session int64
	// Run also reports whether the statement was maintenance, which may seem to succeed when it is killed.
	Run func() (maintenance bool, err error)
	// AbsorbKill gives a KILL QUERY that came too late a harmless statement to hit.
	AbsorbKill func()
}

// TryStatement is Try for a connection that need not be a Conn.
func (l *Locker) TryStatement(ctx context.Context, st Statement, tables []syntax.Name) error {
	if len(l.lastHolds) > 0 && l.skips < maxSkips {
		holds, blockers := l.holders(ctx, st.Session, tables)
		if slices.ContainsFunc(holds, func(hold string) bool { return slices.Contains(l.lastHolds, hold) }) {
			l.skips++
			return &BlockedError{Tables: tables, Blockers: blockers}
		}
	}
	l.lastHolds = nil
	l.skips = 0

	var watcher sync.WaitGroup
	done := make(chan struct{})
	var killed, worked bool
	watcher.Go(func() { killed, worked = l.watch(ctx, st.Session, done) })
	maintenance, err := st.Run()
	close(done)
	watcher.Wait()
	if killed {
		st.AbsorbKill()
	}
	blocked := &BlockedError{Tables: tables, late: worked}
	failure, reported := errors.AsType[*MaintenanceError](err)
	switch {
	case Is(err, ErLockTimeout, ErDeadlock), killed && Is(err, ErInterrupted):
		blocked.maintenance = killed && maintenance
	// A maintenance statement that was killed may even report success.
	case killed && maintenance && (err == nil || reported), reported && failure.lockFailure():
		blocked.maintenance = true
	default:
		return err
	}
	l.lastHolds, blocked.Blockers = l.holders(ctx, st.Session, tables)
	return blocked
}

// watch kills the session's statement once it has waited for Timeout. It reports whether it did,
// and whether it has seen the statement alter a table in place.
func (l *Locker) watch(ctx context.Context, session int64, done <-chan struct{}) (killed, worked bool) {
	interval := max(l.Timeout/8, 5*time.Millisecond)
	var askedInnoDB time.Time
	for since := time.Now(); ; {
		select {
		case <-done:
			return false, worked
		case <-time.After(interval):
		}
		state, err := l.state(ctx, session)
		worked = worked || state == "altering table"
		waits := strings.HasPrefix(state, "Waiting for ") && (strings.HasSuffix(state, " lock") || strings.HasSuffix(state, " flush"))
		// To commit, MariaDB also waits inside InnoDB for the writers of the table's children, and no state says so.
		mayWait := l.DB.IsMariaDB() && strings.HasPrefix(state, "Committing alter table")
		switch {
		case err == nil && !waits && !mayWait:
			since = time.Now()
			continue
		case time.Since(since)+interval/2 < l.Timeout, mayWait && time.Since(askedInnoDB) < innoDBRefresh:
			continue
		case mayWait:
			waits = l.waitsInInnoDB(ctx, session)
			askedInnoDB = time.Now()
		}
		if waits || err != nil {
			l.DB.KillQuery(ctx, session)
			return true, worked
		}
	}
}

func (l *Locker) state(ctx context.Context, session int64) (string, error) {
	rows, err := l.DB.Query(ctx, fmt.Sprintf("SELECT state FROM information_schema.processlist WHERE id = %d", session))
	if len(rows) == 0 {
		return "", err
	}
	return rows[0].Text(0), err
}

// waitsInInnoDB is false if the account may not ask. Then innodb_lock_wait_timeout ends the wait.
func (l *Locker) waitsInInnoDB(ctx context.Context, session int64) bool {
	rows, _ := l.DB.Query(ctx, "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"+
		fmt.Sprintf(" AND trx_mysql_thread_id = %d", session))
	return len(rows) > 0
}

// holders finds the other sessions that hold the tables: an id for each hold, and a description
// of the oldest few. Naming them is a courtesy, so a failure to is not an error.
func (l *Locker) holders(ctx context.Context, session int64, tables []syntax.Name) (holds, blockers []string) {
	if len(tables) == 0 {
		return nil, nil
	}
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = "(" + syntax.Literal(l.DB.Fold(t).Schema) + ", " + syntax.Literal(l.DB.Fold(t).Name) + ")"
	}
	const columns = "p.id, p.user, p.host, p.command, " +
		"COALESCE(TIMESTAMPDIFF(SECOND, x.trx_started, CONVERT_TZ(NOW(), '+00:00', 'SYSTEM')), p.time) AS age"
	rows, err := l.DB.Query(ctx, "SELECT CONCAT(m.owner_thread_id, ':', m.owner_event_id, ':', m.object_instance_begin), "+columns+
		" FROM performance_schema.metadata_locks m LEFT JOIN performance_schema.threads t ON t.thread_id = m.owner_thread_id"+
		" LEFT JOIN information_schema.processlist p ON p.id = t.processlist_id"+
		" LEFT JOIN information_schema.innodb_trx x ON x.trx_mysql_thread_id = p.id"+
		" WHERE m.object_type = 'TABLE' AND m.lock_status = 'GRANTED'"+
		" AND (m.object_schema, m.object_name) IN ("+strings.Join(names, ", ")+")"+
		fmt.Sprintf(" AND NOT p.id <=> %d ORDER BY age DESC LIMIT 50", session))
	state := "holding it for"
	if err != nil || len(rows) == 0 {
		state = "perhaps: in a transaction for"
		rows, _ = l.DB.Query(ctx, "SELECT NULL, "+columns+" FROM information_schema.innodb_trx x"+
			" JOIN information_schema.processlist p ON p.id = x.trx_mysql_thread_id HAVING age > 0 ORDER BY age DESC LIMIT 3")
	}
	var named []string
	for _, row := range rows {
		if !row.IsNull(0) {
			holds = append(holds, row.Text(0))
		}
		if slices.Contains(named, row.Text(1)) || len(named) == 3 {
			continue
		}
		named = append(named, row.Text(1))
		if row.IsNull(1) {
			blockers = append(blockers, "a prepared XA transaction (see XA RECOVER)")
			continue
		}
		blockers = append(blockers, fmt.Sprintf("connection %s (%s@%s, %s, %s %ds)",
			row.Text(1), row.Text(2), row.Text(3), row.Text(4), state, row.Int(5)))
	}
	return holds, blockers
}

// LockName quotes the name of one of instep's named locks. A name has at most 64 characters, so the id must be a digest or a token.
func LockName(kind, id string) string { return syntax.Literal("instep." + kind + "." + id) }
