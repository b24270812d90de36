package alter

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// direct runs a statement that commits by itself. It travels in one packet with the journal's
// updates, which the server runs to the end even if this process dies. For anything that stops
// the packet halfway, the journal keeps what the objects looked like before.
func (e *execution) direct(ctx context.Context, sql string, r *rehearsal) error {
	p, id := e.parts[0], e.job.Run.ID
	ts := p.tokens()
	state := &directState{Opaque: e.kind == syntax.Opaque, Objects: syntax.Objects(ts, p.schema)}
	var err error
	state.Before, err = e.marks(ctx, state.Objects, e.storageIDs)
	if err != nil {
		return err
	}
	var tables []syntax.Name
	for _, object := range state.Objects {
		tables = append(tables, object.Name)
	}
	if r != nil && r.After != nil {
		state.Table = e.alter.NewName()
		state.Columns = r.After.Definition.WithoutExpressions().Columns
		tables = neighbours(r.change)
	} else if table, ok := syntax.TriggerTable(ts, p.schema); ok {
		tables = []syntax.Name{table}
	}
	if syntax.IsMaintenance(ts) {
		state = &directState{} // no change to an object proves that it has finished, so a resume repeats it
	}

	begun := encode(inFlight{Advance: e.advance, Direct: state})
	packet := inFlightSQL(id, begun) + "; " + sql
	// A stored program keeps the semicolon after it as part of its body, so it must come last.
	// A maintenance statement that fails or is killed does not stop its packet.
	if !syntax.IsStoredProgram(ts) && !syntax.IsMaintenance(ts) {
		packet += fmt.Sprintf("\n; SET @instep_ran = %d; ", e.advance.Done) + advanceSQL(id, e.advance)
	}
	if state.Opaque {
		return e.opaque(ctx, packet, tables, begun)
	}
	if err := e.locker.Try(ctx, e.conn, packet, tables); err != nil {
		if err := e.unlessItRan(ctx, err); err != nil {
			return err
		}
	}
	return e.write(ctx, advanceSQL(id, e.advance))
}

// opaque sends the packet of a statement that may do anything. Begun is its state in the journal.
func (e *execution) opaque(ctx context.Context, packet string, tables []syntax.Name, begun []byte) error {
	id := e.job.Run.ID
	// It may leave a transaction open.
	if err := mysql.Run(ctx, e.conn, "SET "+mysql.ShortTimeouts(mysql.MaxSilence)); err != nil {
		return err
	}
	call := syntax.IsCall(e.parts[0].tokens())
	var failure error
	if call { // it may have done part of its work, so it is never ended for a retry
		failure = e.conn.RunChecked(ctx, packet)
	} else {
		failure = e.locker.Try(ctx, e.conn, packet, tables)
	}
	if mysql.IsDisconnect(failure) {
		return failure
	}
	cleanup := context.WithoutCancel(ctx)
	if err := mysql.Run(cleanup, e.conn, "ROLLBACK; UNLOCK TABLES; SET autocommit = 1, "+mysql.LongTimeouts); err != nil {
		return err
	}
	// A cancellation kills the statement, and some that are killed give no error, such as SLEEP.
	if failure == nil && ctx.Err() != nil || mysql.MaintenanceFailed(failure) {
		if err := e.uncount(cleanup, begun); err != nil {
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
	e.variables, err = e.variables.capture(ctx, e.conn, e.variableNames())
	if err != nil {
		return err
	}
	if err := e.write(ctx, sessionSQL(id, e.variables)); err != nil {
		return err
	}
	return e.write(ctx, advanceSQL(id, e.advance))
}

// uncount takes back what the end of a packet has recorded of a statement that did not finish.
func (e *execution) uncount(ctx context.Context, begun []byte) error {
	run := e.job.Run
	err := e.write(ctx, fmt.Sprintf("UPDATE instep.apply_runs SET done = %d, digest = %s, in_flight = %s", run.Done, syntax.Literal(run.Digest), blob(begun))+whereRun(run.ID))
	if err != nil {
		return err
	}
	return mysql.Run(ctx, e.conn, "SET @instep_ran = NULL")
}

// checkCommitted fails if the journal's update has gone with a transaction that the statement left open.
func (e *execution) checkCommitted(ctx context.Context) error {
	run, err := e.Run(ctx, e.job.Run.ID)
	if err != nil {
		return err
	}
	if run != nil && run.Done < e.advance.Done {
		return errors.New("the statement left a transaction open, so instep has rolled back what it had not committed\n  put the statement between BEGIN and COMMIT")
	}
	return nil
}

// unlessItRan returns nil if a packet failed only after its statement. Otherwise it clears the
// journal's doubt, and returns the failure.
func (e *execution) unlessItRan(ctx context.Context, failure error) error {
	if mysql.IsDisconnect(failure) {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	row, err := mysql.QueryRow(ctx, e.conn, "SELECT @instep_ran LIMIT 1")
	if err != nil || row.Int(0) == int64(e.advance.Done) {
		return err
	}
	if err := e.job.SaveInFlight(ctx, nil); err != nil {
		return err
	}
	return retryable(failure)
}
