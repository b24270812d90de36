package alter

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

const (
	inPlace = "ALGORITHM = INPLACE"
	// neutralText undoes the settings that a trigger was created under.
	neutralText = "SET NAMES utf8mb4, sql_mode = ''"
)

// standIn names the temporary twin of a trigger ('t') or foreign key ('k').
func (s *rebuildState) standIn(kind byte, i int) string {
	return s.standInPrefix() + string(kind) + strconv.Itoa(i)
}

func (s *rebuildState) standInPrefix() string { return "instep_" + s.Token + "_" }

// keepIndexes gives clauses that change nothing that shows. They stop the server from treating an
// index as one that it made for a foreign key, which it would build anew for another such key.
func keepIndexes(names []string) []string {
	clauses := make([]string, len(names))
	for i, name := range names {
		clauses[i] = "RENAME INDEX " + syntax.Ident(name) + " TO " + syntax.Ident(name)
	}
	return clauses
}

// perChild gives one in-place ALTER for each table among the keys' children.
func perChild(keys []mysql.ForeignKey, clauses func(mysql.ForeignKey) []string) []string {
	var statements []string
	for i, first := range keys {
		if slices.IndexFunc(keys, func(fk mysql.ForeignKey) bool { return fk.Child == first.Child }) < i {
			continue
		}
		var all []string
		for _, fk := range keys[i:] {
			if fk.Child == first.Child {
				all = append(all, slices.DeleteFunc(clauses(fk), func(c string) bool { return slices.Contains(all, c) })...)
			}
		}
		statements = append(statements, alterSQL(first.Child, all, inPlace))
	}
	return statements
}

// addKeysSQL adds foreign keys without touching a row or an index. It needs foreign_key_checks off.
func addKeysSQL(keys []mysql.ForeignKey) []string {
	return perChild(keys, func(fk mysql.ForeignKey) []string { return append(keepIndexes(fk.Indexes), fk.Add()) })
}

func dropKeysSQL(keys []mysql.ForeignKey) []string {
	return perChild(keys, func(fk mysql.ForeignKey) []string { return []string{"DROP FOREIGN KEY " + syntax.Ident(fk.Name)} })
}

// armSQL gives steps 2 and 3 of the swap. The table gives up its checks as late as it can, since
// they cannot be put back if a later statement fails.
func (h *shadow) armSQL(ctx context.Context) (string, error) {
	keys, err := h.standInKeys(ctx)
	if err != nil {
		return "", err
	}
	_, statements := h.addressSQL(&h.change, h.at, nil)
	statements = append(statements, addKeysSQL(keys)...)
	if h.at != h.Shadow {
		now, err := h.db.Definition(ctx, h.table())
		if err != nil {
			return "", err
		}
		var drops []string
		for _, check := range h.sharedChecks() {
			if hasItem(now.Checks, check.Name) {
				drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
			}
		}
		// Before the triggers: a table that has any cannot change its schema.
		statements = append(statements, alterSQL(h.table(), drops, inPlace), "RENAME TABLE "+h.at.SQL()+" TO "+h.Shadow.SQL())
	}
	for i, trigger := range h.Before.Triggers {
		create, err := createTriggerSQL(ctx, h.db, trigger, h.standIn('t', i), h.Shadow, "", h.standInBody(trigger, i))
		if err != nil {
			return "", err
		}
		statements = append(statements, create, neutralText)
	}
	return packet(append(statements, "RENAME TABLE "+h.table().SQL()+" TO "+h.Old.SQL()+", "+h.Shadow.SQL()+" TO "+h.table().SQL())...), nil
}

// standInKeys returns the new table's foreign keys as they must be on and to the shadow.
func (h *shadow) standInKeys(ctx context.Context) ([]mysql.ForeignKey, error) {
	// The children's indexes as they are now: they may have changed since the rehearsal.
	children, err := h.db.Children(ctx, h.table())
	keys := h.After.ForeignKeys()
	for i, fk := range keys {
		j := slices.IndexFunc(children, func(now mysql.ForeignKey) bool { return now.Child == fk.Child && now.Name == fk.Name })
		if j >= 0 {
			fk.Indexes = children[j].Indexes
		}
		if fk.Child == h.table() {
			fk.Child, fk.Indexes = h.at, mysql.Supporting(h.After.Indexes, fk.Columns)
		}
		if fk.Parent == h.table() {
			fk.Parent = h.at
		}
		fk.Name = h.standIn('k', i)
		keys[i] = fk
	}
	return keys, err
}

