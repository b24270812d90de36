package alter

import (
	"context"
	"crypto/rand"
	"encoding/json"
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

// inFlight is stored before a statement is sent, and again once it has been accepted.
type inFlight struct {
	Digest   string            `json:"digest"`
	QueryID  string            `json:"query_id"`
	Database string            `json:"database,omitempty"`
	Table    string            `json:"table,omitempty"`
	Named    []clickhouse.Name `json:"named,omitempty"`
	Trace    trace             `json:"trace"`
	// KeepsNames says that it renames no column. The first release did not record that.
	KeepsNames bool `json:"keeps_names,omitempty"`
	// Marks and LastMutation are from before it.
	Marks        migrate.Marks `json:"marks"`
	LastMutation int64         `json:"last_mutation"`
	// Accepted says that it has run, and Mutation is the number of the last mutation then.
	Accepted bool  `json:"accepted,omitempty"`
	Mutation int64 `json:"mutation,omitempty"`
	// Answer is an error from the server that leaves open whether it has run.
	Answer string `json:"answer,omitempty"`
}

func (f *inFlight) table() clickhouse.Name {
	return clickhouse.Name{Database: f.Database, Table: f.Table}
}

func (f *inFlight) mutates() bool { return f.Mutation > f.LastMutation }

// own is the condition for its mutations in system.mutations.
func (f *inFlight) own() string {
	return fmt.Sprintf("%s AND %s BETWEEN %d AND %d", f.table().Where(), mutationNumber, f.LastMutation+1, f.Mutation)
}

func readInFlight(run *migrate.Run) (*inFlight, error) {
	f := &inFlight{}
	if err := json.Unmarshal(run.InFlight, f); err != nil {
		return nil, fmt.Errorf("run %s in %s is damaged: %w", run.ID, journalTable, err)
	}
	return f, nil
}

func statementPrefix(runID string) string { return "instep statement " + runID + " " }

// Execute implements migrate.Script.
func (s *script) Execute(ctx context.Context, job *migrate.Job) (err error) {
	st, digest := s.statements[job.Run.Done], s.listed[job.Run.Done].Digest
	if st.isSet() {
		return s.advance(ctx, job, digest, false, false)
	}
	f := &inFlight{}
	if job.Run.InFlight != nil {
		f, err = readInFlight(job.Run)
		if err == nil && !f.Accepted {
			err = s.recover(ctx, job, f)
		}
	}
	if err == nil && !f.Accepted {
		f, err = s.begin(ctx, job, st, digest)
	}
	if err == nil && f.mutates() {
		err = s.await(ctx, job, f.own())
	}
	if err == nil && f.mutates() {
		err = s.checkNotKilled(ctx, f)
	}
	if err != nil {
		return err
	}
	return s.advance(ctx, job, digest, true, f.Table != "")
}

const halfWritten = "ClickHouse does not take back the rows that the statement has written; remove any before you run it again"

// begin sends a statement, once its table has no mutation left.
func (s *script) begin(ctx context.Context, job *migrate.Job, st *statement, digest string) (f *inFlight, err error) {
	f = &inFlight{Digest: digest, QueryID: statementPrefix(job.Run.ID) + rand.Text(), Database: st.table.Database, Table: st.table.Table, Named: st.named}
	f.KeepsNames = !slices.ContainsFunc(st.commands, func(c syntax.Command) bool { return c.Verb == syntax.Rename })
	if f.Table != "" {
		if err := job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return nil, err
		}
	}
	for job.Controls().Paused {
		job.Throttle("paused until instep resume")
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return nil, err
		}
	}
	job.Throttle("")
	if f.Table != "" {
		storage, err := s.storage(ctx, st.table)
		if err != nil {
			return nil, err
		}
		f.Database, f.Table = storage.Database, storage.Table
		if err := s.await(ctx, job, storage.Where()); err != nil {
			return nil, err
		}
		if err := s.checkConversions(ctx, job, st); err != nil {
			return nil, err
		}
		f.LastMutation, err = s.lastMutation(ctx, f.table())
		if err != nil {
			return nil, err
		}
	}
	f.Trace, err = s.evidence(ctx, st)
	if err != nil {
		return nil, err
	}
	f.Marks, err = s.marks(ctx, st.named)
	if err != nil {
		return nil, err
	}
	if err := job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return nil, err
	}
	witness := f.QueryID + savedSuffix
	if st.steersLog() {
		witness = ""
	}
	if err := s.write(ctx, witness, map[string]fields{job.Run.ID: {inFlightField: encode(*f)}}); err != nil {
		return nil, err
	}
	if failure := s.send(ctx, f.QueryID, st.sent(), st.settings); failure != nil {
		if err := s.failed(ctx, job, st, f, failure); err != nil {
			return nil, err
		}
	}
	return f, s.accept(ctx, job, f)
}

