package journal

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

// Claim is a process's sole right to a run and its tables.
//
// Named locks do the work. The owner connection holds them and runs nothing, so the server frees
// them the moment the process dies. The two connections that send DDL each hold a lock of their
// own, which the server keeps until it has finished what they sent.
type Claim struct {
	// Session runs the user's statements, and Admin runs instep's own DDL.
	Session, Admin *mysql.Conn

	runID string
	owner *mysql.Conn
	turn  sync.Mutex // for the owner, once it is pinged
	stop  func()     // ends the pings
}

// Digest hashes texts to 32 hex digits. Digests are stored, as the ids of runs among others.
func Digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Acquire makes a claim, as migrate.Database.Claim describes. Release must follow even if it fails.
func (j *Journal) Acquire(ctx context.Context, runID string, tables []string) (_ context.Context, err error) {
	c := &Claim{runID: runID, stop: func() {}}
	j.claim = c
	c.owner, err = j.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := j.takeLock(ctx, mysql.LockName("run", runID), runID, ""); err != nil {
		return nil, err
	}
	for _, table := range slices.Sorted(slices.Values(tables)) {
		if err := j.takeLock(ctx, mysql.LockName("table", Digest(table)), "", table); err != nil {
			return nil, err
		}
	}
	ctx, err = c.keepAlive(ctx)
	if err != nil {
		return nil, err
	}
	return ctx, j.connect(ctx)
}

// ClaimTable adds a table to the claim, and to those of the run.
func (j *Journal) ClaimTable(ctx context.Context, run *migrate.Run, table string) error {
	if slices.Contains(run.Tables, table) {
		return nil
	}
	j.claim.turn.Lock()
	err := j.takeLock(ctx, mysql.LockName("table", Digest(table)), "", table)
	j.claim.turn.Unlock()
	if err != nil {
		return migrate.Unfinished(err)
	}
	others, err := j.Unfinished(ctx)
	if err != nil {
		return err
	}
	for _, other := range others {
		if other.ID != run.ID && other.Working() && slices.Contains(other.Tables, table) {
			return fmt.Errorf("another apply of %s, started by %s, is unfinished\n"+
				"  run its command again to finish it, or remove it with: instep abort TARGET %[1]s", table, other.Holder)
		}
	}
	run.Tables = append(run.Tables, table)
	return j.Write(ctx, "UPDATE instep.apply_runs SET about = "+syntax.Blob(encode(about{run.Schema, run.About()}))+whereRun(run.ID))
}

// Claim returns the claim that Acquire has made.
func (j *Journal) Claim() *Claim { return j.claim }

// Release gives up the claim, if there is one.
func (j *Journal) Release() {
	c := j.claim
	if c == nil {
		return
	}
	c.stop()
	c.Session.Close()
	c.Admin.Close()
	c.owner.Close()
}

// takeLock takes a lock on the owner connection, or names the process that has it.
func (j *Journal) takeLock(ctx context.Context, lock, runID, table string) error {
	// The short wait covers the server noticing that a killed process's socket has closed.
	row, err := mysql.QueryRow(ctx, j.claim.owner, "SELECT GET_LOCK("+lock+", 1), IS_USED_LOCK("+lock+")")
	if err != nil || row.Bool(0) {
		return err
	}
	what := "this script"
	holder := "connection " + row.Text(1)
	if table != "" {
		what = table
	}
	runs, _ := j.Unfinished(ctx) // only to improve the message
	for _, run := range runs {
		if run.Alive && (run.ID == runID || slices.Contains(run.Tables, table)) {
			what = run.Subject()
			holder = run.Holder + ", " + holder
		}
	}
	return fmt.Errorf("another apply of %s is running (%s)\n  %w", what, holder, migrate.ErrClaimed)
}

// keepAlive pings the owner connection until stop is called. The context that it returns ends if a ping fails.
func (c *Claim) keepAlive(ctx context.Context) (context.Context, error) {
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
	return ctx, nil
}

func (c *Claim) ping(ctx context.Context) error {
	for {
		if err := wait.Sleep(ctx, pingInterval); err != nil {
			return err
		}
		c.turn.Lock()
		err := mysql.Run(ctx, c.owner, "DO 0")
		c.turn.Unlock()
		if err != nil && !mysql.Is(err, mysql.ErInterrupted) {
			return err
		}
	}
}

// connect opens the two connections that send DDL.
func (j *Journal) connect(ctx context.Context) (err error) {
	c := j.claim
	c.Session, err = j.db.UserConn(ctx)
	if err != nil {
		return err
	}
	c.Admin, err = j.db.Conn(ctx)
	if err != nil {
		return err
	}
	if err := j.awaitPreviousHolder(ctx, c.Session, mysql.LockName("session", c.runID)); err != nil {
		return err
	}
	return j.awaitPreviousHolder(ctx, c.Admin, mysql.LockName("admin", c.runID))
}

// awaitPreviousHolder waits until an earlier holder's connection has finished its last statement.
func (j *Journal) awaitPreviousHolder(ctx context.Context, conn *mysql.Conn, lock string) error {
	for {
		row, err := mysql.QueryRow(ctx, conn, "SELECT GET_LOCK("+lock+", 1), IS_USED_LOCK("+lock+"), "+
			"(SELECT id FROM information_schema.processlist WHERE id = IS_USED_LOCK("+lock+") AND command = 'Sleep')")
		if err != nil || row.Bool(0) {
			return err
		}
		unwanted, err := j.alterIsAborted(ctx)
		if err != nil {
			return err
		}
		// An idle connection with this lock is instep's own, left by a machine that vanished.
		if idle := !row.IsNull(2); row.IsNull(1) || !idle && !unwanted {
			continue
		}
		if err := mysql.Run(ctx, conn, "KILL "+row.Text(1)); err != nil && !mysql.Is(err, mysql.ErNoSuchThread) {
			return err
		}
	}
}

// alterIsAborted reports whether a user has aborted the run during an ALTER of the server's own.
// That may go on for hours after its client has died, and is rolled back if it is killed.
func (j *Journal) alterIsAborted(ctx context.Context) (bool, error) {
	run, err := j.Run(ctx, j.claim.runID)
	if run == nil || !run.Controls.Aborted {
		return false, err
	}
	state, err := DecodeInFlight(run.Position.InFlight)
	return state.Direct != nil && state.Direct.Columns != nil, err
}

// Check fails if the claim has passed to another process. A process that was frozen for a while
// finds out here, before it commits to the shadow or the journal.
func (c *Claim) Check(ctx context.Context, conn mysql.Querier) error {
	if c == nil {
		return nil
	}
	row, err := mysql.QueryRow(ctx, conn, "SELECT IS_USED_LOCK("+mysql.LockName("run", c.runID)+")")
	if err == nil && row.Int(0) != c.owner.ID {
		return mysql.ErrLost
	}
	return err
}