// standInBody wraps a trigger's body. Where the real trigger can be made before its stand-in is
// dropped, the stand-in falls silent while the table has both.
func (h *shadow) standInBody(trigger mysql.Trigger, i int) string {
	body := strings.TrimSuffix(string(trigger.Body), ";") + "\n;"
	if !syntax.IsBlock(string(trigger.Body), trigger.Mode()) {
		return "BEGIN " + body + " END"
	}
	return fmt.Sprintf("BEGIN IF (SELECT COUNT(*) FROM information_schema.triggers WHERE event_object_schema = %s AND event_object_table = %s "+
		"AND trigger_name IN (%s, %s)) < 2 THEN %s END IF; END",
		syntax.Literal(h.table().Schema), syntax.Literal(h.table().Name), syntax.Literal(trigger.Name), syntax.Literal(h.standIn('t', i)), body)
}

// createTriggerSQL gives the statements that create a trigger under the settings that it had.
// They leave those settings on, and end in the body.
func createTriggerSQL(ctx context.Context, db *mysql.DB, t mysql.Trigger, name string, table syntax.Name, precedes, body string) (string, error) {
	head := "CREATE DEFINER = " + mysql.Account(t.Definer) + " TRIGGER " + table.Sibling(name).SQL() + " " + t.When + " ON " + table.SQL() + " FOR EACH ROW "
	if precedes != "" {
		head += "PRECEDES " + syntax.Ident(precedes) + " "
	}
	if !strings.HasPrefix(t.Charset, "utf8") && strings.ContainsFunc(head, func(r rune) bool { return r > '~' }) {
		row, err := mysql.QueryRow(ctx, db, "SELECT CAST(CONVERT("+syntax.Literal(head)+" USING "+syntax.Ident(t.Charset)+") AS BINARY)")
		if err != nil {
			return "", err
		}
		head = row.Text(0)
	}
	if strings.HasSuffix(body, ";") {
		body += " DO 0" // the server keeps a final semicolon only if a statement follows
	}
	return fmt.Sprintf("SET sql_mode = %s, character_set_client = %s, collation_connection = %s; %s%s",
		syntax.Literal(t.SQLMode), syntax.Literal(t.Charset), syntax.Literal(t.Collation), head, body), nil
}

// leftovers is what step 4 of the swap has to deal with.
type leftovers struct {
	oldKeys     []mysql.ForeignKey // to and from the old table
	oldTriggers []string
	keys        []string // the foreign keys' stand-ins
	triggers    []string // the new table's
}

func (l leftovers) none(want []mysql.Trigger) bool {
	return len(l.oldKeys)+len(l.oldTriggers)+len(l.keys) == 0 &&
		slices.EqualFunc(l.triggers, want, func(name string, t mysql.Trigger) bool { return name == t.Name })
}

// afterRename foretells the leftovers, so that step 4 can be sent along with step 3.
func (h *shadow) afterRename() leftovers {
	l := leftovers{oldKeys: slices.Clone(h.Before.Children)}
	for _, fk := range h.Before.Parents {
		fk.Child, fk.Name = h.Old, renamedWith(fk.Name, "_ibfk_", h.table(), h.Old)
		l.oldKeys = append(l.oldKeys, fk)
	}
	for i := range h.After.ForeignKeys() {
		l.keys = append(l.keys, h.standIn('k', i))
	}
	for i, trigger := range h.Before.Triggers {
		l.oldTriggers, l.triggers = append(l.oldTriggers, trigger.Name), append(l.triggers, h.standIn('t', i))
	}
	return l
}

func (h *shadow) readLeftovers(ctx context.Context) (l leftovers, err error) {
	if l.oldKeys, err = h.db.ForeignKeys(ctx, h.Old); err != nil {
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
	if l.oldTriggers, err = h.db.TriggerNames(ctx, h.Old); err != nil {
		return l, err
	}
	l.triggers, err = h.db.TriggerNames(ctx, h.table())
	return l, err
}

// tidySQL gives step 4 as packets, at least one. The first needs foreign_key_checks off.
func (h *shadow) tidySQL(ctx context.Context, l leftovers) ([]string, error) {
	keys, standIns := []mysql.ForeignKey{}, map[syntax.Name]string{}
	for i, fk := range h.After.ForeignKeys() {
		if slices.Contains(l.keys, h.standIn('k', i)) {
			keys, standIns[fk.Child.Sibling(fk.Name)] = append(keys, fk), h.standIn('k', i)
		}
	}
	packets := []string{packet(append(dropKeysSQL(l.oldKeys), perChild(keys, func(fk mysql.ForeignKey) []string {
		return []string{"DROP FOREIGN KEY " + syntax.Ident(standIns[fk.Child.Sibling(fk.Name)]), fk.Add()}
	})...)...)}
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
	if syntax.IsBlock(string(trigger.Body), trigger.Mode()) {
		return packet(neutralText, dropOld, create, neutralText, dropStandIn), err
	}
	// Any other body would keep the semicolon after it, so it must end its packet.
	return packet(neutralText, dropOld, dropStandIn, create), err
}
