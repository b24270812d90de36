package concurrent

import (
	"context"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

// InvalidIndexes returns those that are invalid now, before a REINDEX CONCURRENTLY may leave more. It is not nil.
func InvalidIndexes(ctx context.Context, q postgres.Querier) (oids []uint32, err error) {
	err = q.QueryRow(ctx, "SELECT ARRAY(SELECT indexrelid FROM pg_index WHERE NOT indisvalid)").Scan(&oids)
	return oids, err
}

// Reindex runs some REINDEX CONCURRENTLY, once the leftovers of an earlier try are gone. Earlier is as below.
func Reindex(ctx context.Context, s *session.Session, statements []string, earlier []uint32) error {
	if len(statements) == 0 {
		return nil
	}
	if err := DropReindexLeftovers(ctx, s, earlier); err != nil {
		return err
	}
	if err := s.Job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
		return err
	}
	return s.RunNonBlocking(ctx, statements...)
}

// DropReindexLeftovers removes the invalid indexes that a REINDEX CONCURRENTLY has left, but not those of one
// that is running. Earlier is what InvalidIndexes gave before it, or nil if none was begun.
func DropReindexLeftovers(ctx context.Context, s *session.Session, earlier []uint32) error {
	if earlier == nil {
		return nil
	}
	type index struct {
		Drop    string
		MayDrop bool
	}
	const sql = `SELECT 'DROP INDEX CONCURRENTLY IF EXISTS ' || c.oid::regclass, has_schema_privilege(relnamespace, 'USAGE')
		FROM pg_index JOIN pg_class c ON c.oid = indexrelid
		WHERE NOT indisvalid AND relname ~ '_cc(new|old)\d*$' AND c.oid <> ALL ($1) AND pg_has_role(relowner, 'usage')
		  AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = c.oid AND mode = 'ShareUpdateExclusiveLock')`
	left, err := postgres.Rows[index](ctx, s.Server.Pool, sql, earlier)
	if err != nil {
		return err
	}
	for _, index := range left {
		if !index.MayDrop {
			s.Job.Tell("the REINDEX has left an invalid index of a TOAST table, which only a superuser can drop: " + index.Drop)
			continue
		}
		if err := s.RunNonBlocking(ctx, index.Drop); err != nil {
			return err
		}
	}
	return nil
}
