package alter

import (
	"context"
	"errors"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// errNeedsRebuild means that the real table does not allow what its empty copy did.
var errNeedsRebuild = errors.New("needs a rebuild")

// execution is the carrying out of one unit.
type execution struct {
	*script
	unit
	job    *migrate.Job
	conn   *mysql.Conn
	locker *mysql.Locker
}

// Execute implements migrate.Script.
func (s *script) Execute(ctx context.Context, job *migrate.Job) error {
	e := &execution{script: s, unit: s.units[job.Run.Done], job: job, conn: s.claim.session,
		locker: &mysql.Locker{DB: s.db, Timeout: job.Options.LockTimeout}}
	if !s.restored {
		if err := mysql.Run(ctx, e.conn, "SET "+e.locker.ServerTimeout()); err != nil {
			return err
		}
		if err := s.restoreSession(ctx, job.Run.Done, job.Run.Session); err != nil {
			return err
		}
		s.restored = true
	}
	state, err := decodeInFlight(job.Run.InFlight)
	if err != nil {
		return err
	}
	switch {
	case state.Rebuild != nil:
		if err := s.crewFor(job, state).resume(ctx); !errors.Is(err, errStartOver) {
			return err
		}
	case state.Direct != nil:
		if applied, err := s.tookEffect(ctx, state.Direct); err != nil {
			return err
		} else if applied {
			return s.write(ctx, advanceSQL(job.Run.ID, e.advance))
		}
	}
	if e.kind != syntax.DML {
		clear(s.nontransactional)
	}
	if e.alter != nil {
		return e.alterTable(ctx)
	}
	if err := job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if e.kind == syntax.DML || e.kind == syntax.Session {
		return job.Retry(ctx, func() error { return e.transaction(ctx) }, wait.Sleep)
	}
	return job.Retry(ctx, func() error { return e.direct(ctx, e.parts[0].sql, nil) }, wait.Sleep)
}

func (e *execution) alterTable(ctx context.Context) error {
	r, err := e.rehearseNow(ctx)
	if err != nil {
		return err
	}
	if r[0].method != migrate.Rebuild {
		if err := e.alterDirectly(ctx, r[0]); !errors.Is(err, errNeedsRebuild) {
			return err
		}
		e.job.Options.Rebuild = true
		defer func() { e.job.Options.Rebuild = false }()
		r, err = e.rehearseNow(ctx)
		if err != nil {
			return err
		}
	}
	return e.startRebuild(ctx, r)
}

// rehearseNow decides the method from the table as it is, whatever the plan foresaw.
func (e *execution) rehearseNow(ctx context.Context) ([]*rehearsal, error) {
	p, err := e.newPlanner(ctx, e.job.Run.Done, e.job.Options)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	p.settings, err = readSettings(ctx, e.conn)
	if err != nil {
		return nil, err
	}
	return p.rehearseNext(ctx, e.units[e.job.Run.Done:])
}

func (e *execution) alterDirectly(ctx context.Context, r *rehearsal) error {
	if err := e.job.AwaitCutover(ctx, wait.Sleep); err != nil {
		return err
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	sql := e.parts[0].sql
	if r.hints != "" {
		sql = e.alter.WithHints(r.hints).SQL(e.alter.Table, func(name syntax.Name) syntax.Name { return name })
	}
	return e.job.Retry(ctx, func() error {
		if r.empty {
			// The session that kept us waiting may have been filling it.
			if filled, err := e.db.HasRows(ctx, e.alter.Table, "TRUE"); err != nil {
				return err
			} else if filled {
				return errNeedsRebuild
			}
		}
		err := e.direct(ctx, sql, r)
		if r.hints != "" && mysql.Is(err, mysql.ErAlgorithm...) {
			e.job.Tell("rebuilding, because the server cannot change this table in place: " + mysql.Message(err))
			return errNeedsRebuild
		}
		return err
	}, wait.Sleep)
}
