package alter

import (
	"context"
	"errors"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/online"
	"instep/internal/mysql/alter/plan"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// errNeedsRebuild means that the real table does not allow what its empty copy did.
var errNeedsRebuild = errors.New("needs a rebuild")

// execution is the carrying out of one unit.
type execution struct {
	db      *mysql.DB
	journal *journal.Journal
	job     *migrate.Job
	script  *script.Script
	unit    script.Unit

	session          *userSession
	locker           *mysql.Locker
	nontransactional nontransactional
}

// advance counts the unit as done.
func (e *execution) advance(ctx context.Context) error {
	return e.journal.Advance(ctx, e.job.Run.ID, e.unit.Advance)
}

// resume deals with what an interrupted run has left in flight. Unless it reports the unit done, that must run from its start.
func (e *execution) resume(ctx context.Context) (done bool, err error) {
	state, err := journal.DecodeInFlight(e.job.Run.Position.InFlight)
	if err != nil {
		return false, err
	}
	switch {
	case state.Rebuild != nil:
		err := online.New(e.db, e.journal, e.job, state.Advance, state.Group()).Resume(ctx)
		if errors.Is(err, online.ErrStartOver) {
			return false, nil
		}
		return true, err
	case state.Direct != nil:
		applied, err := tookEffect(ctx, e.db, state.Direct)
		if err != nil || !applied {
			return false, err
		}
		return true, e.advance(ctx)
	}
	return false, nil
}

// run carries the unit out from its start.
func (e *execution) run(ctx context.Context) error {
	if e.unit.Kind != syntax.DML {
		clear(e.nontransactional)
	}
	if e.unit.Alter != nil {
		return e.alterTable(ctx)
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if e.unit.Kind == syntax.DML || e.unit.Kind == syntax.Session {
		return e.job.Retry(ctx, func() error { return e.transaction(ctx) }, wait.Sleep)
	}
	return e.job.Retry(ctx, func() error { return e.direct(ctx, e.unit.Parts[0].SQL, nil) }, wait.Sleep)
}

// alterTable decides the method from the table as it is now, whatever the plan said.
func (e *execution) alterTable(ctx context.Context) error {
	rehearsals, err := plan.Next(ctx, e.db, e.script, e.job, e.session.conn)
	if err != nil {
		return err
	}
	if rehearsals[0].Method == migrate.Rebuild {
		return e.rebuild(ctx, rehearsals)
	}
	if err := e.alterDirectly(ctx, rehearsals[0]); !errors.Is(err, errNeedsRebuild) {
		return err
	}
	e.job.Options.Rebuild = true
	defer func() { e.job.Options.Rebuild = false }()
	rehearsals, err = plan.Next(ctx, e.db, e.script, e.job, e.session.conn)
	if err != nil {
		return err
	}
	return e.rebuild(ctx, rehearsals)
}

// alterDirectly has the server run the ALTER itself, or fails with errNeedsRebuild.
func (e *execution) alterDirectly(ctx context.Context, r *plan.Rehearsal) error {
	if err := e.job.AwaitCutover(ctx, wait.Sleep); err != nil {
		return err
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	sql := e.unit.Parts[0].SQL
	if r.Hints != "" {
		sql = e.unit.Alter.WithHints(r.Hints).SQL(e.unit.Alter.Table, func(name syntax.Name) syntax.Name { return name })
	}
	return e.job.Retry(ctx, func() error {
		if r.Empty {
			// The session that kept us waiting may have been filling it.
			filled, err := e.db.HasRows(ctx, e.unit.Alter.Table, "TRUE")
			if err != nil {
				return err
			}
			if filled {
				return errNeedsRebuild
			}
		}
		err := e.direct(ctx, sql, r)
		if r.Hints != "" && mysql.Is(err, mysql.ErAlgorithm...) {
			e.job.Tell("rebuilding, because the server cannot change this table in place: " + mysql.Message(err))
			return errNeedsRebuild
		}
		return err
	}, wait.Sleep)
}

// rebuild carries out the rehearsed statements, which are the next of the script.
func (e *execution) rebuild(ctx context.Context, rehearsals []*plan.Rehearsal) error {
	now, err := mysql.QueryRow(ctx, e.session.conn, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000) LIMIT 1")
	if err != nil {
		return err
	}
	units := e.script.Units[e.job.Run.Position.Done:][:len(rehearsals)]
	specs := make(spec.Group, len(rehearsals))
	alters := make([]*syntax.Alter, len(rehearsals))
	for i, r := range rehearsals {
		specs[i] = r.NewRebuild(e.job.Options.Suffix)
		specs[i].KeepOld = e.job.Options.KeepOld
		specs[i].Started = now.Int(0)
		alters[i] = units[i].Alter
		if r.WhyTriggers != "" {
			e.job.Tell(r.WhyTriggers)
		}
	}
	if err := e.journal.RaiseFormatFor(ctx, specs); err != nil {
		return err
	}
	return online.New(e.db, e.journal, e.job, units[len(units)-1].Advance, specs).Start(ctx, alters)
}
