package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// recover leaves no swap half done. It completes the rebuild if the RENAME has happened, and
// otherwise finds the shadow, if there is one, and disarms it.
func (h *shadow) recover(ctx context.Context) (completed, found bool, err error) {
	if err := h.resetAdmin(ctx); err != nil {
		return false, false, err
	}
	if swapped, err := h.isSwapped(ctx); err != nil {
		return false, false, err
	} else if swapped {
		return true, false, h.complete(ctx)
	}
	if found, err = h.locate(ctx); found {
		err = h.disarm(ctx)
	}
	return false, found, err
}

// undo removes the shadow, or completes the rebuild if it has been swapped.
func (h *shadow) undo(ctx context.Context) error {
	completed, found, err := h.recover(ctx)
	if completed || err != nil {
		return err
	}
	if found {
		if err := h.ddl(ctx, "DROP TABLE IF EXISTS "+h.at.SQL(), h.at); err != nil {
			return err
		}
	}
	if err := h.dropPrivate(ctx); err != nil {
		return err
	}
	if err := h.restoreChecks(ctx); err != nil {
		return err
	}
	return h.job.SaveInFlight(ctx, nil)
}

func (h *shadow) dropPrivate(ctx context.Context) error {
	if h.Private == "" {
		return nil
	}
	return h.ddl(ctx, "DROP DATABASE IF EXISTS "+syntax.Ident(h.Private))
}

// disarm removes the stand-ins of a swap that stopped before its RENAME. The children's go
// first, since they refuse rows whose parent has not reached the shadow.
func (h *shadow) disarm(ctx context.Context) error {
	if !h.Armed {
		return nil
	}
	if err := mysql.Run(ctx, h.admin, neutralText); err != nil {
		return err
	}
	keys, err := h.db.ForeignKeys(ctx, h.at)
	if err != nil {
		return err
	}
	slices.Reverse(keys)
	statements := dropKeysSQL(slices.DeleteFunc(keys, func(fk mysql.ForeignKey) bool { return !strings.HasPrefix(fk.Name, h.standInPrefix()) }))
	triggers, err := h.db.TriggerNames(ctx, h.at)
	if err != nil {
		return err
	}
	for _, name := range triggers {
		statements = append(statements, "DROP TRIGGER "+h.at.Sibling(name).SQL())
	}
	for _, sql := range statements {
		if err := h.ddl(ctx, sql, neighbours(h.change)...); err != nil {
			return fmt.Errorf("cannot remove what an interrupted swap of %s left: %w", h.table(), err)
		}
	}
	return nil
}

// restoreChecks gives back the checks that the table gave up in a swap that was cut short and is
// now abandoned. Enforcing them again takes a rebuild, which is left to the user.
func (h *shadow) restoreChecks(ctx context.Context) error {
	if !h.Armed || h.Private == "" {
		return nil
	}
	now, err := h.db.Definition(ctx, h.table())
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	var adds, enforce []string
	for _, check := range h.sharedChecks() {
		if hasItem(now.Checks, check.Name) {
			continue
		}
		sql, wasOff := strings.CutSuffix(check.Constraint(), " NOT ENFORCED")
		if adds = append(adds, "ADD "+sql+" NOT ENFORCED"); !wasOff {
			enforce = append(enforce, "ALTER CHECK "+syntax.Ident(check.Name)+" ENFORCED")
		}
	}
	if err == nil {
		err = h.ddl(ctx, alterSQL(h.table(), adds, inPlace), h.table())
	}
	if err == nil && len(enforce) > 0 {
		h.job.Damage = "the unfinished swap has left checks of " + h.table().String() + " NOT ENFORCED; to mend that, apply: " + alterSQL(h.table(), enforce)
	}
	return err
}

// locate finds the shadow, which a swap attempt may have moved out of its private schema.
func (h *shadow) locate(ctx context.Context) (found bool, err error) {
	if h.Private != "" {
		h.at.Schema = h.Private
		if found, err = h.db.Exists(ctx, h.at); found || err != nil || !h.Armed {
			return found, err
		}
	}
	h.at = h.Shadow
	return h.db.Exists(ctx, h.at)
}
