package alter

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/commit"
	"instep/internal/postgres/alter/concurrent"
	"instep/internal/postgres/alter/fanout"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// execution takes one planned transaction through the last two stages, from wherever it is.
type execution struct {
	server      *Server
	job         *migrate.Job
	transaction *commit.Transaction
	state       *inFlight
	// script plans the transaction again, unless planned is still at hand.
	script  *script
	planned *plan.Transaction
	// settings are the script's SETs before the transaction.
	settings []string
	stream   *fanout.InStream // as in script
	// subscribers is nil if none has a part in the transaction.
	subscribers *fanout.Executor
}

func (s *script) newExecution(job *migrate.Job, t parse.Transaction, state *inFlight) *execution {
	e := &execution{
		server:      s.server,
		job:         job,
		transaction: &commit.Transaction{Written: t, Topology: s.server.topology},
		state:       state,
		script:      s,
		settings:    s.parsed.Settings(t.From),
		stream:      s.stream,
	}
	if state.Fanout != nil {
		e.transaction.Subscribers = state.Fanout.Plan
	}
	return e
}

// newExecutor returns what carries out the subscribers' part in a transaction.
func (s *Server) newExecutor(job *migrate.Job, state *inFlight) (*fanout.Executor, error) {
	return fanout.NewExecutor(fanout.ExecutorConfig{
		Job:      job,
		State:    state.Fanout,
		Source:   s.sessions,
		Topology: s.topology,
		Open:     s.openSubscriber,
		Passes:   func(err error) bool { return migrate.Passes(s, err) },
		Save:     func(ctx context.Context) error { return state.save(ctx, s.sessions.Fenced(), job) },
		Count:    func(ctx context.Context) error { return state.countDone(ctx, s.sessions.Fenced(), job, true) },
	})
}

// run runs the transaction on this server, between the subscribers' turns. Resumed says that the state comes from the journal.
func (e *execution) run(ctx context.Context, resumed bool) (err error) {
	if e.state.Fanout == nil {
		return e.runHere(ctx, resumed)
	}
	e.subscribers, err = e.server.newExecutor(e.job, e.state)
	if err != nil {
		return err
	}
	if !e.state.Fanout.Committed {
		if err := e.runUntilCommitted(ctx); err != nil {
			return err
		}
	}
	if err := e.subscribers.After(ctx); err != nil {
		return migrate.Unfinished(fmt.Errorf("%w\n  the source has the change, and its subscribers have it only in part", err))
	}
	return nil
}

// runUntilCommitted runs the subscribers' first turns, and then the transaction on their source.
func (e *execution) runUntilCommitted(ctx context.Context) error {
	written, turns := e.transaction.Written, e.state.Fanout
	// A slow transaction is held later, once it is prepared.
	hold := e.state.Slow < 0 && written.AltersTable()
	if err := e.subscribers.Before(ctx, hold); err != nil {
		return err
	}
	for place, sql := range turns.Rewritten {
		parsed, err := syntax.Parse(sql)
		if err != nil {
			return err
		}
		written.Statements[place].SQL = sql
		written.Statements[place].Node = parsed[0].Node
	}
	e.planned = nil // its statements or its tables may be others by now
	// The state has been stored for the subscribers' sake. Begun is stored with this server's own first write.
	resumed := turns.Begun
	turns.Begun = true
	if err := e.runHere(ctx, resumed); err != nil {
		return err
	}
	turns.Committed = true
	e.state.Shadow = nil
	e.state.Work = nil
	e.state.Adopted = false
	return nil
}

// runHere prepares and commits the transaction on this server.
func (e *execution) runHere(ctx context.Context, resumed bool) error {
	written := e.transaction.Written
	if err := e.ensurePlanned(ctx); err != nil {
		return err
	}
	settings := e.settings
	if e.state.Slow >= 0 { // the SETs before a slow statement hold for its preparation too
		settings = slices.Concat(settings, written.SettingsBefore(e.state.Slow))
		first := slices.IndexFunc(written.Statements, func(st syntax.Statement) bool { return st.Kind() != syntax.Setting })
		if atFirst := slices.Concat(e.settings, written.SettingsBefore(first)); len(atFirst) < len(settings) && e.stream == nil {
			e.transaction.Rewind = []string{session.RewindSQL(atFirst)}
		}
	}
	sess, err := e.server.sessions.Open(ctx, e.job, settings)
	if err != nil {
		return err
	}
	defer sess.Close()
	first := written.Statements[0]
	switch {
	case e.state.Slow >= 0:
		return e.prepareAndCommit(ctx, sess, settings)
	case e.committedInStream():
		return e.saveCommitted(ctx)
	case first.Kind() != syntax.Alone:
		return e.commit(ctx, sess, &plan.Work{})
	case first.Node.GetIndexStmt() != nil: // CREATE INDEX CONCURRENTLY IF NOT EXISTS, of one that exists
		return e.saveCommitted(ctx)
	}
	return e.runAlone(ctx, sess, first, resumed)
}

// committedInStream reports whether this is a subscriber on which the source's signal has committed the transaction.
func (e *execution) committedInStream() bool { return e.stream != nil && e.stream.Committed }

// save stores the state by itself.
func (e *execution) save(ctx context.Context) error {
	return e.state.save(ctx, e.server.sessions.Fenced(), e.job)
}

// saveCommitted stores by itself that the transaction has taken effect.
func (e *execution) saveCommitted(ctx context.Context) error {
	return e.state.saveCommitted(ctx, e.server.sessions.Fenced(), e.job, true)
}

// beforeCommit readies the subscribers for the transaction's signals.
func (e *execution) beforeCommit(ctx context.Context) error {
	if e.subscribers == nil {
		return nil
	}
	return e.subscribers.CreateTriggers(ctx)
}

// commit waits out a hold, and commits a transaction that has no shadow.
func (e *execution) commit(ctx context.Context, sess *session.Session, work *plan.Work) error {
	written := e.transaction.Written
	if written.AltersTable() {
		if err := e.job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return err
		}
	}
	if err := e.job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if err := e.beforeCommit(ctx); err != nil {
		return err
	}
	e.transaction.Check = func(ctx context.Context) error { return concurrent.CheckNoOrphans(ctx, sess.Conn, work.Orphans) }
	adoptions := commit.Adoptions{Locks: work.Locks, Instead: work.Instead}
	if e.stream != nil {
		return e.transaction.Record(ctx, sess, adoptions, &e.stream.Recording)
	}
	if len(work.Later)+len(work.Validate) == 0 {
		return e.transaction.Commit(ctx, sess, adoptions, func(tx postgres.Querier) error {
			return e.state.saveCommitted(ctx, tx, e.job, written.Changes())
		})
	}
	adopted := *e.state
	adopted.Adopted = true
	err := e.transaction.Commit(ctx, sess, adoptions, func(tx postgres.Querier) error { return adopted.save(ctx, tx, e.job) })
	e.state.Adopted = err == nil
	return err
}
