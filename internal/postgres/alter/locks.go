package alter

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

const (
	// vacuumPatience is above the default deadlock_timeout, after which autovacuum gives way.
	vacuumPatience = 3 * time.Second
	watchEvery     = 20 * time.Millisecond
)

// attempt is a transaction whose waits for locks share one deadline. Whoever queues behind it waits
// no longer than that, and the time that its statements take.
type attempt struct {
	*pgx.Conn
	server *Server
	budget time.Duration
	origin string // that errors are already said to come from
	// record takes each statement that locks or changes something.
	record func(sql ...string)

	mu        sync.Mutex
	deadline  time.Time // zero until the first lock that others would wait for
	blockers  string
	cancelled bool
}

// try makes one attempt, which commits or fails with migrate.ErrBlocked, or fails.
func (s *Server) try(ctx context.Context, conn *pgx.Conn, opts migrate.Options, begin string, do func(*attempt) error) error {
	a := &attempt{Conn: conn, server: s, budget: opts.LockTimeout, record: func(...string) {}}
	if err := postgres.ExecAll(ctx, conn, cmp.Or(begin, "BEGIN")); err != nil {
		return err
	}
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() { a.watch(ctx, done) })
	err := do(a)
	close(done)
	watcher.Wait()
	if err == nil {
		err = postgres.ExecAll(ctx, conn, "COMMIT")
	}
	if err == nil {
		return nil
	}
	for range 2 { // a cancellation that comes late may strike the first
		_, _ = conn.Exec(ctx, "ROLLBACK") // if the connection is lost, so is the transaction
	}
	if code := postgres.Code(err); code == postgres.LockNotAvailable || code == postgres.Deadlock || code == postgres.QueryCanceled && a.cancelled {
		return fmt.Errorf("%w, because of %s", migrate.ErrBlocked, cmp.Or(a.blockers, "a session that has gone since"))
	}
	return err
}

// briefly repeats an attempt until it gets its locks.
func (s *Server) briefly(ctx context.Context, conn *pgx.Conn, job *migrate.Job, do func(*attempt) error) error {
	return job.Retry(ctx, func() error { return s.try(ctx, conn, job.Options, "", do) }, wait.Sleep)
}

// watch notes who is in the way, and ends a statement that waits for one lock after another.
func (a *attempt) watch(ctx context.Context, done <-chan struct{}) {
	pid := a.PgConn().PID()
	for late := 0; ; {
		select {
		case <-done:
			return
		case <-time.After(watchEvery):
		}
		blockers, _ := postgres.Texts(ctx, a.server.pool, `SELECT concat_ws(', ', coalesce('pid ' || a.pid, 'a prepared transaction'), a.usename, coalesce(a.state, a.backend_type),
			  'for ' || date_trunc('second', clock_timestamp() - a.xact_start))
			FROM unnest(pg_blocking_pids($1)) b (pid) LEFT JOIN pg_stat_activity a USING (pid) ORDER BY a.xact_start LIMIT 3`, pid) // the attempt finds out for itself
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
			_, _ = a.server.pool.Exec(ctx, "SELECT pg_cancel_backend($1)", pid) // lock_timeout ends it otherwise
		}
	}
}

// reserve takes on the tables a lock that holds up no reader or writer, but drives autovacuum off.
func (a *attempt) reserve(ctx context.Context, tables ...string) error {
	if len(tables) == 0 {
		return nil
	}
	sql := fmt.Sprintf("SET LOCAL lock_timeout = %d; LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", vacuumPatience.Milliseconds(), strings.Join(tables, ", "))
	a.record(sql)
	return postgres.ExecAll(ctx, a, sql)
}

// run runs statements whose locks others may queue behind.
func (a *attempt) run(ctx context.Context, statements ...string) error {
	if a.deadline.IsZero() && len(statements) > 0 {
		if err := a.start(ctx); err != nil {
			return err
		}
	}
	a.record(statements...)
	for _, sql := range statements {
		left := max(time.Until(a.deadline), a.budget/4, time.Millisecond)
		if err := a.send(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; %s", left.Milliseconds(), sql)); err != nil {
			return err
		}
	}
	return nil
}

// slowestUpload, in bytes a second, is the slowest link over which a long statement arrives in time.
const slowestUpload = 64 << 10

// send runs a statement, and then sets our limit on silence, which it may have reset as pg_dump's output
// does. The server counts the time for which a statement is arriving as silence.
func (a *attempt) send(ctx context.Context, sql string) error {
	if upload := time.Duration(len(sql)/slowestUpload) * time.Second; upload > 0 {
		if err := postgres.ExecAll(ctx, a, silenceLimit(frozenAfter+upload)); err != nil {
			return err
		}
	}
	return postgres.ExecAll(ctx, a, sql+"\n; "+silenceLimit(frozenAfter))
}

// start sets the deadline. A waiting session looks for a deadlock once, after deadlock_timeout, and
// is the victim if it finds one. So the attempt is put off if that moment could fall within it.
func (a *attempt) start(ctx context.Context) error {
	waiters, err := postgres.Texts(ctx, a.server.pool, `SELECT 'pid ' || pid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()
		AND clock_timestamp() - waitstart - current_setting('deadlock_timeout')::interval BETWEEN -$1::interval - interval '100 ms' AND interval '100 ms'`, a.budget)
	if err != nil {
		return err
	}
	if len(waiters) > 0 {
		return fmt.Errorf("%w, because %s is about to look for a deadlock", migrate.ErrBlocked, waiters[0])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline = time.Now().Add(a.budget)
	return nil
}

// runPart runs a statement of the script. DML waits for rows as it always would, until the
// transaction holds a lock that others may queue behind.
func (a *attempt) runPart(ctx context.Context, p part) (err error) {
	if kind := p.Kind(); a.deadline.IsZero() && (kind == syntax.Setting || kind == syntax.Data && p.Node.GetDoStmt() == nil && p.Node.GetCallStmt() == nil) {
		a.record(p.SQL)
		err = a.send(ctx, p.SQL)
	} else {
		err = a.run(ctx, p.SQL)
	}
	if err != nil && p.origin != a.origin {
		return fmt.Errorf("at %s: %w", p.origin, err)
	}
	return err
}
