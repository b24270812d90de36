package session

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/wait"
)

const (
	// FrozenAfter is how long the server lets a transaction of ours keep its locks without a word from us.
	FrozenAfter = 5 * time.Second
	// PingEvery is how often an idle session shows that this process is alive.
	PingEvery = 500 * time.Millisecond
	// unlockTimeout keeps a silent server from holding up the end of a command.
	unlockTimeout = 2 * time.Second
)

// SilenceLimitSQL has the server end the session, if it hears nothing from us for so long
// in a transaction. The second setting covers a server that is waiting to send us rows.
func SilenceLimitSQL(limit time.Duration) string {
	return fmt.Sprintf("SET idle_in_transaction_session_timeout = %d; SET tcp_user_timeout = %[1]d", limit.Milliseconds())
}

// Lease is a session whose advisory locks last only while this process keeps talking to the server.
// Its user gives it an idle_session_timeout, so they end with a kill, a freeze or a silent network alike.
type Lease struct {
	// Conn is for taking the locks, before Keep.
	Conn *pgx.Conn
	stop func(deadline context.Context) // ends the pings, and waits for the last
}

// NewLease takes over a connection.
func NewLease(conn *pgx.Conn) *Lease { return &Lease{Conn: conn} }

// Keep talks to the server from now on, and calls lost if the session ends.
func (l *Lease) Keep(ctx context.Context, lost func()) {
	// The driver gives up a connection whose ping is cut short, and Close could then not unlock.
	pingCtx, cutPing := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stopPinging := context.WithCancel(ctx)
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for wait.Sleep(ctx, PingEvery) == nil {
			if err := l.Conn.Ping(pingCtx); err != nil {
				lost()
				return
			}
		}
	})
	l.stop = func(deadline context.Context) {
		stopPinging()
		context.AfterFunc(deadline, cutPing)
		pinging.Wait()
	}
}

// HoldsSQL is the condition that the lease has an advisory lock.
func (l *Lease) HoldsSQL(lock postgres.AdvisoryLock) string {
	return lock.HeldBySQL(l.Conn.PgConn().PID())
}

// Close returns once the locks are free, if the server answers. Merely closing the connection would
// leave them held until the server's process has exited.
func (l *Lease) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), unlockTimeout)
	defer cancel()
	if l.stop != nil {
		l.stop(ctx)
	}
	_, _ = l.Conn.Exec(ctx, "SELECT pg_catalog.pg_advisory_unlock_all()") // the end of the session frees them too
	Close(l.Conn)
}
