package fanout

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
)

// AfterOrGiveUp is After for a run that is being given up. What a subscriber refuses is left undone, as a flaw of the run.
func (e *Executor) AfterOrGiveUp(ctx context.Context) error {
	err := e.After(ctx)
	if err == nil || e.config.Passes(err) {
		return err
	}
	e.config.Job.Flaw(fmt.Errorf("the subscribers are left with only a part of the change, to be finished by hand: %w", err))
	if err := e.dropSignalTable(ctx); err != nil {
		return err
	}
	return e.end(ctx)
}

// ForgetRuns takes the subscribers' runs out of their journals, with whatever they have begun. It comes before
// the source undoes its own work: a constraint that a subscriber has prepared must not outlast the source's.
func (e *Executor) ForgetRuns(ctx context.Context) error { return e.runs.forgetAll(ctx) }

// UndoBefore takes back what the subscribers have finished ahead of a source that has failed, as far as that is possible.
func (e *Executor) UndoBefore(ctx context.Context) error {
	if err := e.dropSignalTable(ctx); err != nil {
		return err
	}
	job := e.config.Job
	for _, sub := range e.config.State.Subscribers {
		if len(sub.Stays) > 0 {
			job.Tell(fmt.Sprintf("%s may keep its part of this, which refuses no row: %s", sub.Server, migrate.Abridge(sub.Stays[0])))
		}
		for _, undo := range sub.Undo {
			t := task{server: sub.Server, when: undoing, statements: []string{undo.SQL}}
			err := e.runIfNeeded(ctx, t, undo.If)
			if err != nil && e.config.Passes(err) {
				return err
			}
			if err != nil {
				job.Tell("cannot take a change back: " + err.Error())
			}
			if err := e.runs.forget(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// runIfNeeded runs an undo if its condition holds. A subscriber that is fed by another first gets
// the rows which that one has sent in the new shape.
func (e *Executor) runIfNeeded(ctx context.Context, t task, condition string) error {
	node := e.config.Topology.Node(t.server)
	needed, err := postgres.Holds(ctx, node.Pool, condition)
	if err != nil || !needed {
		return err
	}
	if slices.ContainsFunc(node.In, func(l *topology.Link) bool { return l.From != e.config.Topology.Source }) {
		if err := node.CatchUp(ctx, e.waiting); err != nil {
			return err
		}
	}
	return e.runs.run(ctx, t)
}
