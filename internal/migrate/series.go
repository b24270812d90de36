package migrate

import "context"

// OtherToolsTables are where Flyway, golang-migrate, dbmate, goose, tern, sql-migrate, Play, Prisma and Drizzle keep their histories.
var OtherToolsTables = []string{
	"flyway_schema_history", "schema_version", "schema_migrations", "goose_db_version", "gorp_migrations", "play_evolutions",
	"_prisma_migrations", "__drizzle_migrations",
}

// Series applies the files of a folder one after another. A file's finished run holds, whatever has become
// of its tables, and the controls pass from the end of one run to the start of the next.
type Series struct {
	handover Controls
}

// Closing gives the SQL that enters a file in its folder's history, for the engine to run with its last statement.
type Closing func() (string, error)

// Apply carries out a file whose plan the user has agreed to. Closing may be nil.
func (s *Series) Apply(ctx context.Context, open Opener, file Source, opts Options, observer Observer, closing Closing) error {
	opts.once = true
	opts.handover = &s.handover
	opts.closing = closing
	_, err := Apply(ctx, open, []Source{file}, opts, Confirmed(observer))
	return err
}

// Aborted reports whether an abort has come too late for the last file.
func (s *Series) Aborted() bool { return s.handover.Aborted }

// RunInSeries returns the run with which a Series would begin or resume a file.
func RunInSeries(ctx context.Context, db Database, script Script) (*Run, error) {
	return findRun(ctx, db, script, Options{once: true})
}

// ClosingSQL is what an engine runs in the commit that takes the run to so many statements, or "".
func (j *Job) ClosingSQL(done int) (string, error) {
	if j.Options.closing == nil || j.parent != nil || done < j.Run.Statements {
		return "", nil
	}
	return j.Options.closing()
}

// Confirmed returns an observer for a part of a plan that the user has seen.
func Confirmed(observer Observer) Observer { return confirmed{observer} }

type confirmed struct{ observer Observer }

func (confirmed) Confirm(context.Context, *Plan) error { return nil }

func (c confirmed) Observe(e Event) {
	if e.Plan == nil {
		c.observer.Observe(e)
	}
}
