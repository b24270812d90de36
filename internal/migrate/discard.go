package migrate

import "context"

// Discard ends a run that no process holds, and takes it out of the journal. Its statement in flight is undone,
// or finished if it has taken effect. The database is of no further use, since it has been claimed.
func Discard(ctx context.Context, db Database, run *Run, opts Options, observer Observer) error {
	ctx, err := db.Claim(ctx, run.ID, run.Tables)
	if err != nil {
		return err
	}
	job := &Job{Run: run, Options: opts, journal: db.Journal(), observe: observer.Observe}
	job.progress = run.Progress
	err = undo(ctx, db, job)
	if err == nil {
		err = db.Journal().Forget(ctx, run.ID)
	}
	return job.withFlaw(causeOf(ctx, err))
}
