package alter

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/plan"
	"instep/internal/mysql/syntax"
)

// direct runs a statement that commits by itself. It travels in one packet with the journal's
// updates, which the server runs to the end even if this process dies. For anything that stops
// the packet halfway, the journal keeps what the objects looked like before.
// The rehearsal is nil unless the statement is an ALTER.
func (e *execution) direct(ctx context.Context, sql string, r *plan.Rehearsal) error {
	p := e.unit.Parts[0]
	id := e.job.Run.ID
	ts := p.Tokens()
	state := &journal.Direct{Opaque: e.unit.Kind == syntax.Opaque, Objects: syntax.Objects(ts, p.Schema)}
	var err error
	state.Before, err = readMarks(ctx, e.db, state.Objects, storageDigest)
	if err != nil {
		return err
	}
	var tables []syntax.Name
	for _, object := range state.Objects {
		tables = append(tables, object.Name)
	}
	if r != nil && r.Change.After != nil {
		state.Table = e.unit.Alter.NewName()
		state.Columns = r.Change.After.Definition.WithoutExpressions().Columns
		tables = r.Change.RelatedTables()
	} else if table, ok := syntax.TriggerTable(ts, p.Schema); ok {
		tables = []syntax.Name{table}
	}
	if syntax.IsMaintenance(ts) {
		state = &journal.Direct{} // no change to an object proves that it has finished, so a resume repeats it
	}

	begun := journal.InFlight{Advance: e.unit.Advance, Direct: state}.Encode()
	packet := journal.InFlightSQL(id, begun) + "; " + sql
	// A stored program keeps the semicolon after it as part of its body, so it must come last.
	// A maintenance statement that fails or is killed does not stop its packet.
	advances := !syntax.IsStoredProgram(ts) && !syntax.IsMaintenance(ts)
	if advances {
		packet += fmt.Sprintf("\n; SET @instep_ran = %d; ", e.unit.Advance.Done) + journal.AdvanceSQL(id, e.unit.Advance)
	}
	if state.Opaque {
		return e.opaque(ctx, packet, tables, begun)
	}
	if advances {
		closing, err := journal.CloseFileSQL(e.job, e.unit.Advance.Done)
		if err != nil {
			return err
		}
		packet += closing
	}
	if err := e.locker.Try(ctx, e.session.conn, packet, tables); err != nil {
		if err := e.unlessItRan(ctx, err); err != nil {
			return err
		}
	}
	return e.advance(ctx)
}

// opaque sends the packet of a statement that may do anything. Begun is its state in the journal.
func (e *execution) opaque(ctx context.Context, packet string, tables []syntax.Name, begun []byte) error {
	id := e.job.Run.ID
	// It may leave a transaction open.
	if err := mysql.Run(ctx, e.session.conn, "SET "+mysql.ShortTimeouts(mysql.MaxSilence)); err != nil {
		return err
	}
	call := syntax.IsCall(e.unit.Parts[0].Tokens())
	var failure error
	if call { // it may have done part of its work, so it is never ended for a retry
		failure = e.session.conn.RunChecked(ctx, packet)
	} else {
		failure = e.locker.Try(ctx, e.session.conn, packet, tables)
	}
	if mysql.IsDisconnect(failure) {
		return failure
	}
	cleanup := context.WithoutCancel(ctx)
	if err := mysql.Run(cleanup, e.session.conn, "ROLLBACK; UNLOCK TABLES; SET autocommit = 1, "+mysql.LongTimeouts); err != nil {
		return err
	}
	// A cancellation kills the statement, and some that are killed give no error, such as SLEEP.
	if failure == nil && ctx.Err() != nil || mysql.MaintenanceFailed(failure) {
		if err := e.takeBackAdvance(cleanup, begun); err != nil {
			return err
		}
	}
	switch {
	case failure == nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case failure == nil:
		if err := e.checkCommitted(ctx); err != nil {
			return err
		}
	case call:
		return failure
	default:
		if err := e.unlessItRan(ctx, failure); err != nil {
			return err
		}
	}
	var err error
	e.session.variables, err = e.session.variables.reread(ctx, e.session.conn, variableNames(e.unit))
	if err != nil {
		return err
	}
	if err := e.journal.Write(ctx, journal.SessionSQL(id, e.session.variables)); err != nil {
		return err
	}
	return e.advance(ctx)
}

// takeBackAdvance takes back what the end of a packet has recorded of a statement that did not finish.
func (e *execution) takeBackAdvance(ctx context.Context, begun []byte) error {
	if err := e.journal.Rewind(ctx, e.job.Run, begun); err != nil {
		return err
	}
	return mysql.Run(ctx, e.session.conn, "SET @instep_ran = NULL")
}

// checkCommitted fails if the journal's update has gone with a transaction that the statement left open.
func (e *execution) checkCommitted(ctx context.Context) error {
	run, err := e.journal.Run(ctx, e.job.Run.ID)
	if err != nil {
		return err
	}
	if run != nil && run.Position.Done < e.unit.Advance.Done {
		return errors.New("the statement left a transaction open, so instep has rolled back what it had not committed\n" +
			"  put the statement between BEGIN and COMMIT")
	}
	return nil
}

// unlessItRan returns nil if a packet failed only after its statement. Otherwise it takes the
// statement out of flight, and returns the failure.
func (e *execution) unlessItRan(ctx context.Context, failure error) error {
	if mysql.IsDisconnect(failure) {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	row, err := mysql.QueryRow(ctx, e.session.conn, "SELECT @instep_ran LIMIT 1")
	if err != nil || row.Int(0) == int64(e.unit.Advance.Done) {
		return err
	}
	if err := e.job.SaveInFlight(ctx, nil); err != nil {
		return err
	}
	return ddl.Retryable(failure)
}
