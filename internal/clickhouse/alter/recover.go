package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/clickhouse"
	"instep/internal/migrate"
)

// savedSuffix ends the query id of the journal's write that comes just before a statement.
const savedSuffix = " saved"

// recover finds out whether a statement that got no answer has run, and accepts it if so.
func (d *Database) recover(ctx context.Context, job *migrate.Job, f *inFlight) error {
	marks, err := d.marks(ctx, f.Named)
	if err != nil {
		return err
	}
	last := f.LastMutation
	if f.Table != "" {
		err = d.pull(ctx, f.table())
		if err == nil {
			last, err = d.lastMutation(ctx, f.table())
		}
		if err != nil {
			return err
		}
	}
	redefined, mutated := !marks.Equal(f.Marks), last > f.LastMutation
	if f.Trace == harmless || f.Trace != onlyLogged && !redefined && !mutated {
		return nil
	}
	if f.Answer != "" {
		return f.unknownOutcome()
	}
	// What has changed may be another client's doing.
	switch logged := d.logged(ctx, f.QueryID); {
	case slices.Contains(logged, "QueryFinish"):
	case slices.Equal(logged, []string{"unsent"}):
		return nil
	case f.Trace == cataloged && (redefined || slices.Contains(logged, "QueryStart")):
	default:
		return migrate.ErrUnknownOutcome
	}
	return d.accept(ctx, job, f)
}

// logged returns the types of a query's rows in the query log, or "unsent" if the log is sure to have any that
// there were: it has the write that came before, and the server has not restarted. Without a log there are none.
func (d *Database) logged(ctx context.Context, queryID string) []string {
	if d.db.Exec(ctx, "SYSTEM FLUSH LOGS") != nil {
		return nil
	}
	id, saved := clickhouse.Literal(queryID), clickhouse.Literal(queryID+savedSuffix)
	rows, _ := d.db.Strings(ctx, "SELECT DISTINCT if(query_id = "+id+", toString(type), 'unsent') FROM system.query_log WHERE query_id = "+id+
		" OR query_id = "+saved+" AND type = 'QueryStart' AND event_time > now() - uptime() AND getSetting('log_queries_probability') = 1")
	return slices.Concat(rows...)
}

// Undo implements migrate.Database. What a mutation has rewritten cannot be undone, so it can only end one.
func (d *Database) Undo(ctx context.Context, job *migrate.Job) error {
	f, err := readInFlight(job.Run)
	if err == nil && !f.Accepted {
		err = d.recover(ctx, job, f)
		if errors.Is(err, migrate.ErrUnknownOutcome) {
			job.Tell("the statement that was cut short may have taken effect, in whole or in part, and that is not undone")
			err = nil
		}
	}
	switch {
	case err != nil:
		return err
	case !f.Accepted:
		return job.SaveInFlight(ctx, nil)
	case !f.mutates():
		return d.advance(ctx, job, f.Digest, true, false)
	}
	pending, err := d.pending(ctx, f.own())
	if err != nil {
		return err
	}
	if len(pending) == 0 {
		if err := d.checkNotKilled(ctx, f); err == nil {
			return d.advance(ctx, job, f.Digest, true, false)
		} else if !errors.Is(err, errKilled) {
			return err
		}
	}
	marks, err := d.marks(ctx, f.Named)
	if err != nil {
		return err
	}
	redefined := !marks.Equal(f.Marks)
	job.Damage = fmt.Sprintf("the parts of %s that the mutation had reached stay changed, and the others do not; running the statement again changes all", f.table())
	switch {
	case redefined && len(pending) > 0:
		// Parts that never got a rename or a new type would be read wrongly.
		job.Damage = fmt.Sprintf("%s has its new definition, so its mutation %s is left to finish; instep status shows it", f.table(), pending[0].ID)
	case redefined && !f.KeepsNames:
		job.Damage = fmt.Sprintf("%s has its new definition, and some of its parts still have the old one\n"+
			"  in those a renamed column reads as empty, and the next merge drops its values\n"+
			"  at once, ADD COLUMN with its old name and type; then UPDATE the new one from that where it is empty, and drop the old one", f.table())
	case redefined:
		job.Damage = fmt.Sprintf("%s has its new definition, and some of its parts still have the old one; alter it back, or rewrite them with OPTIMIZE TABLE ... FINAL", f.table())
	case len(pending) > 0:
		// Any other in the range is another client's, so there is no telling which to end.
		all, err := d.db.Strings(ctx, "SELECT DISTINCT mutation_id FROM system.mutations WHERE "+f.own())
		if err != nil {
			return err
		}
		if len(all) > 1 {
			job.Damage = fmt.Sprintf("its mutation of %s cannot be told from another client's, so none is killed; instep status shows those that are left", f.table())
		} else if err := d.send(ctx, "", pending[0].Kill(), nil); err != nil {
			return err
		}
	}
	return job.SaveInFlight(ctx, nil)
}
