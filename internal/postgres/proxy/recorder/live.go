package recorder

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/proxy/query"
)

// live is the place of a transaction that runs on the real tables, as it was sent.
type live struct {
	t *transaction
	// limited says that the transaction has our limits on waiting and on silence.
	limited bool
	// locked says that it has run DDL.
	locked bool
	pinner pinner
}

func openLive(ctx context.Context, t *transaction) (place, error) {
	conn := t.session.conn
	if err := postgres.ExecAll(ctx, conn, t.opening); err != nil {
		return nil, err
	}
	l := &live{t: t, pinner: pinner{conn: conn, histories: t.session.histories}}
	if len(t.course.large) == 0 {
		return l, nil
	}
	// Autovacuum gives way only to a longer wait than that of DDL.
	tables, err := postgres.Texts(ctx, t.session.db.pool, "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL", t.course.large)
	if err != nil || len(tables) == 0 {
		return l, err
	}
	return l, postgres.ExecAll(ctx, conn, session.LockOutVacuumSQL(tables))
}

// limitWaits bounds each wait for a lock, and has the server end the transaction if this process freezes.
func (l *live) limitWaits(ctx context.Context) error {
	if l.limited {
		return nil
	}
	s := l.t.session
	const limits = "SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = %d; SET LOCAL tcp_user_timeout = %[2]d"
	err := postgres.ExecAll(ctx, s.conn, fmt.Sprintf(limits, s.db.setup.Options.LockTimeout.Milliseconds(), session.FrozenAfter.Milliseconds()))
	l.limited = err == nil
	l.t.watcher.holdsLocks(true)
	return err
}

// send runs a statement under the limits that it needs.
func (l *live) send(ctx context.Context, q query.Query, do func() (pgconn.CommandTag, error)) (pgconn.CommandTag, error) {
	if q.Class == query.Definition {
		l.locked = true
		l.pinner.forget()
		if namesHistory(q.Statement) {
			clear(l.pinner.histories)
			l.pinner.histories = nil
		}
	}
	changesSettings := q.Class == query.Setting || q.Class == query.Transaction
	if l.locked && !changesSettings {
		if err := l.limitWaits(ctx); err != nil {
			return pgconn.CommandTag{}, err
		}
	}
	tag, err := do()
	if changesSettings && !q.KeepsSettings() {
		l.limited = false
		l.pinner.forget()
	}
	if l.locked && err == nil {
		err = l.limitWaits(ctx)
	}
	return tag, err
}

func (l *live) replay(ctx context.Context, e entry) error {
	q, err := e.replayed()
	if err != nil {
		return err
	}
	second := listen(q, query.Discard)
	tag, err := l.send(ctx, q, func() (pgconn.CommandTag, error) { return q.Run(ctx, l.t.session.conn.PgConn(), second) })
	if err != nil || e.answer == nil {
		return err
	}
	second.answer.End(tag)
	return e.answer.CheckRepeated(second.answer, e.query.Shown)
}

func (l *live) run(ctx context.Context, q query.Query, out query.Output) (e entry, tag pgconn.CommandTag, err error) {
	e.query = q
	tag, err = l.send(ctx, q, func() (pgconn.CommandTag, error) {
		switch q.Class {
		case query.Rows:
			return l.pinner.run(ctx, &e, q, out)
		case query.Catalog:
			return l.t.session.readCatalog(ctx, q, out)
		}
		return q.Run(ctx, l.t.session.conn.PgConn(), out)
	})
	return e, tag, err
}

func (l *live) describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error) {
	return q.Describe(ctx, l.t.session.conn.PgConn())
}
