// Package concurrent is one half of the fourth stage of an apply, prepare. It makes the indexes and constraints
// of a plan.Concurrent beside the writers, under temporary names. The commit then gives them their real ones.
//
// The catalog says how far that has come, so every step can be repeated after an interruption, and
// nothing but the recipe has to be stored.
package concurrent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
)

// Prepare makes what is still missing of a recipe, which must be in the journal by now.
func Prepare(ctx context.Context, s *session.Session, recipe *plan.Concurrent) error {
	if recipe.Shown != "" {
		s.Job.WorkOn(recipe.Shown)
	}
	for _, index := range recipe.Indexes {
		if err := s.Job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
			return err
		}
		if err := buildIndex(ctx, s, index); err != nil {
			return fmt.Errorf("cannot build index %s: %w", index.Final, err)
		}
	}
	for _, constraint := range recipe.Constraints {
		if err := s.Job.Enter(ctx, migrate.Verifying, 0, 0); err != nil {
			return err
		}
		err := addConstraint(ctx, s, recipe.Table, constraint)
		if postgres.Code(err) == postgres.CheckViolation && constraint.ProvesNotNull() {
			err = postgres.Foreseen(postgres.NotNullViolation, err)
		}
		if err != nil {
			return fmt.Errorf("cannot add constraint %s: %w", constraint.Final, err)
		}
	}
	return nil
}

// BuildAfterCommit makes the indexes of a recipe and gives them their names, unless they have those.
func BuildAfterCommit(ctx context.Context, s *session.Session, recipe *plan.Concurrent) error {
	const namedSQL = `SELECT true FROM pg_catalog.pg_class WHERE relname = $2 AND relnamespace = (
		SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = (pg_catalog.parse_ident($1))[1])`
	first := recipe.Indexes[0]
	named, err := postgres.Holds(ctx, s.Conn, namedSQL, first.Name, first.Final)
	if err != nil || named {
		return err
	}
	if err := Prepare(ctx, s, recipe); err != nil {
		return err
	}
	return s.Retry(ctx, func(a *session.Attempt) error { return a.Run(ctx, recipe.Finish...) })
}

// CheckNoOrphans fails if one of some queries finds a row that a foreign key would refuse.
func CheckNoOrphans(ctx context.Context, q postgres.Querier, queries []string) error {
	for _, query := range queries {
		found, err := postgres.Texts(ctx, q, query)
		if err != nil {
			return postgres.Explained(err)
		}
		if len(found) > 0 {
			return postgres.Foreseen(postgres.ForeignKeyViolation, errors.New(found[0]))
		}
	}
	return nil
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
