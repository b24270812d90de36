package alter

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

// claimPatience lets the session of a process that has just been killed come to its end.
const claimPatience = time.Second

var errClaimLost = errors.New("the connection that held this apply's claim was lost")

// claim is the advisory locks that make a process the holder of a run and its tables. Every session
// that works for it shares one more lock, so that others can wait for all its statements to end.
type claim struct {
	conn     *pgx.Conn
	work     int64
	ctx      context.Context
	stop     context.CancelCauseFunc
	watching sync.WaitGroup
}

func lockKey(kind, name string) int64 {
	h := fnv.New64a()
	fmt.Fprint(h, "instep ", kind, " ", name)
	return int64(h.Sum64() >> 1)
}

// holderSQL names who holds the advisory lock $1 in this database.
const holderSQL = `SELECT concat(coalesce(nullif(a.application_name, ''), 'a process'), ' (Postgres pid ', l.pid, ')')
	FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
	WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::int8 << 32 | l.objid::int8) = $1
	  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// Claim implements migrate.Database.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	conn, err := s.Address.AsUser(ctx, nil)
	if err != nil {
		return ctx, err
	}
	c := &claim{conn: conn, work: lockKey("work", runID)}
	c.ctx, c.stop = context.WithCancelCause(ctx)
	s.claim = c
	if _, err := conn.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4", claimPatience.Milliseconds())); err != nil {
		return ctx, err
	}
	for i, name := range append([]string{runID}, tables...) {
		key, what := lockKey("table", name), "an apply of "+name
		if i == 0 {
			key, what = lockKey("run", runID), "this apply"
		}
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", key); postgres.Code(err) == postgres.LockNotAvailable {
			holders, _ := postgres.Texts(ctx, s.pool, holderSQL, key) // it may have just ended
			return ctx, fmt.Errorf("%s is being run by %s\n  %w", what, append(holders, "another process")[0], migrate.ErrClaimed)
		} else if err != nil {
			return ctx, err
		}
	}
	c.watching.Go(func() {
		for wait.Sleep(c.ctx, 500*time.Millisecond) == nil {
			if conn.Ping(c.ctx) != nil {
				c.stop(errClaimLost)
			}
		}
	})
	return c.ctx, s.awaitWork(c.ctx)
}

// awaitWork returns once no session is working for the run. It polls, because a waiting statement
// would hold a snapshot, for which an index build waits in turn.
func (s *Server) awaitWork(ctx context.Context) error {
	for {
		if holders, err := postgres.Texts(ctx, s.pool, holderSQL, s.claim.work); err != nil || len(holders) == 0 {
			return err
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *Server) release() {
	if c := s.claim; c != nil {
		c.stop(nil)
		c.watching.Wait()
		closeConn(c.conn)
	}
}

func closeConn(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the server ends the session either way
}

// session opens a connection with the script's settings so far.
func (s *Server) session(ctx context.Context, settings []string) (*pgx.Conn, error) {
	conn, err := s.Address.AsUser(ctx, s.Trace)
	if err != nil {
		return nil, err
	}
	if s.claim != nil {
		_, err = conn.Exec(ctx, "SELECT pg_advisory_lock_shared($1)", s.claim.work)
	}
	if err == nil && len(settings) > 0 {
		// The script's timeouts are meant for its plain statements, and would cut the online work short.
		err = postgres.ExecAll(ctx, conn, append(settings[:len(settings):len(settings)], "SET statement_timeout = 0", "SET lock_timeout = 0")...)
	}
	if err != nil {
		closeConn(conn)
		return nil, err
	}
	return conn, nil
}
