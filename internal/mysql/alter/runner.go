package alter

import (
	"context"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/chunked"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/plan"
	"instep/internal/mysql/alter/script"
)

// runner implements migrate.Script. It holds what lasts from one unit to the next.
type runner struct {
	server  *Server
	db      *mysql.DB
	journal *journal.Journal
	script  *script.Script

	session          *userSession // nil until the first unit is executed
	nontransactional nontransactional
	setbacks         setbacks
}

func (r *runner) Statements() []migrate.Statement { return r.script.Statements }

func (r *runner) Effect(i int) migrate.Effect { return r.script.Units[i].Effect() }

func (r *runner) Plan(ctx context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	steps, err := plan.Steps(ctx, r.db, r.script, run, opts)
	if err != nil {
		return nil, err
	}
	return steps, chunked.Revise(ctx, r.db, r.script, run, opts, steps)
}

func (r *runner) Marks(ctx context.Context, n int) (migrate.Marks, error) {
	objects, err := touchedObjects(ctx, r.db, r.script.Units[:n])
	if err != nil {
		return nil, err
	}
	return readMarks(ctx, r.db, objects, createTime)
}

func (r *runner) Execute(ctx context.Context, job *migrate.Job) (err error) {
	locker := &mysql.Locker{DB: r.db, Timeout: job.Options.LockTimeout}
	if r.session == nil {
		conn := r.journal.Claim().Session
		if err := mysql.Run(ctx, conn, "SET "+locker.ServerTimeout()); err != nil {
			return err
		}
		r.session, err = restoreSession(ctx, conn, r.script, job.Run.Position)
		if err != nil {
			return err
		}
	}
	e := &execution{
		server:           r.server,
		db:               r.db,
		journal:          r.journal,
		job:              job,
		script:           r.script,
		unit:             r.script.Units[job.Run.Position.Done],
		session:          r.session,
		locker:           locker,
		nontransactional: r.nontransactional,
		setbacks:         &r.setbacks,
	}
	target, err := chunked.Next(ctx, r.db, r.script, job, r.session.conn)
	if err != nil {
		return err
	}
	if target != nil {
		return target.Run(ctx, chunked.Config{DB: r.db, Journal: r.journal, Job: job, Session: r.session.conn, Advance: e.unit.Advance})
	}
	done, err := e.resume(ctx)
	if done || err != nil {
		return err
	}
	return e.run(ctx)
}
