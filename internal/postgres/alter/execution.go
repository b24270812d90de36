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
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/alter/shadow"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// execution takes one planned transaction through the last two stages, from wherever it is.
type execution struct {
	server      *Server
	job         *migrate.Job
	transaction *commit.Transaction
	state       *inFlight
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
	// The state has been stored for the subscribers' sake. Begun is stored with this server's own first write.
	resumed := turns.Begun
	turns.Begun = true
	if err := e.runHere(ctx, resumed); err != nil {
		return err
	}
	turns.Committed = true
	e.state.Shadow = nil
	e.state.Concurrent = nil
	return nil
}

// runHere prepares and commits the transaction on this server.
func (e *execution) runHere(ctx context.Context, resumed bool) error {
	written := e.transaction.Written
	settings := e.settings
	if e.state.Slow >= 0 { // the SETs before a slow statement hold for its preparation too
		settings = slices.Concat(settings, written.SettingsBefore(e.state.Slow))
	}
	sess, err := e.server.sessions.Open(ctx, e.job, settings)
	if err != nil {
		return err
	}
	defer sess.Close()
	first := written.Statements[0]
	switch {
	case e.state.slowMethod() == migrate.Rebuild:
		return e.rebuild(ctx, sess, settings)
	case e.committedInStream():
		return e.saveCommitted(ctx)
	case e.state.Concurrent != nil:
		return e.buildConcurrently(ctx, sess)
	case first.Kind() != syntax.Alone:
		return e.commit(ctx, sess, nil)
	case first.Node.GetIndexStmt() != nil && e.state.Slow < 0: // CREATE INDEX CONCURRENTLY IF NOT EXISTS, of one that exists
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

func (e *execution) buildConcurrently(ctx context.Context, sess *session.Session) error {
	if err := e.save(ctx); err != nil {
		return err
	}
	adoption, err := concurrent.Prepare(ctx, sess, e.state.Concurrent)
	if err != nil {
		return err
	}
	return e.commit(ctx, sess, commit.Adoptions{e.state.Slow: adoption})
}

// commit waits out a hold, and commits the transaction.
func (e *execution) commit(ctx context.Context, sess *session.Session, adoptions commit.Adoptions) error {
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
	if e.stream != nil {
		return e.transaction.Record(ctx, sess, adoptions, &e.stream.Recording)
	}
	return e.transaction.Commit(ctx, sess, adoptions, func(tx postgres.Querier) error {
		return e.state.saveCommitted(ctx, tx, e.job, written.Changes())
	})
}

// rebuild runs a transaction whose slow statement needs a shadow. Package shadow makes the attempts
// at the commit, since it must keep the shadow current between them.
func (e *execution) rebuild(ctx context.Context, sess *session.Session, settings []string) error {
	isNew := e.state.Shadow == nil
	if isNew {
		e.state.Shadow = &shadow.State{Rows: e.state.Steps[e.state.Slow].Rows}
	}
	config := &shadow.Config{
		Session:     sess,
		Settings:    settings,
		Node:        e.server.node,
		Transaction: e.transaction,
		Place:       e.state.Slow,
		BeforeSwap:  e.beforeCommit,
		State:       e.state.Shadow,
		Save:        func(ctx context.Context, q postgres.Querier) error { return e.state.save(ctx, q, e.job) },
	}
	if e.stream != nil {
		config.Recording = &e.stream.Recording
	}
	if isNew {
		if err := shadow.Create(ctx, config, e.server.idleLimit(e.job.Options)); err != nil {
			return err
		}
	}
	if err := e.swap(ctx, config); err != nil {
		return err
	}
	if err := shadow.Finish(ctx, sess, e.server.node, e.state.Shadow, false); err != nil {
		return err
	}
	return e.saveCommitted(ctx)
}

// swap returns once the shadow has taken the table's place, and the journal says so.
func (e *execution) swap(ctx context.Context, config *shadow.Config) error {
	switch {
	case e.state.swapped():
		return nil
	case e.committedInStream():
		e.state.Shadow.Swapped = true
		return e.save(ctx)
	}
	return shadow.FillAndSwap(ctx, config)
}
