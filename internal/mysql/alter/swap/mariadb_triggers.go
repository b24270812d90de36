package swap

import (
	"context"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// badRowErrors are those by which a table refuses a row's values: NULL, a duplicate, a missing
// parent, a failed check, no partition for it, or a value that its type cannot hold.
const badRowErrors = "1048, 1062, 1586, 1452, 4025, 1526, 1118, 1264, 1265, 1292, 1365, 1366, 1367, 1406, 1416, 1690, 1918, 4078"

// bridgeIsWriting holds while a bridge's trigger writes to the shadow, whose stand-ins must then not
// fire. It goes by the statement's time, since a KILL QUERY could leave a flag set for good.
const bridgeIsWriting = "(@instep_bridging <=> UTC_TIMESTAMP(6))"

// bridgeEvents are in the order in which their triggers are made. No prefix of it lets a stale row refuse a write.
var bridgeEvents = []string{"DELETE", "UPDATE", "INSERT"}

// createPlaceholders makes triggers that only name the shadow. Without them, a statement that had given
// way to LOCK TABLES would meet the real ones unprepared, and fail with error 1146.
func (b bridge) createPlaceholders(ctx context.Context, t *shadow.Table) error {
	present, err := b.group.DB.TriggerNames(ctx, t.Source())
	if err != nil {
		return err
	}
	for i, event := range bridgeEvents {
		name := t.Spec.ObjectName(spec.BridgeTrigger, i)
		if slices.Contains(present, name) {
			continue
		}
		body := "IF 0 THEN DELETE FROM " + t.Name.SQL() + "; END IF"
		if err := b.group.Admin.AddTrigger(ctx, t.Source(), name, "AFTER "+event, body); err != nil {
			return err
		}
	}
	return nil
}

// triggersSQL gives the shadow its stand-ins, and replaces the placeholders with the bridge's triggers.
// Those fire before the user's, which may write a child of the row.
func (b bridge) triggersSQL(ctx context.Context, t *shadow.Table) ([]string, error) {
	statements, err := standInTriggersSQL(ctx, b.group.DB, t.Spec)
	if err != nil {
		return nil, err
	}
	writes := bridgeWrites(t)
	userTriggers := t.Spec.Before.Triggers
	for i, event := range bridgeEvents {
		name := t.Spec.ObjectName(spec.BridgeTrigger, i)
		trigger := mysql.Trigger{When: "AFTER " + event, SQLMode: t.Mapping.SQLMode, Charset: "utf8mb4", Collation: "utf8mb4_general_ci"}
		precedes := ""
		if j := slices.IndexFunc(userTriggers, func(user mysql.Trigger) bool { return user.When == trigger.When }); j >= 0 {
			precedes = userTriggers[j].Name
		}
		body := writes[event].body(b.group.Specs.BridgeLock())
		create, err := ddl.CreateTrigger(ctx, b.group.DB, trigger, name, t.Source(), precedes, body)
		if err != nil {
			return nil, err
		}
		statements = append(statements, "DROP TRIGGER "+t.Source().Sibling(name).SQL(), create, ddl.NeutralText)
	}
	return statements, nil
}

// dropBridgeTriggersSQL drops the bridge's triggers, last first, and then the stand-ins.
func dropBridgeTriggersSQL(r *spec.Rebuild) []string {
	drop := func(kind spec.ObjectKind, i int) string {
		return "DROP TRIGGER IF EXISTS " + r.Before.Name.Sibling(r.ObjectName(kind, i)).SQL()
	}
	var statements []string
	for i := range slices.Backward(bridgeEvents) {
		statements = append(statements, drop(spec.BridgeTrigger, i))
	}
	for i := range r.Before.Triggers {
		statements = append(statements, drop(spec.TriggerStandIn, i))
	}
	return statements
}

// bridgeWrite is how a trigger repeats one kind of write on the shadow.
type bridgeWrite struct {
	exact string
	// fallback runs if the row does not fit and instep is gone. It keeps only the keys right, since the
	// shadow enforces the foreign keys.
	fallback string
}

// body is the trigger's. Lock is the named lock that instep holds while it is there.
func (w bridgeWrite) body(lock string) string {
	return "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN SET @instep_bridging = NULL; RESIGNAL; END; " +
		"SET @instep_bridging = UTC_TIMESTAMP(6); " +
		"BEGIN DECLARE EXIT HANDLER FOR " + badRowErrors +
		" BEGIN IF IS_USED_LOCK(" + lock + ") THEN RESIGNAL; END IF; " + w.fallback + "; END; " +
		w.exact + "; END; " +
		"SET @instep_bridging = NULL; END"
}

// bridgeWrites gives the write for each of bridgeEvents.
func bridgeWrites(t *shadow.Table) map[string]*bridgeWrite {
	columns, values := t.InsertValues("NEW")
	setAll, setKeys := assignments(t, values)
	where := " WHERE " + t.ShadowKey().Joins(rowkey.New("OLD", t.Mapping.Key))
	update := "UPDATE " + t.Name.SQL() + " SET "
	into := " INTO " + t.Name.SQL() + " (" + syntax.Idents(columns) + ") VALUES (" + strings.Join(values, ", ") + ")"
	const unchecked = "SET STATEMENT check_constraint_checks = 0"
	writes := map[string]*bridgeWrite{
		"DELETE": {exact: "DELETE FROM " + t.Name.SQL() + where, fallback: "DO 0"},
		"UPDATE": {exact: update + setAll + where, fallback: unchecked + " FOR " + update + setKeys + where},
		"INSERT": {exact: "INSERT" + into, fallback: unchecked + ", foreign_key_checks = 0 FOR INSERT IGNORE" + into},
	}
	if t.Spec.ZoneDependent() != "" {
		for _, w := range writes {
			w.exact = "SET STATEMENT time_zone = " + syntax.Literal(t.Mapping.TimeZone) + " FOR " + w.exact
		}
	}
	// A row that the shadow lacks has nothing to stop the delete of its parent, which would then cascade to it.
	// So with such a key, a write fails if its fallback does.
	if slices.ContainsFunc(t.Spec.Before.Parents, func(fk mysql.ForeignKey) bool { return !fk.ActsOnDelete() }) {
		writes["INSERT"].fallback += "; IF ROW_COUNT() = 0 THEN RESIGNAL; END IF"
		return writes
	}
	for _, w := range writes {
		w.fallback = "BEGIN DECLARE EXIT HANDLER FOR " + badRowErrors + " BEGIN END; " + w.fallback + "; END"
	}
	return writes
}

// assignments gives the SET list of an UPDATE of the shadow, for all columns and for only those in a key.
// Values has one for each of the mapping's fills.
func assignments(t *shadow.Table, values []string) (all, keys string) {
	keyColumns := t.SourceKey().Names()
	for _, fk := range t.Spec.Before.ForeignKeys() {
		if fk.Child == t.Source() {
			keyColumns = append(keyColumns, fk.Columns...)
		}
		if fk.Parent == t.Source() {
			keyColumns = append(keyColumns, fk.ParentColumns...)
		}
	}
	var setAll, setKeys []string
	for i, f := range t.Mapping.Fills {
		if f.Constant != "" {
			continue
		}
		assignment := syntax.Ident(f.To.Name) + " = " + values[i]
		setAll = append(setAll, assignment)
		if spec.Overlap(keyColumns, []string{f.From.Name}) {
			setKeys = append(setKeys, assignment)
		}
	}
	if setKeys == nil { // the key is generated
		setKeys = setAll
	}
	return strings.Join(setAll, ", "), strings.Join(setKeys, ", ")
}
