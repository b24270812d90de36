package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// tidyLocked does whatever the catalog shows to be left of step 4.
func (h *shadow) tidyLocked(ctx context.Context) error {
	left, err := h.readLeftovers(ctx)
	if err != nil {
		return err
	}
	packets, err := h.tidySQL(ctx, left)
	if err == nil {
		err = runAll(ctx, h.admin, neutralText, "SET foreign_key_checks = 0")
	}
	for i := 0; i < len(packets) && err == nil; i++ {
		err = runAll(ctx, h.admin, packets[i])
	}
	if err != nil {
		return fmt.Errorf("%s has its new definition, but its triggers and foreign keys cannot be given their names: %w", h.table(), err)
	}
	return nil
}

// complete tidies up after a swap. An abort is too late to stop it.
func (c *crew) complete(ctx context.Context) error {
	if !c.members[0].Swapped {
		untidy := false
		for _, h := range c.members {
			left, err := h.readLeftovers(ctx)
			if err != nil {
				return err
			}
			untidy = untidy || !left.none(h.Before.Triggers)
		}
		if untidy {
			if err := c.job.Retry(ctx, func() error { return c.tidy(ctx) }, wait.Sleep); err != nil {
				return err
			}
		}
		if err := c.record(ctx, func(s *rebuildState) { s.Swapped = true }); err != nil {
			return err
		}
	}
	if err := c.job.Enter(ctx, migrate.Tidying, 0, 0); err != nil {
		return err
	}
	return c.each(ctx, (*shadow).retire)
}

// retire removes the old table, and what served the rebuild.
func (h *shadow) retire(ctx context.Context) error {
	if h.KeepOld {
		h.job.Tell("the old table is kept as " + h.Old.String())
		if err := h.dropHooks(ctx, 'b'); err != nil {
			return err
		}
		if err := h.freeCheckNames(ctx); err != nil {
			return err
		}
	} else if err := h.ddl(ctx, "DROP TABLE IF EXISTS "+h.Old.SQL(), h.Old); err != nil {
		return fmt.Errorf("%s has its new definition, but the old table %s cannot be dropped: %w", h.table(), h.Old, err)
	}
	if err := h.dropKeyLog(ctx); err != nil {
		return err
	}
	return h.dropPrivate(ctx)
}

func (c *crew) tidy(ctx context.Context) error {
	err := c.lock(ctx, func(h *shadow) ([]syntax.Name, []string) { return []syntax.Name{h.Old}, nil })
	if err == nil {
		err = c.each(context.WithoutCancel(ctx), (*shadow).tidyLocked)
	}
	return errors.Join(err, c.resetAdmin(context.WithoutCancel(ctx)))
}

// leftovers is what step 4 of the swap has to deal with.
type leftovers struct {
	oldKeys     []mysql.ForeignKey // to and from the old table
	oldTriggers []string
	keys        []string // the foreign keys' stand-ins
	triggers    []string // the new table's
	// address are the statements that drop what it has left of its address.
	address []string
}

func (l leftovers) none(want []mysql.Trigger) bool {
	return len(l.oldKeys)+len(l.oldTriggers)+len(l.keys)+len(l.address) == 0 &&
		slices.EqualFunc(l.triggers, want, func(name string, t mysql.Trigger) bool { return name == t.Name })
}

// afterRename foretells the leftovers, so that step 4 can be sent along with step 3.
func (h *shadow) afterRename() leftovers {
	l := leftovers{oldKeys: h.keysOf(h.Before)[len(h.Before.Parents):]}
	for _, fk := range h.Before.Parents {
		fk.Child, fk.Name = h.Old, renamedWith(fk.Name, "_ibfk_", h.table(), h.Old)
		l.oldKeys = append(l.oldKeys, fk)
	}
	for i := range h.keysOf(h.After) {
		l.keys = append(l.keys, h.standIn('k', i))
	}
	for i, trigger := range h.Before.Triggers {
		l.oldTriggers, l.triggers = append(l.oldTriggers, trigger.Name), append(l.triggers, h.standIn('t', i))
	}
	return l
}

