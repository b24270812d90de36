package journal

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/wait"
)

const (
	// toolLockSilence is how long the server keeps the lock of a process that it no longer hears from.
	toolLockSilence = 30 * time.Second
	// toolLockLoan is how long the other tool may have the lock, to find that it is barred.
	toolLockLoan = 10 * time.Second
)

// inCycleSQL is the condition that a session waits for this one's advisory lock, while another waits for its
// transaction as an index build does. The server cannot see that deadlock, since the build is not this session's.
const inCycleSQL = `SELECT true FROM pg_catalog.pg_locks waiter JOIN pg_catalog.pg_locks build ON build.virtualxid = waiter.virtualtransaction
	WHERE waiter.locktype = 'advisory' AND NOT waiter.granted AND NOT build.granted
	AND pg_backend_pid() = ANY (pg_blocking_pids(waiter.pid)) LIMIT 1`

// toolLock is another tool's advisory lock, in a session of its own. Nil stands for none.
type toolLock struct {
	conn *pgx.Conn
	lock history.ToolLock
	stop context.CancelFunc
	lost chan struct{}
	// loan is held while the other tool has the lock.
	loan sync.Mutex
}

// takeToolLock returns nil if another session has the lock.
func takeToolLock(ctx context.Context, server *session.Server, lock history.ToolLock) (*toolLock, error) {
	conn, err := server.Address.AsUser(ctx, nil)
	if err != nil {
		return nil, err
	}
	// Without the check of the connection, the server finishes a loan even if this process dies.
	err = postgres.ExecAll(ctx, conn, fmt.Sprintf("SET idle_session_timeout = %d; SET lock_timeout = %d; SET statement_timeout = 0; "+
		"SET client_connection_check_interval = 0", toolLockSilence.Milliseconds(), toolLockLoan.Milliseconds()))
	held := false
	if err == nil {
		held, err = postgres.Holds(ctx, conn, "SELECT bool_and(pg_try_advisory_lock(key)) FROM unnest($1::bigint[]) key", lock.Keys)
	}
	if !held {
		session.Close(conn)
		return nil, err
	}
	l := &toolLock{conn: conn, lock: lock, lost: make(chan struct{})}
	ctx, l.stop = context.WithCancel(ctx)
	go l.keep(ctx)
	return l, nil
}

// keep talks to the server until the lock is released or lost.
func (l *toolLock) keep(ctx context.Context) {
	defer close(l.lost)
	for wait.Sleep(ctx, session.PingEvery) == nil {
		inCycle, err := postgres.Holds(ctx, l.conn, inCycleSQL)
		if err == nil && inCycle && l.lock.BarSQL != "" {
			err = l.lend(context.WithoutCancel(ctx))
		}
		if err != nil {
			return
		}
	}
}

// lend breaks a cycle. The tool that waits gets the lock for a moment, in which its table tells it not to migrate.
func (l *toolLock) lend(ctx context.Context) error {
	l.loan.Lock()
	defer l.loan.Unlock()
	ctx, cancel := context.WithTimeout(ctx, toolLockSilence)
	defer cancel()
	retake := "BEGIN"
	for _, key := range l.lock.Keys {
		retake += fmt.Sprintf(" PERFORM pg_advisory_lock(%d);", key)
	}
	retake += " EXCEPTION WHEN lock_not_available OR deadlock_detected THEN NULL; END"
	err := postgres.ExecAll(ctx, l.conn, fmt.Sprintf("BEGIN; %s; COMMIT; SELECT pg_advisory_unlock_all(); DO %s; %s",
		l.lock.BarSQL, postgres.EscapedLiteral(retake), l.lock.UnbarSQL))
	if err != nil {
		return err
	}
	const heldSQL = "SELECT count(*) = $1 FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
	held, err := postgres.Holds(ctx, l.conn, heldSQL, len(l.lock.Keys))
	if err == nil && !held {
		return migrate.ErrClaimed
	}
	return err
}

// isHeld waits for a loan to end.
func (l *toolLock) isHeld() bool {
	if l == nil {
		return false
	}
	l.loan.Lock()
	defer l.loan.Unlock()
	select {
	case <-l.lost:
		return false
	default:
		return true
	}
}

func (l *toolLock) release() {
	if l == nil {
		return
	}
	l.stop()
	<-l.lost
	session.NewLease(l.conn).Close()
}
