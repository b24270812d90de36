package capture

import (
	"fmt"
	"strconv"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// trigger is an AFTER trigger of instep's on one of the user's tables.
type trigger struct {
	table       syntax.Name
	name, event string
	log         syntax.Name // the table that it writes to
	statements  string      // its body, each with a semicolon
}

// triggerDesign gives each table that matters at most one trigger for each event.
type triggerDesign struct {
	rebuild  *spec.Rebuild
	triggers []*trigger
}

func designTriggers(table *shadow.Table, watches []*watch) []*trigger {
	d := &triggerDesign{rebuild: table.Spec}
	d.logOwnRows(table.Source(), table.Mapping.Key)
	for i, w := range watches {
		if parentExists := len(w.columns) == len(w.fk.ParentColumns); parentExists {
			d.logParentRows(i, w)
		}
	}
	return d.triggers
}

func (d *triggerDesign) logOwnRows(table syntax.Name, key []mysql.Column) {
	old, now := loggedKey("OLD", key), loggedKey("NEW", key)
	t := d.triggerFor(table, "INSERT")
	t.statements += t.insertEntry("k", now)
	t = d.triggerFor(table, "UPDATE")
	t.statements += t.insertEntry("k", old) + ifThen(old+" <> "+now, t.insertEntry("k", now))
	t = d.triggerFor(table, "DELETE")
	t.statements += t.insertEntry("k", old)
}

// logParentRows serves the watch with that number.
func (d *triggerDesign) logParentRows(number int, w *watch) {
	old, now := loggedKey("OLD", w.columns), loggedKey("NEW", w.columns)
	logOld := func(t *trigger) string {
		if w.inShadow == nil {
			return t.insertEntry("s", "''")
		}
		return t.insertEntry("o"+strconv.Itoa(number)+":", old)
	}
	if w.onDelete {
		t := d.triggerFor(w.fk.Parent, "DELETE")
		t.statements += ifThen(notNull("OLD", w.columns), logOld(t))
	}
	if w.onUpdate {
		t := d.triggerFor(w.fk.Parent, "UPDATE")
		logNew := ""
		if w.inShadow != nil && w.movesKey {
			logNew = ifThen(notNull("NEW", w.columns), t.insertEntry("n"+strconv.Itoa(number)+":", now))
		}
		t.statements += ifThen(notNull("OLD", w.columns)+" AND "+old+" <> "+now, logOld(t)+logNew)
	}
}

// triggerFor returns the trigger for an event on a table, and adds it if there is none yet.
func (d *triggerDesign) triggerFor(table syntax.Name, event string) *trigger {
	for _, t := range d.triggers {
		if t.table == table && t.event == event {
			return t
		}
	}
	n := len(d.triggers)
	t := &trigger{table: table, name: d.rebuild.ObjectName(spec.CaptureTrigger, n), event: event, log: d.rebuild.KeyLog}
	if d.rebuild.Settings.MariaDB && n > 0 {
		t.log.Name += strconv.Itoa(n)
	}
	d.triggers = append(d.triggers, t)
	return t
}

func (t *trigger) insertEntry(kind, key string) string {
	return "INSERT INTO " + t.log.SQL() + " (entry, id) VALUES (CONCAT('" + kind + "', " + key + "), " +
		"CONCAT(UTC_TIMESTAMP(6), UNHEX(SHA2(CONCAT(CONNECTION_ID(), entry), 224)))) ON DUPLICATE KEY UPDATE id = id; "
}

func ifThen(condition, statements string) string {
	return "IF " + condition + " THEN " + statements + "END IF; "
}

// notNull is the condition that a key has no NULL, so that rows can refer to it.
func notNull(row string, columns []mysql.Column) string {
	return rowkey.New(row, columns).Each(" AND ", func(_ int, c rowkey.Column) string { return c.Ref + " IS NOT NULL" })
}

// loggedKey is a row's key as a session in UTC would print it, whatever the writer's time zone.
func loggedKey(row string, columns []mysql.Column) string {
	ks := rowkey.New(row, columns)
	for i, c := range ks {
		if spec.IsTimestamp(c.Def) {
			ks[i].Ref = fmt.Sprintf("IF(UNIX_TIMESTAMP(%[1]s) > 0, "+
				"CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(%[1]s) SECOND), '0000-00-00 00:00:00')", c.Ref)
		}
	}
	return ks.Expr()
}
