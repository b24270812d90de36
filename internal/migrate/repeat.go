package migrate

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Effect is what a statement does, as far as that decides whether a finished script may be taken as applied.
// The zero value is that of a statement which changes only its session.
type Effect struct {
	// Defines says that it changes a definition which Marks describe.
	Defines bool
	// Unseen says that it does something which Marks do not describe, as DML and GRANT do.
	Unseen bool
	// Opaque says that it runs code, which may change tables that Marks do not cover.
	Opaque bool
	// Converts says that it would compute a column's values from themselves once more.
	Converts bool
	// Resets says that it clears away objects which the script may then make anew.
	Resets bool
	// Adds and Drops name the tables, columns and indexes that come and go. A rename does both.
	Adds, Drops []string
	// Guarded says that it does not fail if what it adds is there, as with IF NOT EXISTS.
	Guarded bool
}

// summary is the Effect of several statements.
type summary struct {
	defines, converts, opaque bool
	// shown says that unchanged Marks prove that there is nothing to do. Either they describe all
	// that the statements do, or they hold an object at which a second run would fail.
	shown bool
	// repeatable says that the statements only set definitions, so that a second run loses nothing.
	repeatable bool
}

func summarize(script Script, from, to int) summary {
	var s summary
	var unseen, resets, once bool
	added, dropped := map[string]bool{}, map[string]bool{}
	for i := from; i < to; i++ {
		e := script.Effect(i)
		s.defines = s.defines || e.Defines
		s.converts = s.converts || e.Converts
		s.opaque = s.opaque || e.Opaque
		unseen = unseen || e.Unseen
		resets = resets || e.Resets
		once = once || len(e.Adds) > 0 && !e.Guarded
		for _, name := range e.Adds {
			added[name] = true
		}
		for _, name := range e.Drops {
			dropped[name] = true
		}
	}
	for name := range added {
		resets = resets || dropped[name]
	}
	s.shown = !resets && (once || !unseen)
	s.repeatable = !resets && !unseen && !s.converts
	return s
}

// afterFinished returns the script's own run if that has finished and still holds, and fails if
// that cannot be told. Otherwise it starts the fresh run after any leading files that have been
// applied together, so that a list of files can grow.
func afterFinished(ctx context.Context, db Database, script Script, fresh *Run) (*Run, error) {
	statements := script.Statements()
	for i, st := range slices.Backward(statements) {
		if !st.EndsSource {
			continue
		}
		run, err := db.Journal().Run(ctx, st.Digest)
		if err != nil {
			return nil, err
		}
		if run == nil || run.Status != Finished {
			continue
		}
		marks, err := script.Marks(ctx, i+1)
		if err != nil {
			return nil, err
		}
		effect, unchanged := summarize(script, 0, i+1), marks.Equal(run.Marks)
		switch {
		case run.Marks.AllGone(marks) && !effect.opaque, !unchanged && effect.repeatable:
			continue // it is a new job
		case run.ID != fresh.ID && (unchanged || !effect.defines):
			fresh.Position = run.Position
			return fresh, nil
		case run.ID != fresh.ID:
			return nil, fmt.Errorf("the SQL up to %s ran %s, and its tables have changed since\n"+
				"  leave that part out to run the rest, or pass --again to run it all", st.Origin, run.when())
		case unchanged && run.Failure != "":
			return nil, fmt.Errorf("this SQL ran %s, with a fault: %s\n  pass --again to run it once more", run.when(), run.Failure)
		case unchanged && effect.shown && summarize(script, lastSource(statements), len(statements)).shown:
			return run, nil
		}
		return nil, fmt.Errorf("this SQL ran %s, and nothing in the database can show that it still holds\n"+
			"  pass --again to run it once more", run.when())
	}
	return fresh, nil
}

// lastSource returns the place of the last source's first statement. The sources before it may be a
// set-up that has been skipped every time, and say nothing of whether the last one is a recurring job.
func lastSource(statements []Statement) int {
	first := len(statements) - 1
	for first > 0 && !statements[first-1].EndsSource {
		first--
	}
	return first
}

// when says when a finished run ended, and who ran it.
func (r *Run) when() string {
	if r.Ended.IsZero() {
		return "before, in " + r.Holder
	}
	return "at " + r.Ended.UTC().Format(time.DateTime) + " UTC, in " + r.Holder
}
