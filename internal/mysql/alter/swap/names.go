package swap

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// leftovers is what step 4 has yet to deal with for one table.
type leftovers struct {
	table *shadow.Table

	oldKeys       []mysql.ForeignKey // to and from the old table
	oldTriggers   []string           // the user's, on the old table
	standInKeys   []string
	newTriggers   []string // all that the new table has
	dropLookupKey []string // the statements that drop what it has left of its lookup key
}

// restoreNames does whatever the catalog shows to be left of step 4. The swap's locks must be held.
func restoreNames(ctx context.Context, group *shadow.Group) error {
	for _, t := range group.Tables {
		left, err := readLeftovers(ctx, group, t)
		if err != nil {
			return err
		}
		if err := left.restoreNames(ctx, group); err != nil {
			return fmt.Errorf("%s has its new definition, but its triggers and foreign keys cannot be given their names: %w",
				t.Source(), err)
		}
	}
	return nil
}

// predictLeftovers says what the RENAME will leave, so that step 4 can be sent along with it.
func predictLeftovers(t *shadow.Table) *leftovers {
	r := t.Spec
	childKeys := t.KeysBefore()[len(r.Before.Parents):]
	left := &leftovers{table: t, oldKeys: childKeys}
	for _, fk := range r.Before.Parents {
		fk.Child = r.Old
		fk.Name = spec.RenamedWith(fk.Name, "_ibfk_", t.Source(), r.Old)
		left.oldKeys = append(left.oldKeys, fk)
	}
	for i := range t.KeysAfter() {
		left.standInKeys = append(left.standInKeys, r.ObjectName(spec.KeyStandIn, i))
	}
	for i, trigger := range r.Before.Triggers {
		left.oldTriggers = append(left.oldTriggers, trigger.Name)
		left.newTriggers = append(left.newTriggers, r.ObjectName(spec.TriggerStandIn, i))
	}
	return left
}

// readLeftovers asks the catalog, after the RENAME.
func readLeftovers(ctx context.Context, group *shadow.Group, t *shadow.Table) (_ *leftovers, err error) {
	db := group.DB
	left := &leftovers{table: t}
	left.oldKeys, err = db.ForeignKeys(ctx, t.Spec.Old)
	if err != nil {
		return nil, err
	}
	keys, err := db.ForeignKeys(ctx, t.Source())
	if err != nil {
		return nil, err
	}
	for _, fk := range keys {
		if strings.HasPrefix(fk.Name, t.Spec.ObjectPrefix()) {
			left.standInKeys = append(left.standInKeys, fk.Name)
		}
	}
	oldTriggers, err := db.TriggerNames(ctx, t.Spec.Old)
	if err != nil {
		return nil, err
	}
	left.oldTriggers = slices.DeleteFunc(oldTriggers, group.Specs.Owns)
	left.newTriggers, err = db.TriggerNames(ctx, t.Source())
	if err != nil {
		return nil, err
	}
	now, err := db.Definition(ctx, t.Source())
	if err != nil {
		return nil, err
	}
	left.dropLookupKey = dropLookupKeySQL(t.Source(), now)
	return left, nil
}

func dropLookupKeySQL(table syntax.Name, now syntax.Definition) []string {
	var statements, columns []string
	if syntax.HasItem(now.Indexes, spec.LookupKeyName) {
		statements = append(statements, ddl.Alter(table, []string{"DROP INDEX " + spec.LookupKeyName}, ddl.InPlace))
	}
	for _, c := range now.Columns {
		if strings.HasPrefix(c.Name, spec.LookupKeyName) {
			columns = append(columns, "DROP COLUMN "+syntax.Ident(c.Name))
		}
	}
	if columns != nil {
		statements = append(statements, ddl.Alter(table, columns, ddl.InPlace))
	}
	return statements
}

