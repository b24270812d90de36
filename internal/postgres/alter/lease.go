package alter

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/wait"
)

const (
	// frozenAfter is how long the server lets a transaction of ours keep its locks without a word from us.
	frozenAfter = 5 * time.Second
	pingEvery   = 500 * time.Millisecond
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
	conn    *pgx.Conn
	stop    context.CancelFunc
	pinging sync.WaitGroup
}

// keep talks to the server from now on, and calls lost if the session ends.
func (l *lease) keep(ctx context.Context, lost func()) {
	ctx, l.stop = context.WithCancel(ctx)
	l.pinging.Go(func() {
		for wait.Sleep(ctx, pingEvery) == nil {
			if l.conn.Ping(ctx) != nil {
				lost()
				return
			}
		}
	})
}

// holdsSQL is the condition that the session has an advisory lock.
func (l *lease) holdsSQL(key int64) string {
	return fmt.Sprintf(`EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted AND pid = %d AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = %d)`,
		l.conn.PgConn().PID(), key)
}

func (l *lease) close() {
	if l.stop != nil {
		l.stop()
	}
	l.pinging.Wait()
	closeConn(l.conn)
}
