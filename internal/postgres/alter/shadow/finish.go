package shadow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
)

// Finish follows the swap. The foreign keys have been enforced throughout, so they only fail to
// validate if the statement added one, and a row that it refuses came just before the swap. The
// statement then stays unfinished, unless the run is being given up.
func Finish(ctx context.Context, sess *session.Session, node *topology.Node, s *State, givingUp bool) error {
	job := sess.Job
	if err := job.Enter(ctx, migrate.Tidying, 0, 0); err != nil {
		return err
	}
	if err := node.DropSubscriberStubs(ctx, s.Schemas, waitPolicy(job)); err != nil {
		return err
	}
	if err := node.RestartWorkers(ctx, s.Slots, waitPolicy(job), job.Flaw); err != nil {
		return err
	}
	for _, sql := range s.Validate {
		err := sess.RunNonBlocking(ctx, sql)
		if err == nil {
			continue
		}
		if postgres.Passing(err) {
			return err
		}
		err = fmt.Errorf("%s has its new definition, but a foreign key of it is NOT VALID: %w", s.Tree.Root(), err)
		if !givingUp {
			return migrate.Unfinished(fmt.Errorf("%w\n  fix the rows", err))
		}
		job.Flaw(fmt.Errorf("%w\n  fix the rows, then run: %s", err, sql))
	}
	return nil
}

// Drop removes a shadow that has not been swapped in, with all that was made for it.
func Drop(ctx context.Context, sess *session.Session, node *topology.Node, s *State) error {
	err := sess.Retry(ctx, func(a *session.Attempt) error {
		const capturedSQL = "SELECT tgrelid::regclass::text FROM pg_catalog.pg_trigger WHERE tgfoid = to_regprocedure($1) AND tgparentid = 0"
		captured, err := postgres.Texts(ctx, a.Conn, capturedSQL, s.function())
		if err != nil {
			return err
		}
		const existingSQL = "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL"
		ours, err := postgres.Texts(ctx, a.Conn, existingSQL, []string{s.shadow(), s.log()})
		if err != nil {
			return err
		}
		if err := a.LockOutVacuum(ctx, slices.Concat(ours, captured)...); err != nil {
			return err
		}
		for _, table := range captured {
			if err := a.Run(ctx, "DROP TRIGGER "+captureTrigger+" ON "+table); err != nil {
				return err
			}
		}
		return a.Run(ctx, "DROP SCHEMA IF EXISTS "+strings.Join(s.Schemas, ", ")+" CASCADE")
	})
	if err != nil {
		return err
	}
	// A server that fails must not keep the other side from being cleaned up.
	onPublishers := node.DropPublisherStubs(ctx, s.pairs())
	onSubscribers := node.DropSubscriberStubs(ctx, s.Schemas, waitPolicy(sess.Job))
	return cmp.Or(onPublishers, onSubscribers)
}

func waitPolicy(job *migrate.Job) topology.WaitPolicy {
	return topology.WaitPolicy{For: job.Options.RetryFor, Waiting: job.Throttle}
}
