package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

const (
	// claimPatience lets the session of a process that has just been killed come to its end, also on a busy server.
	claimPatience = 3 * time.Second
	// claimSilence is how long the server keeps the claim of a process that it no longer hears from.
	claimSilence = 30 * time.Second
)

var errClaimLost = errors.New("the connection that held this apply's claim was lost")

// claim is the advisory locks that make a process the holder of a run and its tables. Every session
// that works for it shares one more lock, so that others can wait for all its statements to end.
type claim struct {
	lease     lease
	run, work postgres.AdvisoryLock
	ctx       context.Context
	stop      context.CancelCauseFunc
}

// guardSQL fails as a lost connection does, unless the claim is still this process's.
func (c *claim) guardSQL() string {
	return "DO " + postgres.EscapedLiteral("BEGIN IF NOT "+c.lease.holdsSQL(c.run)+" THEN RAISE connection_failure USING MESSAGE = "+postgres.Literal(errClaimLost.Error())+"; END IF; END")
}

// check fails if the claim has been lost. A process that has made none passes.
func (c *claim) check(ctx context.Context, q postgres.Querier) error {
	if c == nil {
		return nil
	}
	held, err := postgres.Holds(ctx, q, c.lease.holdsSQL(c.run))
	if err == nil && !held {
		return errClaimLost
	}
	return err
}

// holderPool is a pool whose writes fail once the claim is lost, so that a process which was frozen
// cannot overwrite what its successor has stored. The guard and the write are one message.
type holderPool struct {
	*pgxpool.Pool
	claim *claim
}

func (s *Server) asHolder() holderPool { return holderPool{s.pool, s.claim} }

// Exec takes no arguments, since a message with several statements cannot have any.
func (p holderPool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return p.Pool.Exec(ctx, p.claim.guardSQL()+"; "+sql, args...)
}

func lockKey(kind, name string) postgres.AdvisoryLock {
	return postgres.NamedLock("instep " + kind + " " + name)
}

// Claim implements migrate.Database.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	conn, err := s.Address.AsUser(ctx, nil)
	if err != nil {
		return ctx, err
	}
	c := &claim{lease: lease{conn: conn}, run: lockKey("run", runID), work: lockKey("work", runID)}
	c.ctx, c.stop = context.WithCancelCause(ctx)
	s.claim = c
	if _, err := conn.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d; SET idle_session_timeout = %d", claimPatience.Milliseconds(), claimSilence.Milliseconds())); err != nil {
		return ctx, err
	}
	for i, name := range append([]string{runID}, tables...) {
		key, what := lockKey("table", name), "an apply of "+name
		if i == 0 {
			key, what = c.run, "this apply"
		}
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", int64(key)); postgres.Code(err) == postgres.LockNotAvailable {
			holders, _ := postgres.Texts(ctx, s.pool, key.HoldersSQL()) // it may have just ended
			return ctx, fmt.Errorf("%s is being run by %s\n  %w", what, append(holders, "another process")[0], migrate.ErrClaimed)
		} else if err != nil {
			return ctx, err
		}
	}
	c.lease.keep(c.ctx, func() { c.stop(errClaimLost) })
	return c.ctx, s.awaitWork(c.ctx)
}

// awaitWork returns once no session is working for the run. It polls, because a waiting statement
// would hold a snapshot, for which an index build waits in turn. An idle one is instep's own, left
// by a process that is frozen or cut off, and is ended so that it can do nothing more.
func (s *Server) awaitWork(ctx context.Context) error {
	workers := `SELECT CASE WHEN starts_with(a.state, 'idle') AND pg_has_role(a.usesysid, 'usage') THEN pg_terminate_backend(l.pid)::text ELSE 'busy' END ` + s.claim.work.FromHoldersSQL()
	for {
		if left, err := postgres.Texts(ctx, s.pool, workers); err != nil || len(left) == 0 {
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
		c.lease.close()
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
	var statements []string
	if s.claim != nil {
		statements = []string{fmt.Sprintf("SELECT pg_advisory_lock_shared(%d); %s", s.claim.work, s.claim.guardSQL())}
	}
	// The script's timeouts are meant for its plain statements, and would cut the online work short.
	ours := "SET statement_timeout = 0; SET lock_timeout = 0; " + silenceLimit(frozenAfter)
	if err := postgres.ExecAll(ctx, conn, slices.Concat(statements, settings, []string{ours})...); err != nil {
		closeConn(conn)
		return nil, err
	}
	return conn, nil
}
