package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
)

// recover finds out whether a statement that got no answer has run, and accepts it if so.
func (e *execution) recover(ctx context.Context) error {
	f := e.flight
	if f.Accepted {
		return nil
	}
	marks, err := e.system.marks(ctx, f.Named)
	if err != nil {
		return err
	}
	redefined := !marks.Equal(f.Marks)
	mutated := false
	if f.Table != "" {
		if err := e.system.syncReplica(ctx, f.table()); err != nil {
			return err
		}
		last, err := e.system.lastMutation(ctx, f.table())
		if err != nil {
			return err
		}
		mutated = last > f.LastMutation
	}
	if f.Evidence == harmless || f.Evidence != onlyLogged && !redefined && !mutated {
		return nil
	}
	if f.Answer != "" {
		return f.unknownOutcome()
	}
	// What has changed may be another client's doing.
	logged := e.system.logged(ctx, f.QueryID)
	switch {
	case slices.Equal(logged, []string{"unsent"}):
		return nil
	case slices.Contains(logged, "QueryFinish"),
		f.Evidence == cataloged && (redefined || slices.Contains(logged, "QueryStart")):
		return e.accept(ctx)
	}
	return migrate.ErrUnknownOutcome
}

// undo counts the statement in flight as done if it has finished. Otherwise it forgets it, and says what is left.
func (e *execution) undo(ctx context.Context) error {
	f := e.flight
	err := e.recover(ctx)
	if errors.Is(err, migrate.ErrUnknownOutcome) {
		e.job.Tell("the statement that was cut short may have taken effect, in whole or in part, and that is not undone")
	} else if err != nil {
		return err
	}
	if !f.Accepted {
		return e.job.SaveInFlight(ctx, nil)
	}
	if !f.mutates() {
		return e.journal.advance(ctx, e.job, f.Digest, true, false)
	}
	pending, err := e.system.pendingMutations(ctx, f.ownMutations())
	if err != nil {
		return err
	}
	if len(pending) == 0 {
		err := e.system.checkNotKilled(ctx, f)
		if err == nil {
			return e.journal.advance(ctx, e.job, f.Digest, true, false)
		}
		if !errors.Is(err, errKilled) {
			return err
		}
	}
	if err := e.abandonMutation(ctx, pending); err != nil {
		return err
	}
	return e.job.SaveInFlight(ctx, nil)
}

// abandonMutation kills the statement's unfinished mutation where that is safe, and records the damage in the job.
func (e *execution) abandonMutation(ctx context.Context, pending []Mutation) error {
	f := e.flight
	marks, err := e.system.marks(ctx, f.Named)
	if err != nil {
		return err
	}
	if !marks.Equal(f.Marks) {
		e.job.Damage = redefinedDamage(f, pending)
		return nil
	}
	e.job.Damage = fmt.Sprintf("the parts of %s that the mutation had reached stay changed, and the others do not; "+
		"running the statement again changes all", f.table())
	if len(pending) == 0 {
		return nil
	}
	// Any other in the range is another client's, so there is no telling which to end.
	all, err := e.db.Strings(ctx, "SELECT DISTINCT mutation_id FROM system.mutations WHERE "+f.ownMutations())
	if err != nil {
		return err
	}
	if len(all) > 1 {
		e.job.Damage = fmt.Sprintf("its mutation of %s cannot be told from another client's, so none is killed; "+
			"instep status shows those that are left", f.table())
		return nil
	}
	return send(ctx, e.db, "", pending[0].Kill(), nil)
}

// redefinedDamage describes a table that has its new definition, and parts that its mutation has not reached.
func redefinedDamage(f *inFlight, pending []Mutation) string {
	switch {
	case len(pending) > 0: // parts that never got a rename or a new type would be read wrongly
		return fmt.Sprintf("%s has its new definition, so its mutation %s is left to finish; instep status shows it", f.table(), pending[0].ID)
	case !f.KeepsNames:
		return fmt.Sprintf("%s has its new definition, and some of its parts still have the old one\n"+
			"  in those a renamed column reads as empty, and the next merge drops its values\n"+
			"  at once, ADD COLUMN with its old name and type; then UPDATE the new one from that where it is empty, and drop the old one",
			f.table())
	}
	return fmt.Sprintf("%s has its new definition, and some of its parts still have the old one; "+
		"alter it back, or rewrite them with OPTIMIZE TABLE ... FINAL", f.table())
}
