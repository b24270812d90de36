package postgres

import (
	"context"
	"fmt"
	"hash/fnv"
)

// AdvisoryLock is the key of a lock in one database. Every release must give a name the same key,
// so that two of them exclude each other.
type AdvisoryLock int64

// NamedLock returns the lock with a name.
func NamedLock(name string) AdvisoryLock {
	h := fnv.New64a()
	fmt.Fprint(h, name)
	return AdvisoryLock(h.Sum64() >> 1)
}

// FromHoldersSQL is the FROM and WHERE of a query on the sessions that hold the lock, with pg_locks
// as l and pg_stat_activity as a. More conditions can follow.
func (lock AdvisoryLock) FromHoldersSQL() string {
	return `FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a USING (pid) WHERE ` + lock.grantedSQL() + `
		AND l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())`
}

// HoldersSQL selects a description of each session that holds the lock. More conditions can follow.
func (lock AdvisoryLock) HoldersSQL() string {
	return `SELECT concat(coalesce(nullif(a.application_name, ''), 'a process'), ' (Postgres pid ', l.pid, ')') ` + lock.FromHoldersSQL()
}

// HeldBySQL is the condition that a server process holds the lock.
func (lock AdvisoryLock) HeldBySQL(pid uint32) string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_catalog.pg_locks l WHERE %s AND l.pid = %d)", lock.grantedSQL(), pid)
}

func (lock AdvisoryLock) grantedSQL() string {
	return fmt.Sprintf("l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::int8 << 32 | l.objid::int8) = %d", lock)
}

// Serialize waits until no other transaction works on a subject, and keeps others waiting until this one ends.
func Serialize(ctx context.Context, tx Querier, subject string) error {
	_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('instep'), hashtext("+EscapedLiteral(subject)+"))")
	return Explained(err)
}
