package sink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Show implements contract.Sink.
func (s *Sink) Show(ctx context.Context, g *contract.Generation) error {
	evolved := s.shown.show(g)
	view, err := s.object(ctx, s.viewName(g.Table.Name))
	if err != nil {
		return blame(err)
	}
	if view.Widens != "" && view.Owner == s.Owner && view.Widens == versionMark(g) && !evolved {
		return nil
	}
	return s.makeView(ctx, g, g.Table, "")
}

// makeView shows a generation in the columns of a table. See label for widens.
func (s *Sink) makeView(ctx context.Context, g *contract.Generation, t *schema.Table, widens string) error {
	name := s.viewName(g.Table.Name)
	o, err := s.object(ctx, s.storageName(g))
	if err != nil {
		return blame(err)
	}
	sel, err := s.selection(o, t)
	if err != nil {
		return err
	}
	// A view keeps the types that its query had when it was made, and casts to them.
	query, types := s.viewQuery(sel), sel.each(func(i int, _ schema.Column) string { return typeName(sel.stored[i].Type, false) })
	want := label{Owner: s.Owner, Role: viewRole, Of: g.Table.Name, Shape: fingerprint(query + types), Widens: widens}
	if view, err := s.object(ctx, name); err != nil || view.label == want {
		return blame(err)
	}
	if err := s.mayMake(ctx, name, want); err != nil {
		return err
	}
	return blame(s.ddl(ctx, name, "CREATE OR REPLACE VIEW "+s.db.Table(name)+" AS ("+query+") "+comment(want)))
}

func fingerprint(query string) string {
	sum := sha256.Sum256([]byte(query))
	return hex.EncodeToString(sum[:8])
}

// selection is a generation's stored columns under names of our own. ClickHouse resolves a name to
// an alias before a column, so the source's names are given only to these.
type selection struct {
	*schema.Table
	from    string
	stored  []column
	names   []string
	aliases []string
	// marksUnknown says that it is a log with the unknownColumn.
	marksUnknown bool
}

func (s *Sink) selection(o *object, t *schema.Table) (*selection, error) {
	names, err := o.storedNames(t)
	if err != nil {
		return nil, err
	}
	sel, prefix := &selection{Table: t, from: s.db.Table(o.name), names: names, marksUnknown: slices.Contains(o.names, unknownColumn)}, "_instep_"
	for slices.ContainsFunc(t.Columns, func(c schema.Column) bool { return strings.HasPrefix(c.Name, prefix) }) {
		prefix += "_"
	}
	for i, c := range t.Columns {
		sel.stored, sel.aliases = append(sel.stored, o.columns[o.holder(t, c)]), append(sel.aliases, fmt.Sprint(prefix, i+1))
	}
	return sel, nil
}

// each joins a text for each column.
func (sel *selection) each(text func(i int, c schema.Column) string) string {
	parts := make([]string, len(sel.Columns))
	for i, c := range sel.Columns {
		parts[i] = text(i, c)
	}
	return strings.Join(parts, ", ")
}

func (sel *selection) aliased() string {
	return sel.each(func(i int, _ schema.Column) string {
		return clickhouse.Ident(sel.stored[i].name) + " AS " + sel.aliases[i]
	})
}

const stampAlias = "_instep_stamp"

// current is a query for the rows that the source has, with the aliases and a stamp as its columns.
// The filter, if any, is on the key.
func (s *Sink) current(sel *selection, filter string) string {
	aliases, where := strings.Join(sel.aliases, ", "), "1"
	if filter != "" {
		where = filter
	}
	deleted, version := deletedColumn, versionColumn
	if s.Log {
		order := "(" + positionColumn + ", " + ordinalColumn + ")"
		deleted, version = "("+opColumn+" = 'delete')", order
		where += " AND " + order + " > (SELECT max(" + order + ") FROM " + sel.from + " WHERE " + opColumn + " >= 'reload')"
	}
	stamp := "cityHash64(" + version + ")"
	switch {
	case len(sel.Key) == 0:
		return "SELECT " + aliases + ", " + stampAlias + " FROM (SELECT " + sel.aliased() + ", sum(1 - 2 * " + deleted + ") AS _instep_count, sum(" + stamp + ") AS " + stampAlias +
			" FROM " + sel.from + " FINAL WHERE " + where + " GROUP BY " + aliases + ") ARRAY JOIN range(toUInt64(greatest(_instep_count, 0))) AS _instep_repeat"
	case s.Log:
		return "SELECT * FROM (SELECT " + sel.aliased() + ", " + stamp + " AS " + stampAlias + ", " + deleted + " AS _instep_gone FROM " + sel.from + " WHERE " + where +
			" ORDER BY " + positionColumn + " DESC, " + ordinalColumn + " DESC LIMIT 1 BY " + strings.Join(pick(sel.aliases, sel.KeyIndexes()), ", ") + ") WHERE NOT _instep_gone"
	}
	return "SELECT " + sel.aliased() + ", " + stamp + " AS " + stampAlias + " FROM " + sel.from + " FINAL WHERE " + where + " SETTINGS " + s.finalSettings
}

func (s *Sink) viewQuery(sel *selection) string {
	if s.Log {
		return logQuery(sel)
	}
	return "SELECT " + sel.each(func(i int, c schema.Column) string {
		value, notNull := sel.aliases[i], c.NotNull || sel.IsKey(c.ID)
		if notNull && !c.Type.Array && !sel.IsKey(c.ID) {
			value = "assumeNotNull(" + value + ")"
		}
		if shown := typeName(c.Type, !notNull); shown != typeName(sel.stored[i].Type, !notNull) {
			value = "CAST(" + value + ", " + clickhouse.Literal(shown) + ")"
		}
		return value + " AS " + clickhouse.Ident(c.Name)
	}) + " FROM (" + s.current(sel, "") + ")"
}
