package alter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
	"instep/internal/wait"
)

// mutating is the phase in which the server rewrites parts.
const mutating migrate.Phase = "mutating"

const halfWritten = "ClickHouse does not take back the rows that the statement has written; remove any before you run it again"

// execution takes one statement of a job from its first record in the journal to the end of its mutations.
type execution struct {
	db      *clickhouse.DB
	system  systemTables
	journal *journal
	job     *migrate.Job
	flight  *inFlight // nil until the statement has been begun, by this process or an earlier one
}

// run sends a statement, unless an earlier process has, and waits for its mutations.
func (e *execution) run(ctx context.Context, st *statement, digest string) (err error) {
	if e.job.Run.Position.InFlight != nil {
		e.flight, err = readInFlight(e.job.Run)
		if err != nil {
			return err
		}
		if err := e.recover(ctx); err != nil {
			return err
		}
	}
	if e.flight == nil || !e.flight.Accepted {
		if err := e.begin(ctx, st, digest); err != nil {
			return err
		}
	}
	if e.flight.mutates() {
		if err := e.await(ctx, e.flight.ownMutations()); err != nil {
			return err
		}
		if err := e.system.checkNotKilled(ctx, e.flight); err != nil {
			return err
		}
	}
	return e.journal.advance(ctx, e.job, digest, true, e.flight.Table != "")
}

// begin records a statement and sends it.
func (e *execution) begin(ctx context.Context, st *statement, digest string) (err error) {
	f := &inFlight{
		Digest:     digest,
		QueryID:    statementPrefix(e.job.Run.ID) + rand.Text(),
		Database:   st.table.Database,
		Table:      st.table.Table,
		Named:      st.named,
		KeepsNames: !slices.ContainsFunc(st.commands, func(c syntax.Command) bool { return c.Verb == syntax.Rename }),
	}
	e.flight = f
	if err := e.obeyControls(ctx); err != nil {
		return err
	}
	if f.Table != "" {
		if err := e.prepareTable(ctx, st); err != nil {
			return err
		}
	}
	f.Evidence, err = e.system.evidence(ctx, st)
	if err != nil {
		return err
	}
	f.Marks, err = e.system.marks(ctx, st.named)
	if err != nil {
		return err
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	// A query log that has this write and lacks the statement proves that the statement was not sent.
	savedID := f.QueryID + savedSuffix
	if st.controlsQueryLog() {
		savedID = ""
	}
	if err := e.journal.write(ctx, savedID, map[string]fields{e.job.Run.ID: {inFlightField: encode(*f)}}); err != nil {
		return err
	}
	if failure := send(ctx, e.db, f.QueryID, st.sent(), st.settings); failure != nil {
		if err := e.failed(ctx, st, failure); err != nil {
			return err
		}
	}
	return e.accept(ctx)
}

// obeyControls waits while the run is held or paused. A hold applies only to a statement that alters a table.
func (e *execution) obeyControls(ctx context.Context) error {
	if e.flight.Table != "" {
		if err := e.job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return err
		}
	}
	for e.job.Controls().Paused {
		e.job.Throttle("paused until instep resume")
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
	e.job.Throttle("")
	return nil
}

// prepareTable waits until the statement's table has no mutation left, and notes the number of its last.
func (e *execution) prepareTable(ctx context.Context, st *statement) error {
	storage, err := e.system.storage(ctx, st.table)
	if err != nil {
		return err
	}
	e.flight.Database, e.flight.Table = storage.Database, storage.Table
	if err := e.await(ctx, storage.Where()); err != nil {
		return err
	}
	if err := e.checkConversions(ctx, st); err != nil {
		return err
	}
	e.flight.LastMutation, err = e.system.lastMutation(ctx, storage)
	return err
}

// failed records what a statement's error says of its outcome. It returns nil if the statement has run all the same.
func (e *execution) failed(ctx context.Context, st *statement, failure error) error {
	f := e.flight
	if clickhouse.Code(failure) == 0 {
		return failure
	}
	if st.onCluster() && st.mayHaveRun(failure) {
		return e.leaveInDoubt(ctx, failure)
	}
	if f.Table != "" && strings.Contains(strings.ToLower(failure.Error()), "mutation") {
		// A statement whose own SETTINGS wait for its mutation fails with it, and leaves it queued.
		last, err := e.system.lastMutation(ctx, f.table())
		if err != nil {
			return e.leaveInDoubt(ctx, failure)
		}
		if last > f.LastMutation {
			return nil
		}
	}
	if st.mayHaveRun(failure) {
		return e.leaveInDoubt(ctx, failure)
	}
	if (st.inserts() || st.evidence == filling) && !slices.Contains(e.system.logged(ctx, f.QueryID), "ExceptionBeforeStart") {
		// Even if its cause passes, it is not for the same command to resume.
		e.job.Damage = halfWritten
		failure = errors.New(failure.Error())
	}
	err := e.job.SaveInFlight(ctx, nil)
	return errors.Join(failure, err)
}

// leaveInDoubt leaves a statement in flight, in such a way that no resume sends it again.
func (e *execution) leaveInDoubt(ctx context.Context, failure error) error {
	f := e.flight
	f.Evidence = onlyLogged
	f.Answer = failure.Error()
	if err := e.job.SaveInFlight(ctx, []byte(encode(*f))); err != nil {
		return migrate.Unfinished(fmt.Errorf("%s\n  %w", f.Answer, err))
	}
	return f.unknownOutcome()
}

// accept records that the statement has run, and which mutations are its own.
func (e *execution) accept(ctx context.Context) (err error) {
	f := e.flight
	f.Accepted = true
	f.Mutation = f.LastMutation
	if f.Table != "" {
		if err := e.system.syncReplica(ctx, f.table()); err != nil {
			return migrate.Unfinished(err)
		}
		f.Mutation, err = e.system.lastMutation(ctx, f.table())
		if err != nil {
			return migrate.Unfinished(err)
		}
	}
	if err := e.job.SaveInFlight(ctx, []byte(encode(*f))); err != nil {
		return migrate.Unfinished(err)
	}
	return nil
}

// await follows some mutations to their end. One that fails leaves the run to be resumed.
func (e *execution) await(ctx context.Context, where string) error {
	shown := "" // the mutation that the user was last told of
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		pending, err := e.system.pendingMutations(ctx, where)
		if err != nil {
			return migrate.Unfinished(err)
		}
		if len(pending) == 0 {
			return nil
		}
		if at := slices.IndexFunc(pending, func(m Mutation) bool { return m.Failure != "" }); at >= 0 {
			return migrate.Unfinished(pending[at].stuck())
		}
		m := pending[0]
		if m.ID != shown {
			if err := e.job.Enter(ctx, mutating, m.Rows, m.Total); err != nil {
				return err
			}
			shown = m.ID
			e.job.Tell(fmt.Sprintf("waiting for mutation %s of %s, %s", m.ID, m.Table, migrate.Abridge(m.Command)))
		}
		e.job.Advance(m.Rows, m.Total)
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
