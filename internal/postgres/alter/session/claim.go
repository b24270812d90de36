package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

const (
	// claimTimeout lets the session of a process that has just been killed come to its end, also on a busy server.
	claimTimeout = 3 * time.Second
	// claimSilence is how long the server keeps the claim of a process that it no longer hears from.
	claimSilence = 30 * time.Second
)

var errClaimLost = errors.New("the connection that held this apply's claim was lost")

// claim is the advisory locks that make a process the holder of a run and its tables. Every session
// that works for it shares one more lock, so that others can wait for all its statements to end.
type claim struct {
	lease     *Lease
	run, work postgres.AdvisoryLock
	stop      context.CancelCauseFunc
}

// Lock returns an advisory lock of apply's.
func Lock(kind, name string) postgres.AdvisoryLock {
	return postgres.NamedLock("instep " + kind + " " + name)
}

// RunLock is the lock that the holder of a run has.
func RunLock(runID string) postgres.AdvisoryLock { return Lock("run", runID) }

// Claim does what migrate.Database asks of it. The claim lasts until Release, which must be called even if Claim fails.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	conn, err := s.Address.AsUser(ctx, nil)
	if err != nil {
		return ctx, err
	}
	claimed, stop := context.WithCancelCause(ctx)
	s.claim = &claim{lease: NewLease(conn), run: RunLock(runID), work: Lock("work", runID), stop: stop}
	timeouts := fmt.Sprintf("SET lock_timeout = %d; SET idle_session_timeout = %d", claimTimeout.Milliseconds(), claimSilence.Milliseconds())
	if _, err := conn.Exec(ctx, timeouts); err != nil {
		return ctx, err
	}
	if err := s.acquire(ctx, s.claim.run, "this apply"); err != nil {
		return ctx, err
	}
	for _, table := range tables {
		if err := s.acquire(ctx, Lock("table", table), "an apply of "+table); err != nil {
			return ctx, err
		}
	}
	s.claim.lease.Keep(claimed, func() { stop(errClaimLost) })
	return claimed, s.AwaitWork(claimed)
}

// acquire adds a lock to the claim, or names the process that has it.
func (s *Server) acquire(ctx context.Context, lock postgres.AdvisoryLock, what string) error {
	_, err := s.claim.lease.Conn.Exec(ctx, "SELECT pg_advisory_lock($1)", int64(lock))
	if postgres.Code(err) != postgres.LockNotAvailable {
		return err
	}
	holder := "another process"
	holders, _ := postgres.Texts(ctx, s.Pool, lock.HoldersSQL()) // it may have just ended
	if len(holders) > 0 {
		holder = holders[0]
	}
	return fmt.Errorf("%s is being run by %s\n  %w", what, holder, migrate.ErrClaimed)
}

// AwaitWork returns once no session is working for the claimed run. It polls, because a waiting statement
// would hold a snapshot, for which an index build waits in turn. An idle session is instep's own, left
// by a process that is frozen or cut off, and is ended so that it can do nothing more.
func (s *Server) AwaitWork(ctx context.Context) error {
	workersSQL := `SELECT CASE WHEN starts_with(a.state, 'idle') AND pg_has_role(a.usesysid, 'usage')
		THEN pg_terminate_backend(l.pid)::text ELSE 'busy' END ` + s.claim.work.FromHoldersSQL()
	for {
		left, err := postgres.Texts(ctx, s.Pool, workersSQL)
		if err != nil || len(left) == 0 {
			return err
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// Release frees the claim, if there is one.
func (s *Server) Release() {
	if s.claim != nil {
		s.claim.stop(nil)
		s.claim.lease.Close()
	}
}

// CheckClaim fails if the claim has been lost. A process that has made none passes.
func (s *Server) CheckClaim(ctx context.Context, q postgres.Querier) error {
	if s.claim == nil {
		return nil
	}
	held, err := postgres.Holds(ctx, q, s.claim.lease.HoldsSQL(s.claim.run))
	if err == nil && !held {
		return errClaimLost
	}
	return err
}

// guardSQL fails as a lost connection does, unless the claim is still this process's.
func (c *claim) guardSQL() string {
	raise := "RAISE connection_failure USING MESSAGE = " + postgres.Literal(errClaimLost.Error())
	return "DO " + postgres.EscapedLiteral("BEGIN IF NOT "+c.lease.HoldsSQL(c.run)+" THEN "+raise+"; END IF; END")
}

// Fenced returns the pool as one whose Exec fails once the claim is lost, so that a process which was frozen
// cannot overwrite what the next holder has stored. That Exec takes no arguments.
func (s *Server) Fenced() postgres.Querier { return fencedPool{s.Pool, s.claim} }

type fencedPool struct {
	pool  *pgxpool.Pool
	claim *claim
}

// Exec sends the guard and the write in one message. A message with several statements can have no arguments.
func (p fencedPool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return p.pool.Exec(ctx, p.claim.guardSQL()+"; "+sql, args...)
}

func (p fencedPool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return p.pool.Query(ctx, sql, args...)
}

func (p fencedPool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return p.pool.QueryRow(ctx, sql, args...)
}
