package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// recover leaves no swap half done. It completes the rebuild if the RENAME has happened, and
// otherwise finds the shadows that there are, and disarms them.
func (c *crew) recover(ctx context.Context) (completed bool, found []*shadow, err error) {
	if err := c.resetAdmin(ctx); err != nil {
		return false, nil, err
	}
	if swapped, err := c.isSwapped(ctx); err != nil {
		return false, nil, err
	} else if swapped {
		return true, nil, c.complete(ctx)
	}
	found, err = c.locate(ctx)
	if err == nil {
		err = c.disarm(ctx, found, false)
	}
	return false, found, err
}

// undo removes the shadows, or completes the rebuild if it has been swapped.
func (c *crew) undo(ctx context.Context) error {
	completed, found, err := c.recover(ctx)
	if err != nil {
		return err
	}
	if !completed {
		if err := c.dropShadows(ctx, found); err != nil {
			return err
		}
	}
	if completed || c.members[0].Second {
		return giveUpCheckNames(ctx, c)
	}
	return c.job.SaveInFlight(ctx, nil)
}

// dropShadows removes all that a rebuild has made before its swap.
func (c *crew) dropShadows(ctx context.Context, found []*shadow) error {
	for _, h := range found {
		if err := c.ddl(ctx, "DROP TABLE IF EXISTS "+h.at.SQL(), h.at); err != nil {
			return err
		}
	}
	for _, step := range []func(*shadow, context.Context) error{(*shadow).dropKeyLog, (*shadow).dropPrivate, (*shadow).restoreChecks} {
		if err := c.each(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func (h *shadow) dropPrivate(ctx context.Context) error {
	if h.Private == "" {
		return nil
	}
	return h.ddl(ctx, "DROP DATABASE IF EXISTS "+syntax.Ident(h.Private))
}

// disarm removes the stand-ins of a swap that stopped before its RENAME.
func (c *crew) disarm(ctx context.Context, found []*shadow, locked bool) error {
	switch {
	case !c.members[0].Armed || len(found) == 0:
		return nil
	case c.db.IsMariaDB() && locked:
		return c.dismantle(ctx, found)
	case c.db.IsMariaDB():
		return c.job.Retry(ctx, func() error { return c.lockAndDismantle(ctx, found) }, wait.Sleep)
	}
	for _, h := range found {
		if err := h.dropStandIns(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *crew) lockAndDismantle(ctx context.Context, found []*shadow) error {
	err := c.lock(ctx, func(h *shadow) (shadows []syntax.Name, _ []string) {
		if slices.Contains(found, h) {
			shadows = []syntax.Name{h.at}
		}
		return shadows, nil
	})
	if err == nil {
		err = c.dismantle(context.WithoutCancel(ctx), found)
	}
	return errors.Join(err, c.resetAdmin(context.WithoutCancel(ctx)))
}

// dropStandIns drops the children's first, since they refuse rows whose parent has not reached the shadow.
func (h *shadow) dropStandIns(ctx context.Context) error {
	if err := mysql.Run(ctx, h.admin, neutralText); err != nil {
		return err
	}
	keys, err := h.db.ForeignKeys(ctx, h.at)
	if err != nil {
		return err
	}
	slices.Reverse(keys)
	statements := dropKeysSQL(slices.DeleteFunc(keys, func(fk mysql.ForeignKey) bool { return !h.isOurs(fk.Name) }))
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
		adds = append(adds, "ADD "+sql+" NOT ENFORCED")
		if !wasOff {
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

// locate returns the members whose shadows exist.
func (c *crew) locate(ctx context.Context) (found []*shadow, err error) {
	for _, h := range c.members {
		if exists, err := h.find(ctx); err != nil {
			return nil, err
		} else if exists {
			found = append(found, h)
		}
	}
	return found, nil
}

// find looks for the shadow, which a swap attempt may have moved out of its private schema.
func (h *shadow) find(ctx context.Context) (found bool, err error) {
	if h.Private != "" {
		h.at.Schema = h.Private
		found, err = h.db.Exists(ctx, h.at)
		if found || err != nil || !h.Armed {
			return found, err
		}
	}
	h.at = h.Shadow
	return h.db.Exists(ctx, h.at)
}
