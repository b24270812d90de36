package swap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// bridge is the swap on MariaDB, which cannot RENAME under LOCK TABLES. The locks serve to build a
// bridge, with which the table and the shadow stay equal without instep:
//
//   - Steps 1 and 2 run under the locks. Step 2 also gives the table triggers that repeat each write on the shadow.
//   - Step 3, the RENAME, runs without them.
//   - Step 4 is left to Finish, which takes them again.
//
// While the bridge stands nothing may be replayed: a delete would cascade to the children.
//
// Removing the bridge needs the very lock that the RENAME may fail to get, so the bridge can outlast
// instep. It therefore refuses a row that does not fit the shadow only while the admin connection
// holds a named lock. Without that lock it lets the write pass, and the shadow is stale: there is
// then no RENAME until the bridge has been removed and every row compared.
type bridge struct{ group *shadow.Group }

// renameAttempts is how often the RENAME is tried before the bridge is given up.
const renameAttempts = 3

// storageIDs has each table's StorageID from before the bridge was built.
type storageIDs map[*shadow.Table]string

func (b bridge) swap(ctx context.Context, a *attempt) error {
	for _, t := range b.group.Tables {
		if err := b.createPlaceholders(ctx, t); err != nil {
			return err
		}
	}
	build, storage, err := b.buildSQL(ctx)
	if err != nil {
		return err
	}
	standing := false // the bridge is built, and the tables are not renamed
	err = a.stopWriters(ctx, func(sessions shadow.Sessions) error {
		if err := a.drainAndSend(ctx, sessions, []string{build}, b.remove); err != nil {
			return err
		}
		standing = true
		// The short timeouts stay, so that a frozen process loses the named lock too.
		err := b.group.Admin.Send(context.WithoutCancel(ctx), "UNLOCK TABLES", ddl.NeutralText, "SET foreign_key_checks = 1")
		if err != nil {
			return err
		}
		if err := b.rename(ctx, storage); err != nil {
			return err
		}
		standing = false
		return nil
	})
	switch {
	case err == nil:
		return b.checkOldTables(ctx, storage)
	case standing && ctx.Err() != nil:
		b.removeBeforeExit(context.WithoutCancel(ctx))
	case standing && errors.Is(err, migrate.ErrBlocked):
		if err := b.rollBack(ctx, b.group.Tables); err != nil {
			return needsRecovery(err)
		}
		return staleError{err}
	}
	return err
}

// staleError keeps an error's text and makes it a keyreplay.ErrStale too.
type staleError struct{ error }

func (e staleError) Unwrap() []error { return []error{e.error, keyreplay.ErrStale} }

// buildSQL gives step 2 as one packet.
func (b bridge) buildSQL(ctx context.Context) (string, storageIDs, error) {
	var triggers, keys []string
	storage := storageIDs{}
	for _, t := range b.group.Tables {
		ownTriggers, err := b.triggersSQL(ctx, t)
		if err != nil {
			return "", nil, err
		}
		ownKeys, err := b.keysSQL(ctx, t)
		if err != nil {
			return "", nil, err
		}
		storage[t], err = b.group.DB.StorageID(ctx, t.Spec.Before)
		if err != nil {
			return "", nil, err
		}
		triggers = append(triggers, ownTriggers...)
		keys = append(keys, ownKeys...)
	}
	takeLock := "DO GET_LOCK(" + b.group.Specs.BridgeLock() + ", 0)"
	return ddl.Packet(slices.Concat([]string{takeLock}, triggers, keys)...), storage, nil
}

// rename is step 3.
//
// No lock keeps other DDL out meanwhile, and any that had waited for the swap's locks runs first.
// So the tables are looked at before each attempt, and once more under their old names.
func (b bridge) rename(ctx context.Context, storage storageIDs) error {
	var tables []syntax.Name
	for _, t := range b.group.Tables {
		tables = append(tables, t.Source(), t.Name)
	}
	for attempt := 1; ; attempt++ {
		for _, t := range b.group.Tables {
			missed, err := b.missedDDL(ctx, t, t.Source(), storage[t])
			if err != nil {
				return err
			}
			if missed != "" {
				return shadow.ChangedMeanwhile(t.Source(), missed)
			}
		}
		err := b.group.Admin.Try(ctx, renameSQL(b.group), tables...)
		if !errors.Is(err, migrate.ErrBlocked) || attempt == renameAttempts {
			return err
		}
		if err := wait.Sleep(ctx, b.group.Job.Options.LockTimeout); err != nil {
			return err
		}
	}
}

