package commit

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// A rehearsal cannot see into a DO block or a function. The guards here look at what such code has
// done, and fail the transaction before it commits.

// runOpaque runs a statement that hides code, and fails if a subscriber would need what that has done.
func (t *Transaction) runOpaque(ctx context.Context, a *session.Attempt, st syntax.Statement) error {
	if t.Topology == nil || t.Topology.Alone() {
		return t.runAsWritten(ctx, a, st)
	}
	before, err := t.Topology.Fingerprints(ctx, a.Conn)
	if err != nil {
		return err
	}
	if err := t.runAsWritten(ctx, a, st); err != nil {
		return err
	}
	after, err := t.Topology.Fingerprints(ctx, a.Conn)
	if err != nil {
		return err
	}
	for _, table := range after {
		if change := table.BreakingChange(before); change != "" {
			return fmt.Errorf("the statement at %s changes a replicated table in code that instep cannot pass on to the subscribers: %s %s\n"+
				"  write that change as a statement of its own", st.Origin, table.Table, change)
		}
	}
	return nil
}

// guardedSettings decide what a statement means, and whom it runs as.
var guardedSettings = []string{
	"search_path", "role", "TimeZone", "DateStyle", "IntervalStyle", "default_tablespace", "session_replication_role",
}

// keepingSettings runs a statement that hides code, and fails if that changes a guarded setting. The
// next transaction has a session of its own, which is given only the script's SET statements. So such
// a change would be lost, and later statements would silently mean something else.
func keepingSettings(ctx context.Context, tx postgres.Querier, st syntax.Statement, run func() error) error {
	const sql = "SELECT pg_catalog.current_setting(name) FROM pg_catalog.unnest($1::text[]) name"
	before, err := postgres.Texts(ctx, tx, sql, guardedSettings)
	if err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	after, err := postgres.Texts(ctx, tx, sql, guardedSettings)
	if err != nil {
		return err
	}
	for i, name := range guardedSettings {
		if before[i] != after[i] {
			return fmt.Errorf("the statement at %s changes the setting %s in code, which would not last to the script's next transaction\n"+
				"  write it as a SET statement, or have the code put it back", st.Origin, name)
		}
	}
	return nil
}

// hasIdentitySQL holds if the updates of the table c can be published.
const hasIdentitySQL = `(c.relreplident = 'f' OR EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
	AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END))`

// checkKeysKept fails a transaction that has taken the key from a published table in a way that the
// rehearsal could not follow, as in a DO block or under a new name. Outside sees the tables as they were.
func checkKeysKept(ctx context.Context, tx, outside postgres.Querier) error {
	type table struct {
		OID  uint32
		Name string
	}
	keyless, err := postgres.Rows[table](ctx, tx, `SELECT c.oid, c.oid::regclass::text FROM pg_catalog.pg_class c
		WHERE relkind = 'r' AND NOT `+hasIdentitySQL+` AND c.oid IN (
		SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'AccessExclusiveLock')`)
	if err != nil {
		return postgres.Explained(err)
	}
	for _, t := range keyless {
		hadKey, err := postgres.Holds(ctx, outside, "SELECT "+hasIdentitySQL+" FROM pg_catalog.pg_class c WHERE oid = $1", t.OID)
		if err != nil {
			return err
		}
		if !hadKey {
			continue
		}
		if err := rehearsal.CheckWrites(ctx, tx, t.OID, t.Name); err != nil {
			return err
		}
	}
	return nil
}

// repeatAnswer runs DML whose answer a framework has been given beforehand, and fails unless that was right.
func repeatAnswer(ctx context.Context, a *session.Attempt, st syntax.Statement) error {
	if a.HasDeadline() {
		if err := a.Run(ctx, "SELECT"); err != nil { // which leaves the time to the deadline as the lock timeout
			return err
		}
	}
	answer := &postgres.Answer{}
	result := a.Conn.PgConn().ExecParams(ctx, st.SQL, nil, nil, nil, st.Answer.Formats)
	for result.NextRow() {
		answer.AddRow(result.Values())
	}
	tag, err := result.Close()
	if err != nil {
		return postgres.Explained(err)
	}
	answer.End(tag)
	return st.Answer.CheckRepeated(answer, func() string { return migrate.Abridge(st.Shown) })
}
