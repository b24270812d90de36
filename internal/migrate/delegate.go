package migrate

import "context"

// Delegate carries out a script on another server as a part of the job, with a run of its own in that
// server's journal. It returns at once if that run has finished. The job's pause holds for it, and
// its progress is shown as the job's.
func (j *Job) Delegate(ctx context.Context, server string, db Database, script Script, opts Options) error {
	ctx, part, err := j.claimPart(ctx, server, db, script, opts)
	if err != nil || part.Run.Status == Finished {
		return err
	}
	defer j.relay("", Event{})
	part.Run.Holder = holder()
	part.Run.Status = Running
	part.Run.Controls = Controls{} // it adds none to those that it has
	err = db.Journal().Store(ctx, part.Run)
	if err == nil {
		err = execute(ctx, script, part)
	}
	if err == nil {
		err = finish(ctx, db.Journal(), script, part)
	}
	return causeOf(ctx, err)
}

// UndoDelegated removes what a delegated script has begun and not finished. With forget, its run leaves the
// journal too, and would start from the first statement.
func (j *Job) UndoDelegated(ctx context.Context, server string, db Database, script Script, forget bool) error {
	ctx, part, err := j.claimPart(ctx, server, db, script, j.Options)
	if err != nil || part.Run.Holder == "" {
		return err
	}
	defer j.relay("", Event{})
	err = undo(ctx, db, part)
	if err == nil && forget {
		err = db.Journal().Forget(ctx, part.Run.ID)
	}
	return causeOf(ctx, err)
}

func (j *Job) claimPart(ctx context.Context, server string, db Database, script Script, opts Options) (context.Context, *Job, error) {
	run := NewRun(script, db.Schema())
	ctx, err := db.Claim(ctx, run.ID, run.Tables)
	if err != nil {
		return ctx, nil, Unfinished(err)
	}
	stored, err := db.Journal().Run(ctx, run.ID)
	if stored != nil {
		run = stored
	}
	return ctx, &Job{Run: run, Options: opts, journal: db.Journal(), parent: j, observe: func(e Event) {
		j.relay(server, e)
		j.emit(e.Message)
	}}, err
}

// relay makes a part's progress the job's.
func (j *Job) relay(server string, e Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e.Server = server
	e.Statement = j.progress.Statement
	e.SQL = j.progress.SQL
	e.Table = j.progress.Table
	if e.Phase == "" {
		e.Phase = Preparing
	}
	j.progress = e.Progress
}