func (h *shadow) readLeftovers(ctx context.Context) (l leftovers, err error) {
	l.oldKeys, err = h.db.ForeignKeys(ctx, h.Old)
	if err != nil {
		return l, err
	}
	keys, err := h.db.ForeignKeys(ctx, h.table())
	if err != nil {
		return l, err
	}
	for _, fk := range keys {
		if strings.HasPrefix(fk.Name, h.standInPrefix()) {
			l.keys = append(l.keys, fk.Name)
		}
	}
	l.oldTriggers, err = h.db.TriggerNames(ctx, h.Old)
	if err != nil {
		return l, err
	}
	l.oldTriggers = slices.DeleteFunc(l.oldTriggers, h.isOurs)
	l.triggers, err = h.db.TriggerNames(ctx, h.table())
	if err != nil {
		return l, err
	}
	now, err := h.db.Definition(ctx, h.table())
	var columns []string
	for _, c := range now.Columns {
		if strings.HasPrefix(c.Name, addressName) {
			columns = append(columns, "DROP COLUMN "+syntax.Ident(c.Name))
		}
	}
	if hasItem(now.Indexes, addressName) {
		l.address = []string{alterSQL(h.table(), []string{"DROP INDEX " + addressName}, inPlace)}
	}
	if columns != nil {
		l.address = append(l.address, alterSQL(h.table(), columns, inPlace))
	}
	return l, err
}

// tidySQL gives step 4 as packets, at least one. The first needs foreign_key_checks off.
func (h *shadow) tidySQL(ctx context.Context, l leftovers) ([]string, error) {
	keys, standIns := []mysql.ForeignKey{}, map[syntax.Name]string{}
	for i, fk := range h.keysOf(h.After) {
		if slices.Contains(l.keys, h.standIn('k', i)) {
			keys, standIns[fk.Child.Sibling(fk.Name)] = append(keys, fk), h.standIn('k', i)
		}
	}
	packets := []string{packet(slices.Concat(dropKeysSQL(l.oldKeys), l.address, perChild(keys, func(fk mysql.ForeignKey) []string {
		return []string{"DROP FOREIGN KEY " + syntax.Ident(standIns[fk.Child.Sibling(fk.Name)]), fk.Add()}
	}))...)}
	for i := range h.Before.Triggers {
		sql, err := h.renameTriggerSQL(ctx, l, i)
		if err != nil {
			return nil, err
		}
		packets = append(packets, sql)
	}
	return packets, nil
}

// renameTriggerSQL replaces one stand-in, in one packet.
func (h *shadow) renameTriggerSQL(ctx context.Context, l leftovers, i int) (string, error) {
	trigger, table := h.Before.Triggers[i], h.table()
	drop := func(name string, present []string) string {
		if !slices.Contains(present, name) {
			return ""
		}
		return "DROP TRIGGER " + table.Sibling(name).SQL()
	}
	dropOld, dropStandIn := drop(trigger.Name, l.oldTriggers), drop(h.standIn('t', i), l.triggers)
	if slices.Contains(l.triggers, trigger.Name) {
		return packet(neutralText, dropStandIn), nil
	}
	precedes := ""
	if i+1 < len(h.Before.Triggers) && h.Before.Triggers[i+1].When == trigger.When {
		precedes = h.standIn('t', i+1)
	}
	create, err := createTriggerSQL(ctx, h.db, trigger, trigger.Name, table, precedes, string(trigger.Body))
	if h.Settings.MariaDB { // its text may not name the database, and its stand-in does not fall silent
		return packet(neutralText, "USE "+syntax.Ident(table.Schema), dropOld, dropStandIn, create), err
	}
	if syntax.IsBlock(string(trigger.Body), trigger.Mode()) {
		return packet(neutralText, dropOld, create, neutralText, dropStandIn), err
	}
	// Any other body would keep the semicolon after it, so it must end its packet.
	return packet(neutralText, dropOld, dropStandIn, create), err
}
