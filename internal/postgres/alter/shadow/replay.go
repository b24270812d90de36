package shadow

import (
	"context"
	"fmt"
	"slices"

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

// keyLog is the table of the keys whose rows have changed since they were last replayed.
type keyLog struct{ state *State }

// replay brings the rows of all logged keys up to date, and empties the log. It needs a transaction with
// one snapshot, or a table without writers.
func (l keyLog) replay(ctx context.Context, tx postgres.Querier) error {
	var logged int
	err := tx.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) some_keys", l.state.log(), fewKeys)).Scan(&logged)
	if err != nil || logged == 0 {
		return postgres.Explained(err)
	}
	before, after := "ANALYZE "+l.state.log(), ""
	if l.state.Indexed && logged < fewKeys {
		before = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off"
		after = "RESET enable_hashjoin; RESET enable_mergejoin; RESET enable_seqscan"
	}
	return postgres.ExecAll(ctx, tx, slices.Concat([]string{before}, l.replaySQL(), []string{after})...)
}

// replaySQL deletes first, since two rows may have exchanged their values in a unique index.
func (l keyLog) replaySQL() []string {
	s := l.state
	return []string{
		fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %s FROM %s)", s.shadow(), s.key(""), s.newKey(""), s.log()),
		s.copySQL(fmt.Sprintf("(%s) IN (TABLE %s)", s.key(""), s.log())),
		"DELETE FROM " + s.log(),
	}
}

// seeAllRowsSQL makes a policy an error, and not fewer rows.
const seeAllRowsSQL = "SET LOCAL row_security = off"

// drain is replay in the script's own session, where row-level security is on.
func (l keyLog) drain(ctx context.Context, tx postgres.Querier) error {
	if err := postgres.ExecAll(ctx, tx, seeAllRowsSQL); err != nil {
		return err
	}
	return l.replay(ctx, tx)
}

// checkBacklog fails with errBacklog if a large batch has just committed, which is to be replayed without a lock first.
func (l keyLog) checkBacklog(ctx context.Context, q postgres.Querier) error {
	many, err := postgres.Holds(ctx, q, fmt.Sprintf("SELECT true FROM %s OFFSET %d LIMIT 1", l.state.log(), mostUnderLock))
	if err == nil && many {
		return errBacklog
	}
	return err
}
