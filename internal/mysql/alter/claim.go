package alter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

const (
	// ownerTimeout is how long the server keeps the claim of a process that it no longer hears from.
	ownerTimeout = 30 * time.Second
	pingInterval = time.Second
)

// claim is a process's sole right to a run and its tables.
//
// Named locks do the work. The owner connection holds them and runs nothing, so the server frees
// them the moment the process dies. The two connections that send DDL each hold a lock of their
// own, which the server keeps until it has finished what they sent.
type claim struct {
	runID   string
	owner   *mysql.Conn
	session *mysql.Conn // runs the user's statements
	admin   *mysql.Conn // runs instep's own DDL
	stop    func()
}

// lockName quotes the name of a lock. The id must be a digest, since a name has at most 64 characters.
func lockName(kind, id string) string { return syntax.Literal("instep." + kind + "." + id) }

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Claim implements migrate.Database.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (_ context.Context, err error) {
	c := &claim{runID: runID, stop: func() {}}
	s.claim = c
	c.owner, err = s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.own(ctx, lockName("run", runID), runID, ""); err != nil {
		return nil, err
	}
	for _, table := range slices.Sorted(slices.Values(tables)) {
		if err := s.own(ctx, lockName("table", digest(table)), "", table); err != nil {
			return nil, err
		}
	}
	if err := mysql.Run(ctx, c.owner, fmt.Sprintf("SET wait_timeout = %.0f", ownerTimeout.Seconds())); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var pinger sync.WaitGroup
	pinger.Go(func() { cancel(c.ping(ctx)) })
	c.stop = func() {
		cancel(nil)
		pinger.Wait()
	}

	c.session, err = s.db.UserConn(ctx)
	if err != nil {
		return nil, err
	}
	c.admin, err = s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.succeed(ctx, c.session, lockName("session", runID)); err != nil {
		return nil, err
	}
	return ctx, s.succeed(ctx, c.admin, lockName("admin", runID))
}

// own takes a lock on the owner connection, or names the process that has it.
func (s *Server) own(ctx context.Context, lock, runID, table string) error {
	// The short wait covers the server noticing that a killed process's socket has closed.
	row, err := mysql.QueryRow(ctx, s.claim.owner, "SELECT GET_LOCK("+lock+", 1), IS_USED_LOCK("+lock+")")
	if err != nil || row.Bool(0) {
		return err
	}
	what, holder := "this script", "connection "+row.Text(1)
	if table != "" {
		what = table
	}
	runs, _ := s.Unfinished(ctx) // only to improve the message
	for _, run := range runs {
		if run.Alive && (run.ID == runID || slices.Contains(run.Tables, table)) {
			what, holder = run.Subject(), run.Holder+", "+holder
		}
	}
	return fmt.Errorf("another apply of %s is running (%s)\n  %w", what, holder, migrate.ErrClaimed)
}

// succeed waits until an earlier holder's connection has finished its last statement.
func (s *Server) succeed(ctx context.Context, conn *mysql.Conn, lock string) error {
	for {
		row, err := mysql.QueryRow(ctx, conn, "SELECT GET_LOCK("+lock+", 1), "+
			"(SELECT id FROM information_schema.processlist WHERE id = IS_USED_LOCK("+lock+") AND command = 'Sleep')")
		if err != nil || row.Bool(0) {
			return err
		}
		// An idle connection with this lock is instep's own, left by a machine that vanished.
		if !row.IsNull(1) {
			if err := mysql.Run(ctx, conn, "KILL "+row.Text(1)); err != nil && !mysql.Is(err, mysql.ErNoSuchThread) {
				return err
			}
		}
	}
}

func (c *claim) ping(ctx context.Context) error {
	for {
		if err := wait.Sleep(ctx, pingInterval); err != nil {
			return err
		}
		if err := mysql.Run(ctx, c.owner, "DO 0"); err != nil && !mysql.Is(err, mysql.ErInterrupted) {
			return err
		}
	}
}

// check fails if the claim has passed to another process. A process that was frozen for a while
// finds out here, before it commits to the shadow or the journal.
func (c *claim) check(ctx context.Context, conn mysql.Querier) error {
	if c == nil {
		return nil
	}
	row, err := mysql.QueryRow(ctx, conn, "SELECT IS_USED_LOCK("+lockName("run", c.runID)+")")
	if err == nil && row.Int(0) != c.owner.ID {
		return mysql.ErrLost
	}
	return err
}

func (c *claim) release() {
	c.stop()
	c.session.Close()
	c.admin.Close()
	c.owner.Close()
}
