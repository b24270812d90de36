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

// standIn names the temporary twin of a trigger ('t') or foreign key ('k').
func (s *rebuildState) standIn(kind byte, i int) string {
	return s.standInPrefix() + string(kind) + strconv.Itoa(i)
}

func (s *rebuildState) standInPrefix() string { return "instep_" + s.Token + "_" }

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
	return packet(append(statements, "RENAME TABLE "+h.announcement().Comment()+" "+h.table().SQL()+" TO "+h.Old.SQL()+", "+h.Shadow.SQL()+" TO "+h.table().SQL())...), nil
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
