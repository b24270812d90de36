package shadow

import (
	"context"
	"fmt"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/wait"
)

// firstDualLimit is how long the first dual write may last. Each one after it may last twice as long
// as the one before, since it must outlive the application's usual transactions.
const firstDualLimit = 4 * time.Second

// dualWrite is the phase just before a swap, in which the trigger writes the shadow itself.
//
// That makes the application's writes several times slower. So the trigger does it only while a
// lease of ours has an advisory lock, and is back to logging keys as soon as instep lets go, exits,
// is killed or is frozen. None of that needs a lock on the table.
type dualWrite struct {
	server  *session.Server
	shadows []string
	key     postgres.AdvisoryLock

	lease *session.Lease // nil outside the phase
	began time.Time
	limit time.Duration
	// horizon is a transaction that every snapshot must see before the swap. It is kept when the phase ends.
	horizon string
	// lingering says that a transaction from the last phase may still write the shadow.
	lingering bool
	// outlasted says that something has kept the swap from happening for the whole of the last phase.
	outlasted bool
}

func newDualWrite(server *session.Server, s *State) *dualWrite {
	shadows := collect(s, func(t *Table) []string { return []string{t.shadow()} })
	return &dualWrite{server: server, shadows: shadows, key: session.Lock("dual", s.Schemas[0]), limit: firstDualLimit}
}

// condition holds in the trigger during the phase.
func (d *dualWrite) condition() string {
	return fmt.Sprintf("NOT pg_catalog.pg_try_advisory_xact_lock_shared(%d)", d.key)
}

func (d *dualWrite) active() bool { return d.lease != nil }

// connect opens the lease's session, so that the application need not wait for that.
func (d *dualWrite) connect(ctx context.Context) error {
	conn, err := d.server.Connect(ctx, nil)
	if err != nil {
		return err
	}
	d.lease = session.NewLease(conn)
	return nil
}

// begin must be called while the table has no writer, since a writer shares the advisory lock.
func (d *dualWrite) begin(ctx context.Context) error {
	sql := fmt.Sprintf("SET idle_session_timeout = %d; SELECT pg_catalog.pg_try_advisory_lock(%d)", session.FrozenAfter.Milliseconds(), d.key)
	if err := postgres.ExecAll(ctx, d.lease.Conn, sql); err != nil {
		return err
	}
	d.lease.Keep(ctx, func() {}) // check finds out
	d.began = time.Now()
	d.horizon = ""
	return nil
}

var errDualEnded = fmt.Errorf("%w, because the trigger has gone back to logging keys", migrate.ErrBlocked)

// check fails with errDualEnded if the server has ended the phase. The caller must then call end, but
// only once it has let the table go, since closing a silent lease takes seconds.
func (d *dualWrite) check(ctx context.Context, q postgres.Querier) error {
	held, err := postgres.Holds(ctx, q, d.lease.HoldsSQL(d.key))
	if err != nil || held {
		return err
	}
	return errDualEnded
}

func (d *dualWrite) end() {
	if d.active() {
		d.lease.Close()
		d.lease = nil
		d.lingering = true
	}
}

// endIfLong ends a phase that has had its time.
func (d *dualWrite) endIfLong() {
	if d.active() && time.Since(d.began) > d.limit {
		d.end()
		d.outlasted = true
		d.limit *= 2
	}
}

// checkNoWriters fails with migrate.ErrBlocked while the trigger may write the shadow, since a replay would race with it.
func (d *dualWrite) checkNoWriters(ctx context.Context) error {
	if !d.lingering {
		return nil
	}
	writers, err := d.writers(ctx)
	if err != nil {
		return err
	}
	if len(writers) > 0 {
		return fmt.Errorf("%w, because of %s, which is writing the table", migrate.ErrBlocked, writers[0])
	}
	d.lingering = false
	return nil
}

// writers names the sessions that may write the shadow. The lease comes first: once it has gone, nobody
// takes the shadow's lock for a write.
func (d *dualWrite) writers(ctx context.Context) ([]string, error) {
	lease, err := postgres.Texts(ctx, d.server.Pool, d.key.HoldersSQL()+" AND l.mode = 'ExclusiveLock'")
	if err != nil || len(lease) > 0 {
		return lease, err
	}
	return postgres.Texts(ctx, d.server.Pool, `SELECT coalesce('pid ' || pid, 'a prepared transaction') FROM pg_locks
		WHERE relation = ANY ($1::text[]::regclass[]) AND mode = 'RowExclusiveLock'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, d.shadows)
}

// awaitSnapshots waits a moment for the snapshots that are older than the last phase, and then fails with migrate.ErrBlocked.
func (d *dualWrite) awaitSnapshots(ctx context.Context) error {
	pool := d.server.Pool
	if d.horizon == "" {
		if err := pool.QueryRow(ctx, "SELECT pg_current_xact_id()::xid::text").Scan(&d.horizon); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(time.Second)
	for {
		old, err := postgres.Texts(ctx, pool, `SELECT 'pid ' || pid FROM pg_stat_activity
			WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
			AND age(backend_xmin) > age($1::text::xid) AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum) ORDER BY 1`, d.horizon)
		if err != nil || len(old) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w, because the snapshot of %s would find the new table incomplete", migrate.ErrBlocked, strings.Join(old, ", "))
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}
