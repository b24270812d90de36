package alter

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/concurrent"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// runAlone runs a statement that cannot be in a transaction, and so cannot commit together with the
// journal. The state is stored first, so that a later process knows that it may have run.
func (e *execution) runAlone(ctx context.Context, sess *session.Session, st syntax.Statement, resumed bool) (err error) {
	sql := st.SQL
	switch {
	case resumed:
		sql, err = repeatable(st)
		if err != nil {
			return err
		}
		if err := concurrent.DropReindexLeftovers(ctx, sess, e.state.InvalidIndexes); err != nil {
			return err
		}
	case st.Node.GetReindexStmt() != nil && st.Concurrently():
		e.state.InvalidIndexes, err = concurrent.InvalidIndexes(ctx, e.server.sessions.Pool)
		if err != nil {
			return err
		}
	}
	if err := e.save(ctx); err != nil {
		return err
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if st.Blocks() || st.Repacks() {
		err = runWithLockTimeout(ctx, sess, sql)
	} else {
		err = sess.RunNonBlocking(ctx, sql)
	}
	if err != nil {
		return err
	}
	return e.saveCommitted(ctx)
}

// repeatable gives a statement in a form that is right whether or not it has run, if it has one.
func repeatable(st syntax.Statement) (string, error) {
	switch n := st.Node; {
	case n.GetVacuumStmt() != nil, n.GetReindexStmt() != nil, n.GetAlterSystemStmt() != nil:
		return st.SQL, nil
	case n.GetDropStmt() != nil:
		return "DROP INDEX CONCURRENTLY IF EXISTS " + syntax.Written(st.Dropped()[0]), nil
	}
	return "", fmt.Errorf("%w: %s", migrate.ErrUnknownOutcome, migrate.Abridge(st.Shown))
}

// runWithLockTimeout repeats a statement, outside any transaction, until it gets its locks in time.
func runWithLockTimeout(ctx context.Context, sess *session.Session, sql string) error {
	timeout := fmt.Sprintf("SET lock_timeout = %d", sess.Job.Options.LockTimeout.Milliseconds())
	return sess.Job.Retry(ctx, func() error {
		err := postgres.ExecAll(ctx, sess.Conn, timeout, sql)
		if postgres.Code(err) == postgres.LockNotAvailable {
			return migrate.ErrBlocked
		}
		return err
	}, wait.Sleep)
}
