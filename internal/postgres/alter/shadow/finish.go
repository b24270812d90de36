package shadow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
)

// Finish follows the swap, and sees to the subscribers of the tables.
func Finish(ctx context.Context, sess *session.Session, node *topology.Node, s *State) error {
	job := sess.Job
	if err := dropLingering(ctx, sess, s); err != nil {
		return err
	}
	if err := node.DropSubscriberStubs(ctx, s.schemas(), waitPolicy(job)); err != nil {
		return err
	}
	slots := collect(s, func(t *Table) []string { return t.Slots })
	slices.Sort(slots)
	return node.RestartWorkers(ctx, slices.Compact(slots), waitPolicy(job), job.Flaw)
}

// lingerFor is about how many seconds a call that began before the swap may take, and still find its function.
const lingerFor = 10

func dropLingering(ctx context.Context, sess *session.Session, s *State) error {
	schemas := collect(s, func(t *Table) []string { return t.Lingering })
	if len(schemas) == 0 {
		return nil
	}
	older := newDualWrite(sess.Server, s)
	for range lingerFor {
		if err := older.awaitSnapshots(ctx); !errors.Is(err, migrate.ErrBlocked) {
			break // the drop meets any other error too
		}
	}
	return sess.Retry(ctx, func(a *session.Attempt) error {
		return a.Run(ctx, "DROP SCHEMA IF EXISTS "+strings.Join(schemas, ", ")+" CASCADE")
	})
}

// Drop removes shadows that have not been swapped in, with all that was made for them.
func Drop(ctx context.Context, sess *session.Session, node *topology.Node, s *State) error {
	functions := collect(s, func(t *Table) []string { return []string{t.function()} })
	schemas := slices.Concat(s.schemas(), cloneSchemas(s.materializedViews()))
	if s.Hidden != "" {
		schemas = append(schemas, s.Hidden)
	}
	err := sess.Retry(ctx, func(a *session.Attempt) error {
		const capturedSQL = `SELECT tgrelid::regclass::text FROM pg_catalog.pg_trigger
			WHERE tgfoid IN (SELECT to_regprocedure(unnest($1::text[]))) AND tgparentid = 0`
		captured, err := postgres.Texts(ctx, a.Conn, capturedSQL, functions)
		if err != nil {
			return err
		}
		const existingSQL = "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL"
		ours, err := postgres.Texts(ctx, a.Conn, existingSQL, s.workNames())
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
		return a.Run(ctx, "DROP SCHEMA IF EXISTS "+strings.Join(schemas, ", ")+" CASCADE")
	})
	if err != nil {
		return err
	}
	// A server that fails must not keep the other side from being cleaned up.
	onPublishers := node.DropPublisherStubs(ctx, s.pairs())
	onSubscribers := node.DropSubscriberStubs(ctx, s.schemas(), waitPolicy(sess.Job))
	return cmp.Or(onPublishers, onSubscribers)
}

func waitPolicy(job *migrate.Job) topology.WaitPolicy {
	return topology.WaitPolicy{For: job.Options.RetryFor, Waiting: job.Throttle}
}
