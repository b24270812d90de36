package alter

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// transaction runs the unit and counts it as done in one commit.
func (e *execution) transaction(ctx context.Context) error {
	atomic, err := e.isAtomic(ctx)
	if err != nil {
		return err
	}
	if !atomic {
		if err := e.job.SaveInFlight(ctx, encode(inFlight{Advance: e.advance, Direct: &directState{Opaque: true}})); err != nil {
			return err
		}
	}
	err = e.commitParts(ctx)
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if err := mysql.Run(context.WithoutCancel(ctx), e.conn, "ROLLBACK; SET "+mysql.LongTimeouts); err != nil {
		return err
	}
	if !atomic || !mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return err
	}
	if err := e.variables.restore(ctx, e.conn); err != nil {
		return err
	}
	return blocked{err}
}

// isAtomic reports whether a rollback undoes all of the unit. A procedure may commit part of the
// way, and a write to a MyISAM table stays.
func (e *execution) isAtomic(ctx context.Context) (bool, error) {
	if slices.ContainsFunc(e.parts, func(p part) bool { return p.kind == syntax.Opaque }) {
		return false, nil
	}
	for _, p := range e.parts {
		if p.kind != syntax.DML {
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
	names := e.variableNames() // now, since a long statement takes seconds to lex
	// Some settings cannot be changed inside a transaction.
	if e.kind == syntax.DML {
		if err := mysql.Run(ctx, e.conn, begin); err != nil {
			return err
		}
	}
	for i, p := range e.parts {
		err := e.conn.RunChecked(ctx, p.sql)
		if err != nil && i > 0 {
			return fmt.Errorf("at %s: %w", p.origin, err)
		} else if err != nil {
			return err
		}
	}
	sql := ""
	if e.rollback || e.kind == syntax.Session {
		sql = "ROLLBACK; " + begin + "; "
	}
	now, err := e.variables.capture(ctx, e.conn, names)
	if err != nil {
		return err
	}
	if !maps.Equal(now, e.variables) {
		sql += sessionSQL(e.job.Run.ID, now) + "; "
	}
	if err := mysql.Run(ctx, e.conn, sql+advanceSQL(e.job.Run.ID, e.advance)+"; COMMIT; SET "+mysql.LongTimeouts); err != nil {
		return err
	}
	e.variables = now
	return nil
}
