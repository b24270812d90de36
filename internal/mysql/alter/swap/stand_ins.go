package swap

import (
	"context"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// standInKeys returns the new table's foreign keys as they must be on and to the shadow, in the order of KeysAfter.
func standInKeys(ctx context.Context, group *shadow.Group, t *shadow.Table) ([]mysql.ForeignKey, error) {
	// The children's indexes as they are now: they may have changed since the rehearsal.
	children, err := group.DB.Children(ctx, t.Source())
	if err != nil {
		return nil, err
	}
	keys := t.KeysAfter()
	for i, fk := range keys {
		if j := indexOfKey(children, fk); j >= 0 {
			fk.Indexes = children[j].Indexes
		}
		if fk.Child == t.Source() {
			fk.Child = t.Name
			fk.Indexes = mysql.Supporting(t.Spec.After.Indexes, fk.Columns)
		}
		if parent := group.Of(fk.Parent); parent != nil {
			fk.Parent = parent.Name
		}
		fk.Name = t.Spec.ObjectName(spec.KeyStandIn, i)
		keys[i] = fk
	}
	return keys, nil
}

// indexOfKey finds the foreign key that has the same child and name, or returns -1.
func indexOfKey(keys []mysql.ForeignKey, fk mysql.ForeignKey) int {
	return slices.IndexFunc(keys, func(other mysql.ForeignKey) bool { return other.Child == fk.Child && other.Name == fk.Name })
}

// standInTriggersSQL gives the shadow a stand-in for each of the table's triggers.
func standInTriggersSQL(ctx context.Context, db *mysql.DB, r *spec.Rebuild) ([]string, error) {
	var statements []string
	for i, trigger := range r.Before.Triggers {
		name := r.ObjectName(spec.TriggerStandIn, i)
		create, err := ddl.CreateTrigger(ctx, db, trigger, name, r.Shadow, "", standInBody(r, trigger, name))
		if err != nil {
			return nil, err
		}
		statements = append(statements, create, ddl.NeutralText)
	}
	return statements, nil
}

// standInBody wraps a trigger's body, so that it never runs twice for one write. On MariaDB the stand-in
// does nothing while the bridge writes. On MySQL, where the real trigger can be made before its stand-in
// is dropped, the stand-in does nothing while the table has both.
func standInBody(r *spec.Rebuild, trigger mysql.Trigger, name string) string {
	body := strings.TrimSuffix(string(trigger.Body), ";") + "\n;"
	if r.Settings.MariaDB {
		return "BEGIN IF NOT " + bridgeIsWriting + " THEN " + body + " END IF; END"
	}
	if !syntax.IsBlock(string(trigger.Body), trigger.Mode()) {
		return "BEGIN " + body + " END"
	}
	table := r.Before.Name
	count := "SELECT COUNT(*) FROM information_schema.triggers WHERE event_object_schema = " + syntax.Literal(table.Schema) +
		" AND event_object_table = " + syntax.Literal(table.Name) +
		" AND trigger_name IN (" + syntax.Literal(trigger.Name) + ", " + syntax.Literal(name) + ")"
	return "BEGIN IF (" + count + ") < 2 THEN " + body + " END IF; END"
}
