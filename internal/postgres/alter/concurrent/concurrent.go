// Package concurrent is one half of the fourth stage of an apply, prepare. It makes the indexes and constraints
// of a plan.Concurrent beside the writers, under temporary names, and returns the commit.Adoption that gives
// them their real ones.
//
// The catalog says how far that has come, so every step can be repeated after an interruption, and
// nothing but the recipe has to be stored.
package concurrent

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/commit"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
)

// Prepare makes what is still missing of a recipe, which must be in the journal by now.
func Prepare(ctx context.Context, s *session.Session, recipe *plan.Concurrent) (commit.Adoption, error) {
	for _, index := range recipe.Indexes {
		if err := s.Job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
			return nil, err
		}
		if err := buildIndex(ctx, s, index); err != nil {
			return nil, fmt.Errorf("cannot build index %s: %w", index.Final, err)
		}
	}
	for _, constraint := range recipe.Constraints {
		if err := s.Job.Enter(ctx, migrate.Verifying, 0, 0); err != nil {
			return nil, err
		}
		if err := addConstraint(ctx, s, recipe.Table, constraint); err != nil {
			return nil, fmt.Errorf("cannot add constraint %s: %w", constraint.Final, err)
		}
	}
	return func(ctx context.Context, a *session.Attempt) error { return a.Run(ctx, recipe.Finish...) }, nil
}

func buildIndex(ctx context.Context, s *session.Session, index plan.Index) error {
	valid, err := postgres.Texts(ctx, s.Conn, "SELECT indisvalid::text FROM pg_catalog.pg_index WHERE indexrelid = to_regclass($1)", index.Name)
	if err != nil || slices.Contains(valid, "true") {
		return err
	}
	return s.RunNonBlocking(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+index.Name, index.Make)
}

func addConstraint(ctx context.Context, s *session.Session, table string, c plan.Constraint) error {
	const findSQL = "SELECT conname::text FROM pg_catalog.pg_constraint WHERE conrelid = to_regclass($1) AND conname = $2"
	found, err := postgres.Texts(ctx, s.Conn, findSQL, table, c.Name)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		if err := alterWithRetry(ctx, s, table, "ADD CONSTRAINT "+c.Name+" "+c.Definition+" NOT VALID"); err != nil {
			return err
		}
	}
	if !c.Validate {
		return nil
	}
	return s.RunNonBlocking(ctx, "ALTER TABLE "+table+" VALIDATE CONSTRAINT "+c.Name)
}

// Drop removes whatever Prepare has made of a recipe.
func Drop(ctx context.Context, s *session.Session, recipe *plan.Concurrent) error {
	if oid, err := catalog.OID(ctx, s.Conn, recipe.Table); err != nil || oid == 0 {
		return err
	}
	for _, c := range recipe.Constraints {
		if err := alterWithRetry(ctx, s, recipe.Table, "DROP CONSTRAINT IF EXISTS "+c.Name); err != nil {
			return err
		}
	}
	for _, index := range recipe.Indexes {
		if err := s.RunNonBlocking(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+index.Name); err != nil {
			return err
		}
	}
	return nil
}

func alterWithRetry(ctx context.Context, s *session.Session, table, clause string) error {
	return s.Retry(ctx, func(a *session.Attempt) error {
		if err := a.LockOutVacuum(ctx, table); err != nil {
			return err
		}
		return a.Run(ctx, "ALTER TABLE "+table+" "+clause)
	})
}
