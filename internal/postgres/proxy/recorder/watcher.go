package recorder

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/wait"
)

const (
	watchEvery = 50 * time.Millisecond
	// leastPatience lets a brief transaction end, and spares it a replay, whatever the lock timeout.
	leastPatience = 400 * time.Millisecond
	// waitersSQL finds who has waited for time $2 for a table of at least $4 bytes that process $1 has locked. The processes $3 are the client's own.
	waitersSQL = `EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'relation' AND NOT granted AND pid <> ALL ($3::oid[]::int[])
		AND (SELECT relkind = 'p' OR greatest(relpages, 0)::int8 * current_setting('block_size')::int >= $4 FROM pg_catalog.pg_class WHERE oid = relation)
		AND CASE WHEN waitstart < clock_timestamp() - $2::interval THEN $1 = ANY (pg_blocking_pids(pid)) END)`
)

// courtesy is for whom a transaction gives its locks up.
type courtesy int

const (
	forNobody courtesy = iota
	forLargeTables
	forAnyTable
)

// watcher looks after a transaction while the client is busy or silent. It shows the server that this process is
// alive, notes who is in the transaction's way, and asks it to yield when it is in the application's.
type watcher struct {
	t    *transaction
	stop context.CancelFunc

	// mu is also held while a statement is being cancelled, so that the next is not hit.
	mu sync.Mutex
	// locks says that the transaction is live and has DDL.
	locks    bool
	courtesy courtesy
	asked    bool
	blockers string
}

func watch(ctx context.Context, t *transaction) *watcher {
	watching, stop := context.WithCancel(ctx)
	w := &watcher{t: t, stop: stop}
	go func() {
		pinged := time.Now()
		for wait.Sleep(watching, watchEvery) == nil {
			ping := time.Since(pinged) > session.PingEvery
			if ping {
				pinged = time.Now()
			}
			w.tick(ctx, watching, ping)
		}
	}()
	return w
}

// tick uses ctx for its queries, since the end of a query's context would close its connection.
func (w *watcher) tick(ctx, watching context.Context, ping bool) {
	s := w.t.session
	idle := s.mu.TryLock()
	if !idle {
		w.look(ctx, true)
		return
	}
	defer s.mu.Unlock()
	if watching.Err() != nil {
		return
	}
	w.look(ctx, false)
	w.t.yieldIfAsked(ctx)
	if ping && (w.t.course.hasDDL || w.t.course.dry) {
		_ = s.conn.Ping(ctx) // the next statement finds out for itself
	}
}

// look ignores errors, since the transaction's own limits hold without it.
func (w *watcher) look(ctx context.Context, busy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.locks {
		return
	}
	db := w.t.session.db
	pid := w.t.session.conn.PgConn().PID()
	if busy {
		blockers, _ := session.Blockers(ctx, db.pool, pid)
		w.blockers = cmp.Or(strings.Join(blockers, "; "), w.blockers)
	}
	if w.courtesy != forNobody && !w.asked {
		least := map[courtesy]int64{forLargeTables: rehearsal.SmallTable}[w.courtesy]
		w.asked, _ = postgres.Holds(ctx, db.pool, waitersSQL, pid, max(db.setup.Options.LockTimeout, leastPatience), db.sessions(), least)
	}
	if w.asked && busy {
		_, _ = db.pool.Exec(ctx, "SELECT pg_cancel_backend($1)", pid)
	}
}

func (w *watcher) holdsLocks(locks bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.locks = locks
}

func (w *watcher) yieldTo(c courtesy) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.courtesy = c
}

func (w *watcher) yielded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked = false
}

// findings says whether the transaction has been asked to yield, and who was last seen in its way.
func (w *watcher) findings() (asked bool, blockers string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked, cmp.Or(w.blockers, "a session that has gone since")
}
