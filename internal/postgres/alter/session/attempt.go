package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

const (
	// reserveTimeout is above the default deadlock_timeout, after which autovacuum gives way.
	reserveTimeout = 3 * time.Second
	watchEvery     = 20 * time.Millisecond
	// slowestUpload, in bytes a second, is the slowest link over which a long statement arrives in time.
	slowestUpload = 64 << 10
)

// Attempt is a transaction whose waits for locks share one deadline. Whoever queues behind it waits
// no longer than that, and the time that its statements take.
type Attempt struct {
	// Conn is for reads, and for statements that take no lock that others would wait for.
	Conn *pgx.Conn
	// LockTimeout is the time from the first such lock to the deadline.
	LockTimeout time.Duration

	pool      *pgxpool.Pool
	recording *Recording // or nil
	// follows says that an earlier attempt of its session was blocked.
	follows bool

	mu        sync.Mutex
	deadline  time.Time // zero until the first lock that others would wait for
	blockers  string
	cancelled bool
}

// Try makes one attempt, which commits, or fails with migrate.ErrBlocked if it has not got its locks in time.
// Begin is the statement that opens it, or "" for a plain BEGIN.
func (s *Session) Try(ctx context.Context, begin string, do func(*Attempt) error) error {
	a := &Attempt{Conn: s.Conn, LockTimeout: s.Job.Options.LockTimeout, pool: s.Server.Pool, follows: s.wasBlocked}
	if err := postgres.ExecAll(ctx, s.Conn, cmp.Or(begin, "BEGIN")); err != nil {
		return err
	}
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() { a.watch(ctx, done) })
	err := do(a)
	close(done)
	watcher.Wait()
	if err == nil {
		err = postgres.ExecAll(ctx, s.Conn, "COMMIT")
	}
	if err != nil {
		err = a.rollBack(ctx, err)
	}
	s.wasBlocked = s.wasBlocked || errors.Is(err, migrate.ErrBlocked)
	return err
}

// rollBack ends a failed attempt, and returns its error, as migrate.ErrBlocked if a lock was the cause.
func (a *Attempt) rollBack(ctx context.Context, cause error) error {
	for range 2 { // a cancellation that comes late may strike the first
		_, _ = a.Conn.Exec(ctx, "ROLLBACK") // if the connection is lost, so is the transaction
	}
	code := postgres.Code(cause)
	if code == postgres.LockNotAvailable || code == postgres.Deadlock || code == postgres.QueryCanceled && a.cancelled {
		return fmt.Errorf("%w, because of %s", migrate.ErrBlocked, cmp.Or(a.blockers, "a session that has gone since"))
	}
	return cause
}

const blockersSQL = `SELECT concat_ws(', ', coalesce('pid ' || a.pid, 'a prepared transaction'), a.usename, coalesce(a.state, a.backend_type),
	  'for ' || date_trunc('second', clock_timestamp() - a.xact_start))
	FROM unnest(pg_blocking_pids($1)) b (pid) LEFT JOIN pg_stat_activity a USING (pid) ORDER BY a.xact_start LIMIT 3`

// Blockers describes the first few sessions for which a process of the server is waiting.
func Blockers(ctx context.Context, q postgres.Querier, pid uint32) ([]string, error) {
	return postgres.Texts(ctx, q, blockersSQL, pid)
}

// watch notes who is in the way, and ends a statement that waits for one lock after another.
func (a *Attempt) watch(ctx context.Context, done <-chan struct{}) {
	pid := a.Conn.PgConn().PID()
	late := 0 // how often in a row it has been seen waiting after the deadline
	for {
		select {
		case <-done:
			return
		case <-time.After(watchEvery):
		}
		blockers, _ := Blockers(ctx, a.pool, pid) // the attempt finds out for itself
		a.mu.Lock()
		late++
		if len(blockers) == 0 || a.deadline.IsZero() || time.Now().Before(a.deadline) {
			late = 0
		}
		if len(blockers) > 0 {
			a.blockers = strings.Join(blockers, "; ")
		}
		a.cancelled = a.cancelled || late > 2
		a.mu.Unlock()
		if late > 2 {
			_, _ = a.pool.Exec(ctx, "SELECT pg_cancel_backend($1)", pid) // lock_timeout ends it otherwise
		}
	}
}