// failed records what a statement's error says of its outcome. It returns nil if the statement has run all the same.
func (s *script) failed(ctx context.Context, job *migrate.Job, st *statement, f *inFlight, failure error) error {
	if clickhouse.Code(failure) == 0 {
		return failure
	}
	if st.onCluster() && st.mayHaveRun(failure) {
		return s.doubt(ctx, job, f, failure)
	}
	if f.Table != "" && strings.Contains(strings.ToLower(failure.Error()), "mutation") {
		// A statement whose own SETTINGS wait for its mutation fails with it, and leaves it queued.
		last, err := s.lastMutation(ctx, f.table())
		if err != nil {
			return s.doubt(ctx, job, f, failure)
		}
		if last > f.LastMutation {
			return nil
		}
	}
	if st.mayHaveRun(failure) {
		return s.doubt(ctx, job, f, failure)
	}
	if (st.inserts() || st.trace == filling) && !slices.Contains(s.logged(ctx, f.QueryID), "ExceptionBeforeStart") {
		// Even if its cause passes, it is not for the same command to resume.
		job.Damage = halfWritten
		failure = errors.New(failure.Error())
	}
	err := job.SaveInFlight(ctx, nil)
	return errors.Join(failure, err)
}

// accept records that the statement has run, and which mutations are its own.
func (d *Database) accept(ctx context.Context, job *migrate.Job, f *inFlight) (err error) {
	f.Accepted, f.Mutation = true, f.LastMutation
	if f.Table != "" {
		if err := d.pull(ctx, f.table()); err != nil {
			return migrate.Unfinished(err)
		}
		f.Mutation, err = d.lastMutation(ctx, f.table())
		if err != nil {
			return migrate.Unfinished(err)
		}
	}
	if err := job.SaveInFlight(ctx, []byte(encode(*f))); err != nil {
		return migrate.Unfinished(err)
	}
	return nil
}

// pull has a Replicated table learn of its mutations, which reach it through Keeper.
func (d *Database) pull(ctx context.Context, table clickhouse.Name) error {
	rows, err := d.db.Strings(ctx, "SELECT name FROM system.tables WHERE startsWith(engine, 'Replicated') AND database = "+
		clickhouse.Literal(table.Database)+" AND name = "+clickhouse.Literal(table.Table))
	if err != nil || len(rows) == 0 {
		return err
	}
	return d.db.Exec(ctx, "SYSTEM SYNC REPLICA "+table.SQL()+" PULL")
}

// await follows some mutations to their end. One that fails leaves the run to be resumed.
func (d *Database) await(ctx context.Context, job *migrate.Job, where string) error {
	for pause, shown := 5*time.Millisecond, ""; ; pause = min(2*pause, 500*time.Millisecond) {
		pending, err := d.pending(ctx, where)
		if err != nil {
			return migrate.Unfinished(err)
		} else if len(pending) == 0 {
			return nil
		}
		if at := slices.IndexFunc(pending, func(m Mutation) bool { return m.Failure != "" }); at >= 0 {
			return migrate.Unfinished(pending[at].stuck())
		}
		m := pending[0]
		if m.ID != shown {
			if err := job.Enter(ctx, mutating, m.Rows, m.Total); err != nil {
				return err
			}
			shown = m.ID
			job.Tell(fmt.Sprintf("waiting for mutation %s of %s, %s", m.ID, m.Table, migrate.Abridge(m.Command)))
		}
		job.Advance(m.Rows, m.Total)
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

var errKilled = errors.New("its mutation has left system.mutations unfinished, as after KILL MUTATION")

// checkNotKilled tells a mutation that has finished from one that was ended, which the server forgets.
// It also forgets a finished one, but only once many later ones have finished.
func (d *Database) checkNotKilled(ctx context.Context, f *inFlight) error {
	rows, err := d.db.Strings(ctx, fmt.Sprintf("SELECT toString(countIf(%[1]s = %[2]d AND is_done) > 0 OR countIf(%[1]s < %[2]d) = 0 AND uniqExactIf(mutation_id, is_done) >= 100) "+
		"FROM system.mutations WHERE %[3]s", mutationNumber, f.Mutation, f.table().Where()))
	if err != nil {
		return migrate.Unfinished(err)
	} else if rows[0][0] != "1" {
		return errKilled
	}
	return nil
}
