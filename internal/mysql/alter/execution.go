package alter

import (
	"context"
	"errors"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/online"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// execution is the carrying out of one unit.
type execution struct {
	server  *Server
	db      *mysql.DB
	journal *journal.Journal
	job     *migrate.Job
	script  *script.Script
	unit    script.Unit

	session          *userSession
	locker           *mysql.Locker
	nontransactional nontransactional
	setbacks         *setbacks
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
		if e.unit.Alter == nil {
			if err := e.claim(ctx, state.Rebuild.Before.Name); err != nil {
				return false, err
			}
		}
		err := online.New(e.db, e.journal, e.job, state.Advance, state.Group()).Resume(ctx)
		if errors.Is(err, online.ErrStartOver) {
			return false, nil
		}
		return true, e.afterRebuild(ctx, err)
	case state.Direct != nil:
		applied, err := tookEffect(ctx, e.db, state.Direct)
		if err != nil || !applied {
			return false, err
		}
		return true, e.journal.Advance(ctx, e.job.Run.ID, state.Advance) // which may cover joined statements
	}
	return false, nil
}

// run carries the unit out from its start.
func (e *execution) run(ctx context.Context) error {
	if e.unit.Kind != syntax.DML {
		clear(e.nontransactional)
	}
	if err := e.takeOverPrepared(ctx); err != nil {
		return err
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
