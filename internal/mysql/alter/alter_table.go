package alter

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/online"
	"instep/internal/mysql/alter/plan"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// setbacks are the attempts that have failed in a way that leaves another. After one, a unit's execution returns
// without having counted it as done, and so is called again. They are not stored: a new process tries afresh.
type setbacks struct {
	unit   int // the one that failed concerns
	failed plan.Failures
	// suspectEnd, if it lies ahead, is the end of statements that have failed when joined.
	suspectEnd int
}

// attempt says how the unit at a place may be tried. It halves the statements among which one fails.
func (s *setbacks) attempt(unit int) plan.Attempt {
	if s.unit != unit {
		s.unit = unit
		s.failed = plan.Failures{}
	}
	a := plan.Attempt{Failed: s.failed}
	if unit < s.suspectEnd {
		a.MaxJoined = max((s.suspectEnd-unit)/2, 1)
	}
	return a
}

// alterTable decides the method from the table as it is now, whatever the plan said.
func (e *execution) alterTable(ctx context.Context) error {
	attempt := e.setbacks.attempt(e.job.Run.Position.Done)
	attempt.Unit = e.unit
	attempt.Session = e.session.conn
	rehearsals, err := plan.Next(ctx, e.db, e.script, e.job, attempt)
	if err != nil {
		return err
	}
	r := rehearsals[0]
	if n := len(r.Joined); n > 0 {
		e.job.Tell(fmt.Sprintf("%d statements on %s, up to %s, are carried out as one", n, r.Unit.Alter.Table, r.Joined[n-1].Unit.Parts[0].Origin))
	}
	if r.Method == migrate.Rebuild {
		return e.afterRebuild(ctx, e.rebuild(ctx, rehearsals))
	}
	return e.alterDirectly(ctx, r)
}

