package swap

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// Finish does what is left of step 4 after the RENAME, and drops the old tables and all that has
// served the rebuild. An abort is too late to stop it.
func (s *Swapper) Finish(ctx context.Context) error {
	if !s.group.Specs[0].Swapped {
		if err := s.ensureNames(ctx); err != nil {
			return err
		}
		if err := s.group.Record(ctx, func(r *spec.Rebuild) { r.Swapped = true }); err != nil {
			return err
		}
	}
	if err := s.group.Job.Enter(ctx, migrate.Tidying, 0, 0); err != nil {
		return err
	}
	for _, t := range s.group.Tables {
		if err := s.cleanUp(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// ensureNames does step 4, and takes the locks for it only if any of it is left.
func (s *Swapper) ensureNames(ctx context.Context) error {
	done := true
	for _, t := range s.group.Tables {
		left, err := readLeftovers(ctx, s.group, t)
		if err != nil {
			return err
		}
		done = done && left.none()
	}
	if done {
		return nil
	}
	oldTable := func(t *shadow.Table) ([]syntax.Name, []string) { return []syntax.Name{t.Spec.Old}, nil }
	restore := func(ctx context.Context) error { return restoreNames(ctx, s.group) }
	return s.group.Job.Retry(ctx, func() error { return underLocks(ctx, s.group, oldTable, restore) }, wait.Sleep)
}

func (s *Swapper) cleanUp(ctx context.Context, t *shadow.Table) error {
	dispose := s.dropOld
	if t.Spec.KeepOld {
		dispose = s.keepOld
	}
	if err := dispose(ctx, t); err != nil {
		return err
	}
	if err := capture.DropKeyLog(ctx, s.group, t); err != nil {
		return err
	}
	return t.DropPrivateSchema(ctx)
}

func (s *Swapper) dropOld(ctx context.Context, t *shadow.Table) error {
	old := t.Spec.Old
	if err := s.group.Admin.Run(ctx, "DROP TABLE IF EXISTS "+old.SQL(), old); err != nil {
		return fmt.Errorf("%s has its new definition, but the old table %s cannot be dropped: %w", t.Source(), old, err)
	}
	return nil
}

// keepOld takes from the old table the bridge's triggers, and the checks whose names the new one needs.
func (s *Swapper) keepOld(ctx context.Context, t *shadow.Table) error {
	r := t.Spec
	s.group.Job.Tell("the old table is kept as " + r.Old.String())
	if err := t.DropTriggers(ctx, spec.BridgeTrigger); err != nil {
		return err
	}
	if len(r.Renamed) == 0 {
		return nil
	}
	old, err := s.group.DB.Definition(ctx, r.Old)
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	if err != nil {
		return err
	}
	var drops []string
	for _, check := range old.Checks {
		if slices.ContainsFunc(r.Renamed, func(renamed spec.RenamedCheck) bool { return strings.EqualFold(renamed.Name, check.Name) }) {
			drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
		}
	}
	return s.group.Admin.Run(ctx, ddl.Alter(r.Old, drops, ddl.InPlace), r.Old)
}
