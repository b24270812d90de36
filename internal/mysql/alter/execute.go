package alter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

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
		if r, err = e.rehearseNow(ctx); err != nil {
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
	if p.settings, err = readSettings(ctx, e.conn); err != nil {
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

// transaction runs the unit and counts it as done in one commit.
func (e *execution) transaction(ctx context.Context) error {
	opaque := slices.ContainsFunc(e.parts, func(p part) bool { return p.kind == syntax.Opaque })
	if opaque { // a procedure may commit part of the way
		if err := e.job.SaveInFlight(ctx, encode(inFlight{Advance: e.advance, Direct: &directState{Opaque: true}})); err != nil {
			return err
		}
	}
	err := e.commitParts(ctx)
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if err := mysql.Run(context.WithoutCancel(ctx), e.conn, "ROLLBACK"); err != nil {
		return err
	}
	if opaque || !mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return err
	}
	if err := e.variables.restore(ctx, e.conn); err != nil {
		return err
	}
	return blocked{err}
}

func (e *execution) commitParts(ctx context.Context) error {
	const begin = "START TRANSACTION"
	// Some settings cannot be changed inside a transaction.
	if e.kind == syntax.DML {
		if err := mysql.Run(ctx, e.conn, begin); err != nil {
			return err
		}
	}
	for i, p := range e.parts {
		if err := mysql.Run(ctx, e.conn, p.sql); err != nil && i > 0 {
			return fmt.Errorf("at %s: %w", p.origin, err)
		} else if err != nil {
			return err
		}
	}
	sql := ""
	if e.rollback || e.kind == syntax.Session {
		sql = "ROLLBACK; " + begin + "; "
	}
	now, err := e.variables.capture(ctx, e.conn, e.unit)
	if err != nil {
		return err
	}
	if !maps.Equal(now, e.variables) {
		sql += sessionSQL(e.job.Run.ID, now) + "; "
	}
	if err := mysql.Run(ctx, e.conn, sql+advanceSQL(e.job.Run.ID, e.advance)+"; COMMIT"); err != nil {
		return err
	}
	e.variables = now
	return nil
}

// direct runs a statement that commits by itself. It travels in one packet with the journal's
// updates, which the server runs to the end even if this process dies. For anything that stops
// the packet halfway, the journal keeps what the objects looked like before.
func (e *execution) direct(ctx context.Context, sql string, r *rehearsal) error {
	p, id := e.parts[0], e.job.Run.ID
	ts := p.tokens()
	state := &directState{Opaque: e.kind == syntax.Opaque, Objects: syntax.Objects(ts, p.schema)}
	var err error
	if state.Before, err = e.marks(ctx, state.Objects, e.storageIDs); err != nil {
		return err
	}
	var tables []syntax.Name
	for _, object := range state.Objects {
		tables = append(tables, object.Name)
	}
	if r != nil && r.After != nil {
		state.Table, state.Columns, tables = e.alter.NewName(), r.After.Definition.WithoutExpressions().Columns, neighbours(r.change)
	} else if on := ts.Find("ON"); syntax.IsStoredProgram(ts) && on > 0 {
		tables = ts[on+1 : min(on+4, len(ts))].Names(p.schema)[:1]
	}

	packet := inFlightSQL(id, encode(inFlight{Advance: e.advance, Direct: state})) + "; " + sql
	// A stored program keeps the semicolon after it as part of its body, so it must come last.
	if !syntax.IsStoredProgram(ts) {
		packet += fmt.Sprintf("\n; SET @instep_ran = %d; ", e.advance.Done) + advanceSQL(id, e.advance)
	}
	if ts.HasPrefix("CALL") {
		if err := mysql.Run(ctx, e.conn, packet); err != nil {
			return err // it may have done part of its work, so it is never retried
		}
	} else if err := e.locker.Try(ctx, e.conn, packet, tables); err != nil {
		if ran, unsure := e.ranDespite(ctx, err); unsure != nil {
			return unsure
		} else if !ran {
			return retryable(err)
		}
	}
	if e.kind == syntax.Opaque {
		if e.variables, err = e.variables.capture(ctx, e.conn, e.unit); err != nil {
			return err
		}
		if err := e.write(ctx, sessionSQL(id, e.variables)); err != nil {
			return err
		}
	}
	return e.write(ctx, advanceSQL(id, e.advance))
}

// ranDespite says whether a packet failed only after its statement. If not, it clears the journal's doubt.
func (e *execution) ranDespite(ctx context.Context, failure error) (bool, error) {
	if mysql.IsDisconnect(failure) {
		return false, failure
	}
	ctx = context.WithoutCancel(ctx)
	row, err := mysql.QueryRow(ctx, e.conn, "SELECT @instep_ran LIMIT 1")
	if err != nil || row.Int(0) == int64(e.advance.Done) {
		return err == nil, err
	}
	return false, e.job.SaveInFlight(ctx, nil)
}
