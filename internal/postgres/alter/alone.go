package alter

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// runAlone runs a statement that cannot commit together with the journal.
func (sc *script) runAlone(ctx context.Context, conn *pgx.Conn, job *migrate.Job, p part, s *state, resumed bool) error {
	sql := p.SQL
	switch {
	case !resumed || p.Node.GetVacuumStmt() != nil || p.Node.GetReindexStmt() != nil || p.Node.GetAlterSystemStmt() != nil:
	case p.Node.GetDropStmt() != nil:
		sql = "DROP INDEX CONCURRENTLY IF EXISTS " + syntax.Written(p.Dropped()[0])
	default:
		return fmt.Errorf("%w: %s", migrate.ErrUnknownOutcome, migrate.Abridge(p.Shown))
	}
	var err error
	if resumed {
		err = sc.dropReindexing(ctx, conn, job, s)
	} else if p.Node.GetReindexStmt() != nil && p.Concurrently() {
		err = sc.pool.QueryRow(ctx, "SELECT ARRAY(SELECT indexrelid FROM pg_index WHERE NOT indisvalid)").Scan(&s.Invalid)
	}
	if err == nil {
		err = s.save(ctx, sc.asHolder(), job)
	}
	if err == nil {
		err = job.Enter(ctx, migrate.Executing, 0, 0)
	}
	if err == nil && p.Blocks() {
		err = job.Retry(ctx, func() error {
			err := postgres.ExecAll(ctx, conn, fmt.Sprintf("SET lock_timeout = %d", job.Options.LockTimeout.Milliseconds()), sql)
			if postgres.Code(err) == postgres.LockNotAvailable {
				return migrate.ErrBlocked
			}
			return err
		}, wait.Sleep)
	} else if err == nil {
		err = sc.patiently(ctx, conn, job, sql)
	}
	if err != nil {
		return err
	}
	return s.advance(ctx, sc.asHolder(), job, true)
}

// dropReindexing removes the indexes that a REINDEX CONCURRENTLY has left, but not those of one that is running.
func (s *Server) dropReindexing(ctx context.Context, conn *pgx.Conn, job *migrate.Job, state *state) error {
	if state.Invalid == nil {
		return nil
	}
	type index struct {
		Drop    string
		MayDrop bool
	}
	left, err := postgres.Rows[index](ctx, s.pool, `SELECT 'DROP INDEX CONCURRENTLY IF EXISTS ' || c.oid::regclass, has_schema_privilege(relnamespace, 'USAGE')
		FROM pg_index JOIN pg_class c ON c.oid = indexrelid
		WHERE NOT indisvalid AND relname ~ '_cc(new|old)\d*$' AND c.oid <> ALL ($1) AND pg_has_role(relowner, 'usage')
		  AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = c.oid AND mode = 'ShareUpdateExclusiveLock')`, state.Invalid)
	if err != nil {
		return err
	}
	for _, index := range left {
		if !index.MayDrop {
			job.Tell("the REINDEX has left an invalid index of a TOAST table, which only a superuser can drop: " + index.Drop)
		} else if err := s.patiently(ctx, conn, job, index.Drop); err != nil {
			return err
		}
	}
	return nil
}
