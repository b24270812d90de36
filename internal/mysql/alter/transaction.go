package alter

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// transaction runs the unit and counts it as done in one commit.
func (e *execution) transaction(ctx context.Context) error {
	atomic, err := e.isAtomic(ctx)
	if err != nil {
		return err
	}
	if !atomic {
		unknown := journal.InFlight{Advance: e.unit.Advance, Direct: &journal.Direct{Opaque: true}}
		if err := e.job.SaveInFlight(ctx, unknown.Encode()); err != nil {
			return err
		}
	}
	err = e.commitParts(ctx)
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if err := mysql.Run(context.WithoutCancel(ctx), e.session.conn, "ROLLBACK; SET "+mysql.LongTimeouts); err != nil {
		return err
	}
	if !atomic || !mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return err
	}
	if err := e.session.variables.restore(ctx, e.session.conn); err != nil {
		return err
	}
	return ddl.Blocked(err)
}

// isAtomic reports whether a rollback undoes all of the unit. A procedure may commit part of the
// way, and a write to a MyISAM table stays.
func (e *execution) isAtomic(ctx context.Context) (bool, error) {
	if slices.ContainsFunc(e.unit.Parts, func(p script.Part) bool { return p.Kind == syntax.Opaque }) {
		return false, nil
	}
	for _, p := range e.unit.Parts {
		if p.Kind != syntax.DML {
			continue
		}
		found, err := e.nontransactional.reachedBy(ctx, e.db, p)
		if found || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (e *execution) commitParts(ctx context.Context) error {
	begin := "SET " + mysql.ShortTimeouts(mysql.MaxSilence) + "; START TRANSACTION"
	names := variableNames(e.unit) // now, since a long statement takes seconds to lex
	// Some settings cannot be changed inside a transaction.
	if e.unit.Kind == syntax.DML {
		if err := mysql.Run(ctx, e.session.conn, begin); err != nil {
			return err
		}
	}
	for i, p := range e.unit.Parts {
		err := e.session.conn.RunChecked(ctx, p.SQL)
		if err != nil && i > 0 {
			return fmt.Errorf("at %s: %w", p.Origin, err)
		}
		if err != nil {
			return err
		}
	}
	sql := ""
	if e.unit.Rollback || e.unit.Kind == syntax.Session {
		sql = "ROLLBACK; " + begin + "; "
	}
	now, err := e.session.variables.reread(ctx, e.session.conn, names)
	if err != nil {
		return err
	}
	if !maps.Equal(now, e.session.variables) {
		sql += journal.SessionSQL(e.job.Run.ID, now) + "; "
	}
	closing, err := journal.CloseFileSQL(e.job, e.unit.Advance.Done)
	if err != nil {
		return err
	}
	sql += journal.AdvanceSQL(e.job.Run.ID, e.unit.Advance) + closing + "; COMMIT; SET " + mysql.LongTimeouts
	if err := mysql.Run(ctx, e.session.conn, sql); err != nil {
		return journal.ExplainClosing(err)
	}
	e.session.variables = now
	return nil
}
