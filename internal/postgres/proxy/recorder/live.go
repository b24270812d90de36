package recorder

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// live is the place of a transaction that runs on the real tables, as it was sent.
type live struct {
	t *transaction
	// limited says that the transaction has our limits on waiting and on silence.
	limited bool
	// locked says that it has run DDL.
	locked bool
	pinner pinner
	// withheld is an UPDATE that has been answered and not yet run, since a rebuild may be about to take it in. See fillsNulls.
	withheld *entry
}

func openLive(ctx context.Context, t *transaction) (place, error) {
	conn := t.session.conn
	if err := postgres.ExecAll(ctx, conn, t.opening); err != nil {
		return nil, err
	}
	l := &live{t: t, pinner: pinner{conn: conn, histories: t.session.histories}}
	return l, l.lockOutVacuum(ctx)
}

// lockOutVacuum drives autovacuum off the large tables, which takes a longer wait than DDL has. Nobody must be queueing yet.
func (l *live) lockOutVacuum(ctx context.Context) error {
	s := l.t.session
	if l.locked || len(l.t.course.large) == 0 {
		return nil
	}
	const sql = "SELECT name FROM unnest($1::text[]) name JOIN pg_class c ON c.oid = to_regclass(name) WHERE relkind <> 'm' AND pg_has_role($2, relowner, 'usage')"
	tables, err := postgres.Texts(ctx, s.db.pool, sql, l.t.course.large, s.db.config.Address.User())
	if err != nil || len(tables) == 0 {
		return err
	}
	l.limited = false
	return postgres.ExecAll(ctx, s.conn, session.LockOutVacuumSQL(tables))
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
func (l *live) send(ctx context.Context, q query.Query, do func() (pgconn.CommandTag, error)) (tag pgconn.CommandTag, err error) {
	if q.Class != query.Catalog && q.Class != query.Session {
		if err := l.catchUp(ctx); err != nil {
			return tag, err
		}
	}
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
			return tag, err
		}
	}
	tag, err = do()
	if changesSettings && !q.KeepsSettings() {
		l.limited = false
		l.pinner.forget()
	}
	if l.locked && err == nil {
		err = l.limitWaits(ctx)
	}
	return tag, err
}

// catchUp runs the statement that has been withheld, if there is one.
func (l *live) catchUp(ctx context.Context) error {
	e := l.withheld
	if e == nil {
		return nil
	}
	l.withheld = nil
	err := l.replay(ctx, *e)
	if why := whyOnce(e.query); why != "" && err == nil {
		l.t.record.abandon(why)
	}
	return err
}

func (l *live) replay(ctx context.Context, e entry) error {
	q, err := e.replayed()
	if err != nil {
		return err
	}
	if e.deferred && e.isBulk {
		l.t.session.tellOfBulk(q)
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
			return l.runRows(ctx, &e, out)
		case query.Catalog:
			return l.t.session.readCatalog(ctx, q, out)
		}
		return q.Run(ctx, l.t.session.conn.PgConn(), out)
	})
	return e, tag, err
}

func (l *live) runRows(ctx context.Context, e *entry, out query.Output) (tag pgconn.CommandTag, err error) {
	t := l.t
	bulk, err := t.session.isBulk(ctx, e.query)
	switch {
	case err != nil:
		return tag, err
	case bulk && fillsNulls(e.query.Statement) && t.record.gap == "" && len(t.record.savepoints) == 0:
		return l.withhold(ctx, e)
	case bulk:
		t.session.tellOfBulk(e.query)
	}
	return l.pinner.run(ctx, e, e.query, out)
}

// withhold answers an UPDATE with the number of rows that meet its condition.
func (l *live) withhold(ctx context.Context, e *entry) (tag pgconn.CommandTag, err error) {
	conn := l.t.session.conn
	e.query, err = e.query.Inline(ctx, conn.PgConn())
	if err != nil {
		return tag, err
	}
	matching, err := syntax.Deparse(e.query.Statement.Clone().AsQuery())
	if err != nil {
		return tag, err
	}
	var count int64
	if err := conn.QueryRow(ctx, "SELECT pg_catalog.count(*) FROM ("+matching+") matching").Scan(&count); err != nil {
		return tag, err
	}
	e.deferred = true
	e.isBulk = true
	l.withheld = new(*e)
	return pgconn.NewCommandTag(fmt.Sprint("UPDATE ", count)), nil
}

func (l *live) describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error) {
	return q.Describe(ctx, l.t.session.conn.PgConn())
}