// checkOldTables reports DDL that came between the last look and the RENAME, and keeps an old table that has had any.
func (b bridge) checkOldTables(ctx context.Context, storage storageIDs) error {
	for _, t := range b.group.Tables {
		missed, err := b.missedDDL(ctx, t, t.Spec.Old, storage[t])
		if err != nil {
			return err
		}
		if missed == "" {
			continue
		}
		t.Spec.KeepOld = true
		b.group.Job.Flaw(fmt.Errorf("another session changed %s just before it was swapped: %s\n"+
			"  the new table lacks that change, so make it again; the old one is kept as %s", t.Source(), missed, t.Spec.Old))
		if err := b.group.Save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// missedDDL describes DDL on the table, which now has this name, that the shadow has not had. It is "" if there was none.
func (b bridge) missedDDL(ctx context.Context, t *shadow.Table, name syntax.Name, storage string) (string, error) {
	now, err := b.group.DB.Table(ctx, name)
	if err != nil {
		return "", err
	}
	if now == nil {
		return "it is gone", nil
	}
	storageNow, err := b.group.DB.StorageID(ctx, now)
	if err != nil {
		return "", err
	}
	before := t.Spec.Before
	userTriggers := slices.DeleteFunc(now.Triggers, func(trigger mysql.Trigger) bool { return b.group.Specs.Owns(trigger.Name) })
	sameTrigger := func(x, y mysql.Trigger) bool {
		return x.Name == y.Name && x.When == y.When && bytes.Equal(x.Body, y.Body)
	}
	// The known children refer to the shadow by now.
	isNewChild := func(fk mysql.ForeignKey) bool {
		return !slices.ContainsFunc(b.group.Specs, func(r *spec.Rebuild) bool { return fk.Child == r.Before.Name || fk.Child == r.Old })
	}
	switch {
	case storageNow != storage:
		return "it was truncated, rebuilt or replaced", nil
	case !slices.EqualFunc(userTriggers, before.Triggers, sameTrigger):
		return "its triggers differ", nil
	case len(now.Parents) != len(before.Parents) || slices.ContainsFunc(now.Children, isNewChild):
		return "its foreign keys, or those that refer to it, differ", nil
	}
	now.Definition.ForeignKeys = before.Definition.ForeignKeys
	return syntax.Difference(before.Definition, now.Definition), nil
}

func (b bridge) rollBack(ctx context.Context, existing []*shadow.Table) error {
	return b.group.Job.Retry(ctx, func() error { return b.lockAndRemove(ctx, existing) }, wait.Sleep)
}

// removeBeforeExit makes one attempt. If that fails, the next run removes the bridge.
func (b bridge) removeBeforeExit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, ddl.CleanupTimeout)
	defer cancel()
	swapped, err := isSwapped(ctx, b.group)
	if err != nil || swapped {
		return
	}
	if err := b.group.CheckClaim(ctx); err != nil {
		return
	}
	_ = b.lockAndRemove(ctx, b.group.Tables)
}

func (b bridge) lockAndRemove(ctx context.Context, existing []*shadow.Table) error {
	shadows := func(t *shadow.Table) ([]syntax.Name, []string) {
		if !slices.Contains(existing, t) {
			return nil, nil
		}
		return []syntax.Name{t.Name}, nil
	}
	return underLocks(ctx, b.group, shadows, func(ctx context.Context) error { return b.remove(ctx, existing) })
}

// remove takes down what there is of the bridge. The foreign keys go back before the triggers go, and
// all under the swap's locks, since a shadow that is left behind must refuse nothing.
func (b bridge) remove(ctx context.Context, existing []*shadow.Table) error {
	var restoreKeys, dropKeys, dropTriggers []string
	for _, t := range existing {
		restore, err := b.restoreKeysSQL(ctx, t)
		if err != nil {
			return err
		}
		shadowKeys, err := b.group.DB.Parents(ctx, t.Name)
		if err != nil {
			return err
		}
		restoreKeys = append(restoreKeys, restore...)
		dropKeys = append(dropKeys, ddl.DropKeys(shadowKeys)...)
		dropTriggers = append(dropTriggers, dropBridgeTriggersSQL(t.Spec)...)
	}
	settings := []string{ddl.NeutralText, "SET foreign_key_checks = 0"}
	if err := b.group.Admin.Send(ctx, slices.Concat(settings, restoreKeys, dropKeys, dropTriggers)...); err != nil {
		return fmt.Errorf("cannot remove what an interrupted swap of %s left: %w", b.group, err)
	}
	return nil
}
