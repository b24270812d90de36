package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/concurrent"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/alter/shadow"
)

// ensurePlanned plans a slow transaction again, on this server alone, if its recipes are neither stored nor at hand.
func (e *execution) ensurePlanned(ctx context.Context) error {
	if e.state.Slow < 0 || e.state.Work != nil || e.planned != nil {
		return nil
	}
	written := e.transaction.Written
	p, err := e.script.openPlanner(ctx, written.From, e.job.Options)
	if err != nil {
		return err
	}
	defer p.close(ctx)
	p.leaveOutSubscribers()
	e.planned, _, err = p.plan(ctx, written)
	if err != nil {
		return err
	}
	if !slices.Equal(plan.Absorbed(written.Statements, e.planned.Steps), plan.Absorbed(written.Statements, e.state.Steps)) {
		return errors.New("its tables have changed too much since it was planned for the subscribers\n  run the same command again")
	}
	e.state.Slow = e.planned.FirstSlow
	return nil
}

// prepareAndCommit runs a transaction that has slow statements. The settings are the session's.
func (e *execution) prepareAndCommit(ctx context.Context, sess *session.Session, settings []string) error {
	if e.state.Work == nil {
		if err := e.beginWork(ctx, sess, settings); err != nil {
			return err
		}
	}
	if err := e.commitWork(ctx, sess, settings); err != nil {
		return err
	}
	if !e.state.hasCommitted() { // nothing was left to do, and the commit has counted it
		return nil
	}
	if err := e.server.finishWork(ctx, sess, e.state, false); err != nil {
		return err
	}
	return e.saveCommitted(ctx)
}

// beginWork stores the recipes, in one transaction with the extensions and the empty shadows.
func (e *execution) beginWork(ctx context.Context, sess *session.Session, settings []string) (err error) {
	work := e.planned.Work
	e.state.Work = work
	if len(work.Reindex) > 0 {
		e.state.InvalidIndexes, err = concurrent.InvalidIndexes(ctx, e.server.sessions.Pool)
		if err != nil {
			return err
		}
	}
	if e.planned.Shadows != nil {
		e.state.Shadow = &shadow.State{Orphans: work.Orphans}
		work.Orphans = nil
		return shadow.Create(ctx, e.shadowConfig(sess, settings), e.planned.Shadows, e.settings)
	}
	return pgx.BeginFunc(ctx, sess.Conn, func(tx pgx.Tx) error {
		for _, extension := range work.Extensions {
			if err := postgres.ExecAll(ctx, tx, extension.Create); err != nil {
				return err
			}
		}
		if err := postgres.ExecAll(ctx, tx, session.ResetRoleSQL); err != nil {
			return err
		}
		return e.state.save(ctx, tx, e.job)
	})
}

func (e *execution) shadowConfig(sess *session.Session, settings []string) *shadow.Config {
	config := &shadow.Config{
		Session:     sess,
		Settings:    settings,
		Place:       e.state.Slow,
		Node:        e.server.node,
		Transaction: e.transaction,
		Instead:     e.state.Work.Instead,
		Locks:       e.state.Work.Locks,
		BeforeSwap:  e.beforeCommit,
		State:       e.state.Shadow,
		Save:        func(ctx context.Context, q postgres.Querier) error { return e.state.save(ctx, q, e.job) },
	}
	if e.stream != nil {
		config.Recording = &e.stream.Recording
	}
	return config
}

// commitWork does the slow work, and returns once the transaction has taken effect and the journal says so.
// With shadows their package makes the attempts at the commit, since it must keep them current in between.
func (e *execution) commitWork(ctx context.Context, sess *session.Session, settings []string) error {
	state := e.state
	switch {
	case state.hasCommitted():
		return nil
	case e.committedInStream():
		state.Adopted = true
		return e.save(ctx)
	}
	if err := concurrent.Reindex(ctx, sess, state.Work.Reindex, state.InvalidIndexes); err != nil {
		return err
	}
	for _, recipe := range state.Work.Ahead {
		if err := concurrent.Prepare(ctx, sess, recipe); err != nil {
			return err
		}
	}
	if state.Shadow == nil {
		return e.commit(ctx, sess, state.Work)
	}
	return shadow.FillAndSwap(ctx, e.shadowConfig(sess, settings))
}

// finishWork follows the commit. The constraints that it validates have been checked or enforced
// throughout, so one fails only for a row that came just before the commit. The transaction then stays
// unfinished, unless the run is being given up.
func (s *Server) finishWork(ctx context.Context, sess *session.Session, state *inFlight, givingUp bool) error {
	job := sess.Job
	fallShort := func(err error, remedy string) error {
		switch {
		case s.Severity(err) != migrate.Fatal || errors.Is(err, migrate.ErrBlocked):
			return err
		case !givingUp:
			return migrate.Unfinished(fmt.Errorf("%w\n  fix the rows", err))
		}
		job.Flaw(fmt.Errorf("%w\n  fix the rows, then %s", err, remedy))
		return nil
	}
	if err := job.Enter(ctx, migrate.Tidying, 0, 0); err != nil {
		return err
	}
	if state.Shadow != nil {
		if err := shadow.Finish(ctx, sess, s.node, state.Shadow); err != nil {
			return err
		}
	}
	for _, recipe := range state.Work.Later {
		failure := concurrent.BuildAfterCommit(ctx, sess, recipe)
		if failure == nil {
			continue
		}
		if err := fallShort(fmt.Errorf("the transaction has committed, but %w", failure), "create that index"); err != nil {
			return err
		}
		if err := concurrent.Drop(ctx, sess, recipe); err != nil {
			return err
		}
	}
	for _, sql := range state.Work.Validate {
		failure := sess.RunNonBlocking(ctx, sql)
		if failure == nil {
			continue
		}
		if err := fallShort(fmt.Errorf("the transaction has committed, but a constraint is left NOT VALID: %w", failure), "run: "+sql); err != nil {
			return err
		}
	}
	return nil
}
