package shadow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

const (
	// fewKeys is how many logged keys are replayed through the indexes, whatever the server's planner makes
	// of a log that it has no statistics for.
	fewKeys = 50_000
	// mostUnderLock is how many logged keys may be replayed while the application waits.
	mostUnderLock = 5000
)

var errBacklog = fmt.Errorf("%w, because more than %d rows changed since the last replay, and the writers would have to wait for those",
	migrate.ErrBlocked, mostUnderLock)

// keyLog is the tables of the keys whose rows have changed since they were last replayed, one for each shadow.
type keyLog struct{ state *State }

// replay brings the rows of all logged keys up to date, and empties the logs. It needs a transaction with
// one snapshot, or tables without writers.
func (l keyLog) replay(ctx context.Context, tx postgres.Querier) error {
	for _, t := range l.state.tables() {
		if err := l.replayOne(ctx, tx, t); err != nil {
			return err
		}
	}
	return nil
}

func (l keyLog) replayOne(ctx context.Context, tx postgres.Querier, t *Table) error {
	var logged int
	err := tx.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) some_keys", t.log(), fewKeys)).Scan(&logged)
	if err != nil || logged == 0 {
		return postgres.Explained(err)
	}
	before, after := "ANALYZE "+t.log(), ""
	if l.state.Indexed && logged < fewKeys {
		before = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off"
		after = "RESET enable_hashjoin; RESET enable_mergejoin; RESET enable_seqscan"
	}
	return postgres.ExecAll(ctx, tx, slices.Concat([]string{before}, t.replaySQL(), []string{after})...)
}

// replaySQL deletes first, since two rows may have exchanged their values in a unique index.
func (s *Table) replaySQL() []string {
	return []string{
		fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %s FROM %s)", s.shadow(), s.shadowKey(""), s.newKey(""), s.log()),
		s.copySQL(fmt.Sprintf("(%s) IN (TABLE %s)", s.key(""), s.log())),
		"DELETE FROM " + s.log(),
	}
}

// enterSQL gives the script's own session what a replay needs, until leaveSQL. Without row-level
// security, a policy is an error, and not fewer rows.
func (l keyLog) enterSQL() string {
	return "SELECT pg_catalog.set_config('instep.' || name, current_setting(name), true) FROM unnest('{search_path,row_security}'::text[]) name; " +
		"SET LOCAL row_security = off; " + l.state.extendPathSQL(true)
}

const leaveSQL = "SELECT pg_catalog.set_config(name, current_setting('instep.' || name), true) FROM unnest('{search_path,row_security}'::text[]) name"

// drain is replay in the script's own session, for some tables.
func (l keyLog) drain(ctx context.Context, tx postgres.Querier, tables ...*Table) error {
	if err := postgres.ExecAll(ctx, tx, l.enterSQL()); err != nil {
		return err
	}
	for _, t := range tables {
		if err := l.replayOne(ctx, tx, t); err != nil {
			return err
		}
	}
	return postgres.ExecAll(ctx, tx, leaveSQL)
}

// checkBacklog fails with errBacklog if a large batch has just committed, which is to be replayed without a lock first.
func (l keyLog) checkBacklog(ctx context.Context, q postgres.Querier) error {
	logs := collect(l.state, func(t *Table) []string { return []string{"SELECT FROM " + t.log()} })
	many, err := postgres.Holds(ctx, q, fmt.Sprintf("SELECT true FROM (%s) keys OFFSET %d LIMIT 1", strings.Join(logs, " UNION ALL "), mostUnderLock))
	if err == nil && many {
		return errBacklog
	}
	return err
}
