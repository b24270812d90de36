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

// standIn names the temporary twin of a trigger ('t') or foreign key ('k'), a lenient foreign key
// ('l'), a trigger that captures ('c') or bridges ('b'), or a check between two rebuilds ('n').
func (s *rebuildState) standIn(kind byte, i int) string {
	return s.standInPrefix() + string(kind) + strconv.Itoa(i)
}

func (s *rebuildState) standInPrefix() string { return "instep_" + s.Token + "_" }

// keysOf returns the foreign keys of the table, before or after, that its rebuild must carry over.
// One between two members is its child's.
func (h *shadow) keysOf(t *mysql.Table) []mysql.ForeignKey {
	return slices.DeleteFunc(t.ForeignKeys(), func(fk mysql.ForeignKey) bool { return fk.Child != h.table() && h.member(fk.Child) != nil })
}

// armSQL gives steps 2 and 3 of the swap. A table gives up its checks as late as it can, since
// they cannot be put back if a later statement fails.
func (c *crew) armSQL(ctx context.Context) (string, error) {
	var addresses, keys, rest []string
	for _, h := range c.members {
		_, drop := h.addressSQL(h.rebuildState, h.at, nil)
		standIns, err := h.standInKeys(ctx)
		if err != nil {
			return "", err
		}
		move, err := h.moveSQL(ctx)
		if err != nil {
			return "", err
		}
		// After the move: a table that has any cannot change its schema.
		triggers, err := h.standInTriggers(ctx)
		if err != nil {
			return "", err
		}
		addresses = append(addresses, drop...)
		keys = append(keys, addKeysSQL(standIns)...)
		rest = slices.Concat(rest, move, triggers)
	}
	return packet(slices.Concat(addresses, keys, rest, []string{c.renameSQL()})...), nil
}

// moveSQL brings a shadow out of its private schema.
func (h *shadow) moveSQL(ctx context.Context) ([]string, error) {
	if h.at == h.Shadow {
		return nil, nil
	}
	now, err := h.db.Definition(ctx, h.table())
	var drops []string
	for _, check := range h.sharedChecks() {
		if hasItem(now.Checks, check.Name) {
			drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
		}
	}
	return []string{alterSQL(h.table(), drops, inPlace), "RENAME TABLE " + h.at.SQL() + " TO " + h.Shadow.SQL()}, err
}

func (h *shadow) standInTriggers(ctx context.Context) (statements []string, err error) {
	for i, trigger := range h.Before.Triggers {
		create, err := createTriggerSQL(ctx, h.db, trigger, h.standIn('t', i), h.Shadow, "", h.standInBody(trigger, i))
		if err != nil {
			return nil, err
		}
		statements = append(statements, create, neutralText)
	}
	return statements, nil
}

// renameSQL is the commit point.
func (c *crew) renameSQL() string {
	var comments, pairs []string
	for _, h := range c.members {
		comments = append(comments, h.announcement().Comment())
		pairs = append(pairs, h.table().SQL()+" TO "+h.Old.SQL(), h.Shadow.SQL()+" TO "+h.table().SQL())
	}
	return "RENAME TABLE " + strings.Join(comments, " ") + " " + strings.Join(pairs, ", ")
}

// standInKeys returns the new table's foreign keys as they must be on and to the shadow.
func (h *shadow) standInKeys(ctx context.Context) ([]mysql.ForeignKey, error) {
	// The children's indexes as they are now: they may have changed since the rehearsal.
	children, err := h.db.Children(ctx, h.table())
	keys := h.keysOf(h.After)
	for i, fk := range keys {
		j := slices.IndexFunc(children, func(now mysql.ForeignKey) bool { return now.Child == fk.Child && now.Name == fk.Name })
		if j >= 0 {
			fk.Indexes = children[j].Indexes
		}
		if fk.Child == h.table() {
			fk.Child, fk.Indexes = h.at, mysql.Supporting(h.After.Indexes, fk.Columns)
		}
		if parent := h.member(fk.Parent); parent != nil {
			fk.Parent = parent.at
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
	if h.Settings.MariaDB {
		return "BEGIN IF NOT " + bridging + " THEN " + body + " END IF; END"
	}
	if !syntax.IsBlock(string(trigger.Body), trigger.Mode()) {
		return "BEGIN " + body + " END"
	}
	return fmt.Sprintf("BEGIN IF (SELECT COUNT(*) FROM information_schema.triggers WHERE event_object_schema = %s AND event_object_table = %s "+
		"AND trigger_name IN (%s, %s)) < 2 THEN %s END IF; END",
		syntax.Literal(h.table().Schema), syntax.Literal(h.table().Name), syntax.Literal(trigger.Name), syntax.Literal(h.standIn('t', i)), body)
}