// none reports whether step 4 is done.
func (r *leftovers) none() bool {
	named := func(name string, t mysql.Trigger) bool { return name == t.Name }
	return len(r.oldKeys)+len(r.oldTriggers)+len(r.standInKeys)+len(r.dropLookupKey) == 0 &&
		slices.EqualFunc(r.newTriggers, r.table.Spec.Before.Triggers, named)
}

func (r *leftovers) restoreNames(ctx context.Context, group *shadow.Group) error {
	keys, triggers, err := r.restoreNamesSQL(ctx, group.DB)
	if err != nil {
		return err
	}
	settings := ddl.Packet(ddl.NeutralText, "SET foreign_key_checks = 0")
	return sendEach(ctx, group.Admin, append([]string{settings, keys}, triggers...))
}

// restoreNamesSQL gives step 4 as a packet for the foreign keys, which needs foreign_key_checks off, and one for each trigger.
func (r *leftovers) restoreNamesSQL(ctx context.Context, db *mysql.DB) (keys string, triggers []string, err error) {
	for i := range r.table.Spec.Before.Triggers {
		packet, err := r.restoreTriggerSQL(ctx, db, i)
		if err != nil {
			return "", nil, err
		}
		triggers = append(triggers, packet)
	}
	return r.restoreKeysSQL(), triggers, nil
}

func (r *leftovers) restoreKeysSQL() string {
	var keys []mysql.ForeignKey
	standIns := map[syntax.Name]string{} // by the real key's schema and name
	for i, fk := range r.table.KeysAfter() {
		if name := r.table.Spec.ObjectName(spec.KeyStandIn, i); slices.Contains(r.standInKeys, name) {
			keys = append(keys, fk)
			standIns[fk.Child.Sibling(fk.Name)] = name
		}
	}
	replace := ddl.PerChild(keys, func(fk mysql.ForeignKey) []string {
		return []string{"DROP FOREIGN KEY " + syntax.Ident(standIns[fk.Child.Sibling(fk.Name)]), fk.Add()}
	})
	return ddl.Packet(slices.Concat(ddl.DropKeys(r.oldKeys), r.dropLookupKey, replace)...)
}

// restoreTriggerSQL replaces the i-th stand-in with the real trigger, in one packet.
func (r *leftovers) restoreTriggerSQL(ctx context.Context, db *mysql.DB, i int) (string, error) {
	table := r.table.Source()
	rebuild := r.table.Spec
	triggers := rebuild.Before.Triggers
	trigger := triggers[i]
	dropIfIn := func(name string, present []string) string {
		if !slices.Contains(present, name) {
			return ""
		}
		return "DROP TRIGGER " + table.Sibling(name).SQL()
	}
	dropOld := dropIfIn(trigger.Name, r.oldTriggers)
	dropStandIn := dropIfIn(rebuild.ObjectName(spec.TriggerStandIn, i), r.newTriggers)
	if slices.Contains(r.newTriggers, trigger.Name) {
		return ddl.Packet(ddl.NeutralText, dropStandIn), nil
	}
	precedes := ""
	if i+1 < len(triggers) && triggers[i+1].When == trigger.When {
		precedes = rebuild.ObjectName(spec.TriggerStandIn, i+1)
	}
	create, err := ddl.CreateTrigger(ctx, db, trigger, trigger.Name, table, precedes, string(trigger.Body))
	switch {
	case err != nil:
		return "", err
	case rebuild.Settings.MariaDB: // its text may not name the database, and its stand-in would fire beside it
		return ddl.Packet(ddl.NeutralText, "USE "+syntax.Ident(table.Schema), dropOld, dropStandIn, create), nil
	case syntax.IsBlock(string(trigger.Body), trigger.Mode()):
		return ddl.Packet(ddl.NeutralText, dropOld, create, ddl.NeutralText, dropStandIn), nil
	}
	// Any other body would keep the semicolon after it, so it must end its packet.
	return ddl.Packet(ddl.NeutralText, dropOld, dropStandIn, create), nil
}
