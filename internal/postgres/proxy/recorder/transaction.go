package recorder

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/proxy/dryrun"
	"instep/internal/postgres/proxy/query"
)

// place is where a transaction's statements run.
type place interface {
	// replay runs a statement that the client has had the answer to.
	replay(ctx context.Context, e entry) error
	// run runs a new statement, and returns what the record needs of it.
	run(ctx context.Context, q query.Query, out query.Output) (entry, pgconn.CommandTag, error)
	describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error)
}

// transaction is one as the client knows it. The server has it open in one place, or not at all.
type transaction struct {
	session *Session
	opening string
	// implicit says that the client has sent no BEGIN, and failed that it has been sent an error.
	implicit, failed bool

	record  record
	course  course
	replies replies
	watcher *watcher
	// open is nil while the server has no transaction. The next statement then replays the record.
	open place
	// unlocks free the advisory locks that stand in for the transaction's own.
	unlocks []string
}

func (s *Session) begin(ctx context.Context, opening string) *transaction {
	t := &transaction{session: s, opening: opening}
	t.watcher = watch(ctx, t)
	s.tx = t
	return t
}

// rollBack ends the server's transaction, if there is one.
func (t *transaction) rollBack(ctx context.Context) {
	t.watcher.holdsLocks(false)
	t.open = nil
	conn := t.session.conn
	for range 2 { // a cancellation that comes late may strike the first
		if conn.PgConn().TxStatus() != 'I' {
			_, _ = conn.Exec(ctx, "ROLLBACK") // if the connection is lost, so is the transaction
		}
	}
}

// isDry reports whether it is open in a dry run.
func (t *transaction) isDry() bool {
	_, is := t.open.(*dry)
	return is
}

// enter opens the transaction where its course has it, unless it is open there.
func (t *transaction) enter(ctx context.Context) (err error) {
	if t.open != nil && t.isDry() == t.course.dry {
		return nil
	}
	if t.record.gap != "" {
		return refusal("instep has rolled this transaction back, since the application was waiting for a large table, and cannot run it again: "+t.record.gap,
			waysOut)
	}
	t.rollBack(ctx)
	if t.course.dry {
		t.open, err = openDry(ctx, t)
	} else {
		t.open, err = openLive(ctx, t)
	}
	for i := 0; i < len(t.record.entries) && err == nil; i++ {
		err = t.open.replay(ctx, t.record.entries[i])
	}
	if err != nil {
		t.rollBack(ctx)
	}
	return err
}

// attempt enters the transaction and calls do. It starts again while locks are not to be had, or must be given up.
func (t *transaction) attempt(ctx, interrupt context.Context, out query.Output, do func() error) error {
	setup := t.session.db.setup
	return migrate.Retry(interrupt, setup.Options, setup.Observer, func() error {
		for {
			t.yieldIfAsked(ctx)
			err := t.enter(ctx)
			if err == nil {
				err = do()
			}
			asked, blockers := t.watcher.findings()
			code := postgres.Code(err)
			isBlocked := (code == postgres.LockNotAvailable || code == postgres.Deadlock) && t.course.hasDDL && t.record.gap == ""
			isCancelled := code == postgres.QueryCanceled && asked
			if !isBlocked && !isCancelled || !out.Retract() {
				return err
			}
			t.rollBack(ctx)
			if isBlocked {
				return fmt.Errorf("%w, because of %s", migrate.ErrBlocked, blockers)
			}
		}
	})
}

// yieldIfAsked gives the transaction's locks up, if the watcher has seen the application wait for them.
func (t *transaction) yieldIfAsked(ctx context.Context) {
	if asked, _ := t.watcher.findings(); !asked {
		return
	}
	t.rollBack(ctx)
	t.watcher.yielded()
	t.course.dry = true
	t.course.yields++
	t.session.db.setup.Tell("the application is waiting for this transaction's locks, so they are given up until it commits")
}

