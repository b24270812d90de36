package alter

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
	// frozenAfter is how long the server lets a transaction of ours keep its locks without a word from us.
	frozenAfter = 5 * time.Second
	pingEvery   = 500 * time.Millisecond
	// unlockPatience keeps a silent server from holding up the end of a command.
	unlockPatience = 2 * time.Second
)

// silenceLimit is SQL after which the server ends the session, if it hears nothing from us for so long
// in a transaction. The second setting covers a server that is waiting to send us rows.
func silenceLimit(limit time.Duration) string {
	return fmt.Sprintf("SET idle_in_transaction_session_timeout = %d; SET tcp_user_timeout = %[1]d", limit.Milliseconds())
}

// localSilenceLimit is the same for the transaction in hand.
var localSilenceLimit = fmt.Sprintf("SET LOCAL idle_in_transaction_session_timeout = %d", frozenAfter.Milliseconds())

// lease is a session whose advisory locks last only while this process keeps talking to the server.
// It is given an idle_session_timeout, so they end with a kill, a freeze or a silent network alike.
type lease struct {
	conn *pgx.Conn
	stop func(deadline context.Context) // ends the pings, and waits for the last
}

// keep talks to the server from now on, and calls lost if the session ends.
func (l *lease) keep(ctx context.Context, lost func()) {
	// The driver gives up a connection whose ping is cut short, and close could then not unlock.
	pingCtx, cutPing := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stopPinging := context.WithCancel(ctx)
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for wait.Sleep(ctx, pingEvery) == nil {
			if l.conn.Ping(pingCtx) != nil {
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

// holdsSQL is the condition that the session has an advisory lock.
func (l *lease) holdsSQL(lock postgres.AdvisoryLock) string {
	return lock.HeldBySQL(l.conn.PgConn().PID())
}

// close returns once the locks are free, if the server answers. Merely closing the connection would
// leave them held until the server's process has exited.
func (l *lease) close() {
	ctx, cancel := context.WithTimeout(context.Background(), unlockPatience)
	defer cancel()
	if l.stop != nil {
		l.stop(ctx)
	}
	_, _ = l.conn.Exec(ctx, "SELECT pg_catalog.pg_advisory_unlock_all()") // the end of the session frees them too
	closeConn(l.conn)
}