// LockOutVacuum takes on the tables a lock that holds up no reader or writer, but drives autovacuum off.
func (a *Attempt) LockOutVacuum(ctx context.Context, tables ...string) error {
	if len(tables) == 0 {
		return nil
	}
	sql := LockOutVacuumSQL(tables)
	a.Record(sql)
	return postgres.ExecAll(ctx, a.Conn, sql)
}

// LockOutVacuumSQL is what LockOutVacuum runs.
func LockOutVacuumSQL(tables []string) string {
	return fmt.Sprintf("SET LOCAL lock_timeout = %d; LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE",
		reserveTimeout.Milliseconds(), strings.Join(tables, ", "))
}

// TableLock is a lock that a transaction will need.
type TableLock struct {
	Table string `json:"table"` // quoted
	// Exclusive says that it keeps readers out too.
	Exclusive bool `json:"exclusive,omitempty"`
}

// LockTables takes some locks before any work, which leaves the application little time to take them in
// another order. In case it always does, the order is random once an attempt has been blocked.
func (a *Attempt) LockTables(ctx context.Context, locks []TableLock) error {
	var statements []string
	for _, l := range locks {
		mode := "SHARE ROW EXCLUSIVE"
		if slices.Contains(locks, TableLock{Table: l.Table, Exclusive: true}) {
			mode = "ACCESS EXCLUSIVE"
		}
		if sql := "LOCK TABLE " + l.Table + " IN " + mode + " MODE"; !slices.Contains(statements, sql) {
			statements = append(statements, sql)
		}
	}
	if a.follows {
		rand.Shuffle(len(statements), func(i, j int) { statements[i], statements[j] = statements[j], statements[i] })
	}
	return a.Run(ctx, statements...)
}

// Tables returns those of some locks.
func Tables(locks []TableLock) (tables []string) {
	for _, l := range locks {
		tables = append(tables, l.Table)
	}
	return tables
}

// HasDeadline reports whether Run has been given a statement, so that others may be queueing.
func (a *Attempt) HasDeadline() bool { return !a.deadline.IsZero() }

// Run runs statements whose locks others may queue behind. The first sets the deadline.
func (a *Attempt) Run(ctx context.Context, statements ...string) error {
	if !a.HasDeadline() && len(statements) > 0 {
		if err := a.setDeadline(ctx); err != nil {
			return err
		}
	}
	a.Record(statements...)
	for _, sql := range statements {
		left := max(time.Until(a.deadline), a.LockTimeout/4, time.Millisecond)
		if err := a.send(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; %s", left.Milliseconds(), sql)); err != nil {
			return err
		}
	}
	return nil
}

// RunWithoutDeadline runs a statement that may wait for as long as it has to. The attempt must have no deadline yet.
func (a *Attempt) RunWithoutDeadline(ctx context.Context, sql string) error {
	a.Record(sql)
	return a.send(ctx, sql)
}

// send runs a statement, and then sets our limit on silence, which it may have reset as pg_dump's output
// does. The server counts the time for which a statement is arriving as silence.
func (a *Attempt) send(ctx context.Context, sql string) error {
	if upload := time.Duration(len(sql)/slowestUpload) * time.Second; upload > 0 {
		if err := postgres.ExecAll(ctx, a.Conn, SilenceLimitSQL(FrozenAfter+upload)); err != nil {
			return err
		}
	}
	return postgres.ExecAll(ctx, a.Conn, sql+"\n; "+SilenceLimitSQL(FrozenAfter))
}

// setDeadline starts the clock. A waiting session looks for a deadlock once, after deadlock_timeout, and
// is the victim if it finds one. So the attempt is put off if that moment could fall within it.
func (a *Attempt) setDeadline(ctx context.Context) error {
	waiters, err := postgres.Texts(ctx, a.pool, `SELECT 'pid ' || pid FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE NOT granted AND datname = current_database()
		AND clock_timestamp() - waitstart - current_setting('deadlock_timeout')::interval
		BETWEEN -$1::interval - interval '100 ms' AND interval '100 ms'`, a.LockTimeout)
	if err != nil {
		return err
	}
	if len(waiters) > 0 {
		return fmt.Errorf("%w, because %s is about to look for a deadlock", migrate.ErrBlocked, waiters[0])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline = time.Now().Add(a.LockTimeout)
	return nil
}