// execute runs any statement but those of savepoints.
func (t *transaction) execute(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	if t.failed {
		return tag, errAborted
	}
	if err := t.replies.lookForResend(ctx, t, r.Query); err != nil {
		return tag, err
	}
	if t.replies.resent {
		return t.replies.recall(ctx, t, r)
	}
	key := t.key(r.Query)
	tape := t.replies.tape(r.out)
	r.out = tape
	err = t.attempt(ctx, r.interrupt, r.out, func() error {
		tag, err = t.run(ctx, r)
		return err
	})
	t.watcher.yieldTo(t.courtesy(nil))
	if err == nil {
		t.replies.keep(key, r.Query, tag, tape)
	} else if t.isDry() {
		t.rollBack(ctx)
	}
	return tag, err
}

// run runs a statement in the place that it needs, and records it.
func (t *transaction) run(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	if err := t.steer(ctx, r.Query); err != nil {
		return tag, err
	}
	if waitsForAdvisoryLock(r.Query) {
		tag, err = t.session.takeAdvisoryLock(ctx, r)
		if err != nil {
			return tag, err
		}
		return tag, t.keepAdvisoryLocks(ctx, r.Query)
	}
	var e entry
	err = t.orLive(ctx, r.Query, r.out, func() error {
		e, tag, err = t.open.run(ctx, r.Query, r.out)
		return err
	})
	if err != nil {
		return tag, err
	}
	if why := whyOnce(r.Query); why != "" && !t.isDry() && !e.deferred {
		t.record.abandon(why)
	}
	switch r.Class {
	case query.Session:
		return tag, t.keepAdvisoryLocks(ctx, r.Query)
	case query.Catalog:
		return tag, nil
	}
	if e.query.HasUsersTypes() { // a type that this transaction has made gets another oid in a replay
		e.query, err = e.query.Inline(ctx, t.session.conn.PgConn())
	}
	e.sent = r.Query
	t.record.add(e)
	return tag, err
}

// orLive calls do where the transaction is open, and again on the live tables if a dry run cannot answer it.
func (t *transaction) orLive(ctx context.Context, q query.Query, out query.Output, do func() error) error {
	err := do()
	why, unanswerable := errors.AsType[dryrun.Unanswerable](err)
	if !unanswerable || !out.Retract() {
		return err
	}
	if err := t.fallBack(ctx, q, why); err != nil {
		return err
	}
	return do()
}

func (t *transaction) describe(ctx context.Context, q query.Query) (description *pgconn.StatementDescription, err error) {
	switch {
	case q.Class == query.Transaction:
		return &pgconn.StatementDescription{}, nil
	case t.failed:
		return nil, errAborted
	case t.replies.resent:
		return q.Describe(ctx, t.session.conn.PgConn())
	}
	err = t.attempt(ctx, ctx, query.Discard, func() error {
		return t.orLive(ctx, q, query.Discard, func() error {
			description, err = t.open.describe(ctx, q)
			return err
		})
	})
	if t.isDry() && err != nil {
		t.rollBack(ctx)
	}
	return description, err
}

// savepoint takes a SAVEPOINT, a RELEASE or a ROLLBACK TO. A dry run has none: it is replayed up to the savepoint.
func (t *transaction) savepoint(ctx context.Context, r request, st *pg.TransactionStmt) (tag pgconn.CommandTag, err error) {
	rewinds := st.Kind == pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO
	saves := st.Kind == pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT
	found := t.record.find(st.SavepointName)
	switch {
	case t.failed && !rewinds:
		return tag, errAborted
	case t.implicit:
		return tag, serverError(postgres.NotInTransaction, "a savepoint can only be used in transaction blocks")
	case found < 0 && !saves:
		return tag, serverError(postgres.UnknownSavepoint, fmt.Sprintf("savepoint %q does not exist", st.SavepointName))
	}
	t.yieldIfAsked(ctx)
	if l, isLive := t.open.(*live); isLive {
		err = l.replay(ctx, entry{query: r.Query})
	}
	if asked, _ := t.watcher.findings(); err != nil && !asked {
		return tag, err
	}
	switch {
	case saves:
		t.record.save(r.Query, st.SavepointName)
		return pgconn.NewCommandTag("SAVEPOINT"), nil
	case !rewinds:
		t.record.release(r.Query, found)
		return pgconn.NewCommandTag("RELEASE"), nil
	}
	if t.isDry() {
		t.rollBack(ctx)
	}
	t.record.rewind(found)
	t.failed = false
	return pgconn.NewCommandTag("ROLLBACK"), nil
}
