package clickhouse

import (
	"context"
	"fmt"
	"time"

	"instep/internal/wait"
)

// MutationFailure is, in system.mutations, why a mutation is failing. One that was only interrupted, as by STOP MERGES, is not.
const MutationFailure = "if(is_done OR startsWith(latest_fail_reason, 'Code: 236.'), '', latest_fail_reason)"

// UnfinishedError says that a table has a mutation that is failing or still running.
type UnfinishedError struct{ Table, ID, Command, Failure string }

func (e UnfinishedError) Error() string {
	if e.Failure != "" {
		return fmt.Sprintf("mutation %s of %s, %s, is failing: %s; fix that, or end it with KILL MUTATION", e.ID, e.Table, e.Command, e.Failure)
	}
	return fmt.Sprintf("mutation %s of %s, %s, has not finished; see system.mutations", e.ID, e.Table, e.Command)
}

// AwaitMutations returns once a table has no unfinished mutation. Queuing one behind another can
// leave both failing for ever.
func (db *DB) AwaitMutations(ctx context.Context, table string, limit time.Duration) error {
	return db.AwaitMutationsOf(ctx, Name{db.Address.Database, table}, limit)
}

// AwaitMutationsOf is AwaitMutations for a table in any database.
func (db *DB) AwaitMutationsOf(ctx context.Context, table Name, limit time.Duration) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		rows, err := db.Strings(ctx, "SELECT mutation_id, command, "+MutationFailure+" AS failure FROM system.mutations "+
			"WHERE NOT is_done AND "+table.Where()+" ORDER BY failure = '', create_time LIMIT 1")
		if err != nil || len(rows) == 0 {
			return err
		}
		first := UnfinishedError{Table: table.String(), ID: rows[0][0], Command: rows[0][1], Failure: rows[0][2]}
		if first.Failure != "" || time.Now().After(deadline) {
			return first
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