// alterDirectly has the server run the ALTER itself.
func (e *execution) alterDirectly(ctx context.Context, r *plan.Rehearsal) error {
	if err := e.job.AwaitCutover(ctx, wait.Sleep); err != nil {
		return err
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if len(r.Joined) > 0 {
		if err := e.journal.AdmitJoined(ctx); err != nil {
			return err
		}
	}
	e.unit = r.Unit
	if r.Hints != "" {
		e.unit = r.Unit.As(r.Unit.Alter.WithHints(r.Hints))
	}
	restore, err := e.boundInnoDBWaits(ctx)
	if err != nil {
		return err
	}
	defer restore()
	return e.job.Retry(ctx, func() error {
		// The session that kept us waiting may have been filling the table.
		outgrown, err := r.Outgrown(ctx, e.db)
		if outgrown || err != nil {
			e.setbacks.failed.Cheap = outgrown
			return err
		}
		return e.afterDirect(r, e.direct(ctx, e.unit.Parts[0].SQL, r))
	}, wait.Sleep)
}

// boundInnoDBWaits has MariaDB end an ALTER's wait for the writers of a child table, even if this process dies.
func (e *execution) boundInnoDBWaits(ctx context.Context) (restore func(), err error) {
	if !e.db.IsMariaDB() {
		return func() {}, nil
	}
	restore = func() {
		// If the session is lost, so is the setting.
		_ = mysql.Run(context.WithoutCancel(ctx), e.session.conn, "SET innodb_lock_wait_timeout = @instep_wait")
	}
	return restore, mysql.Run(ctx, e.session.conn, "SET @instep_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = @@lock_wait_timeout")
}

// afterDirect returns nil for a failure of the server's ALTER that leaves another way.
func (e *execution) afterDirect(r *plan.Rehearsal, err error) error {
	unsupported := r.Hints != "" && mysql.Is(err, mysql.ErAlgorithm...)
	overflowed := mysql.Is(err, mysql.ErOnlineLogFull)
	failed := &e.setbacks.failed
	switch {
	case r.Method != migrate.InPlace && unsupported:
		failed.Cheap = true
		e.job.Tell("taking another way, because the server cannot change this table at once: " + mysql.Message(err))
	case r.Method != migrate.InPlace:
		return err
	case mysql.MissedLastLock(err) && r.CanRebuild:
		failed.InPlace = true
		e.job.Tell("rebuilding, because the change in place missed its last lock: " + err.Error())
	case !mysql.IsRefusal(err):
		return err
	case len(r.Joined) > 0 && (!overflowed || !r.CanRebuild):
		e.split(r.Unit.Advance, err)
	// A rebuild also tells a true duplicate from one that the writers had only for a moment, and names the rows.
	case r.CanRebuild || unsupported:
		failed.InPlace = true
		e.job.Tell("taking another way, because the server could not finish the change in place: " + mysql.Message(err))
	case overflowed:
		return fmt.Errorf("%w\n  raise innodb_online_alter_log_max_size, or try again when there are fewer writes", err)
	default:
		return err
	}
	return nil
}

// split has joined statements tried in smaller groups, so that those before the one that fails take effect.
func (e *execution) split(end journal.Advance, cause error) {
	e.setbacks.suspectEnd = end.Done
	e.setbacks.failed = plan.Failures{}
	e.job.Tell("taking the statements apart, because together they fail: " + cause.Error())
}

// rebuild carries out the rehearsed statements, which are the next of the script.
func (e *execution) rebuild(ctx context.Context, rehearsals []*plan.Rehearsal) error {
	now, err := mysql.QueryRow(ctx, e.session.conn, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000) LIMIT 1")
	if err != nil {
		return err
	}
	specs := make(spec.Group, len(rehearsals))
	alters := make([]*syntax.Alter, len(rehearsals))
	for i, r := range rehearsals {
		specs[i] = r.NewRebuild(e.job.Options.Suffix)
		specs[i].KeepOld = e.job.Options.KeepOld
		specs[i].Started = now.Int(0)
		alters[i] = r.Unit.Alter
		if r.WhyTriggers != "" {
			e.job.Tell(r.WhyTriggers)
		}
	}
	if err := e.journal.RaiseFormatFor(ctx, specs); err != nil {
		return err
	}
	return online.New(e.db, e.journal, e.job, rehearsals[len(rehearsals)-1].Unit.Advance, specs).Start(ctx, alters)
}

// afterRebuild undoes a rebuild whose failure leaves another way, and then returns nil.
func (e *execution) afterRebuild(ctx context.Context, cause error) error {
	if cause == nil || ctx.Err() != nil || migrate.Passes(e.server, cause) {
		return cause
	}
	run, err := e.journal.Run(ctx, e.job.Run.ID)
	if run == nil || err != nil {
		return cause
	}
	state, err := journal.DecodeInFlight(run.Position.InFlight)
	if err != nil || len(state.Group()) != 1 || state.Rebuild.Swapped || state.Rebuild.Second {
		return cause
	}
	joined := state.Advance.Done > run.Position.Done+1
	if !joined && !spec.IsObstacle(cause) {
		return cause
	}
	e.job.Run.Position = run.Position
	if err := e.server.Undo(ctx, e.job); err != nil {
		return fmt.Errorf("%s\n  cleaning up failed too: %w", cause.Error(), err)
	}
	switch {
	case e.job.Damage != "":
		return cause
	case joined:
		e.split(state.Advance, cause)
	default:
		e.setbacks.attempt(run.Position.Done)
		e.setbacks.failed.Rebuild = cause
	}
	return nil
}

// takeOverPrepared puts the ALTER that an EXECUTE would run in its place, if it would run one.
func (e *execution) takeOverPrepared(ctx context.Context) error {
	place := e.job.Run.Position.Done
	expression := e.script.PreparedText(place)
	if expression == nil {
		return nil
	}
	row, err := mysql.QueryRow(ctx, e.session.conn, "SELECT "+expression.String()+" LIMIT 1")
	if err != nil {
		return err
	}
	u := e.script.Executing(place, row.Text(0))
	if u.Alter == nil {
		return nil
	}
	e.unit = u
	return e.claim(ctx, u.Alter.Table)
}

// claim adds a table that the script names only in a string to those of the run.
func (e *execution) claim(ctx context.Context, table syntax.Name) error {
	name := e.db.Fold(table).String()
	e.job.Concerns(name)
	return e.journal.ClaimTable(ctx, e.job.Run, name)
}
