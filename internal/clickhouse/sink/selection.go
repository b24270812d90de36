package sink

import (
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/schema"
)

// selection is a generation's stored columns under names of our own. ClickHouse resolves a name to
// an alias before a column, so the source's names are given only to these.
type selection struct {
	table   *schema.Table
	from    string
	stored  []column
	names   []string
	aliases []string
	log     bool
	// marksUnknown says that it is a log with the unknownColumn.
	marksUnknown  bool
	finalSettings string
}

// each joins a text for each column.
func (sel *selection) each(text func(i int, c schema.Column) string) string {
	parts := make([]string, len(sel.table.Columns))
	for i, c := range sel.table.Columns {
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
func (sel *selection) current(filter string) string {
	aliases := strings.Join(sel.aliases, ", ")
	where := "1"
	if filter != "" {
		where = filter
	}
	deleted, version := deletedColumn, versionColumn
	if sel.log {
		order := "(" + positionColumn + ", " + ordinalColumn + ")"
		deleted = "(" + opColumn + " = 'delete')"
		version = order
		where += " AND " + order + " > (SELECT max(" + order + ") FROM " + sel.from + " WHERE " + opColumn + " >= 'reload')"
	}
	stamp := "cityHash64(" + version + ")"
	switch {
	case len(sel.table.Key) == 0:
		return "SELECT " + aliases + ", " + stampAlias + " FROM (SELECT " + sel.aliased() +
			", sum(1 - 2 * " + deleted + ") AS _instep_count, sum(" + stamp + ") AS " + stampAlias +
			" FROM " + sel.from + " FINAL WHERE " + where + " GROUP BY " + aliases + ")" +
			" ARRAY JOIN range(toUInt64(greatest(_instep_count, 0))) AS _instep_repeat"
	case sel.log:
		return "SELECT * FROM (SELECT " + sel.aliased() + ", " + stamp + " AS " + stampAlias + ", " + deleted + " AS _instep_gone" +
			" FROM " + sel.from + " WHERE " + where + " ORDER BY " + positionColumn + " DESC, " + ordinalColumn + " DESC" +
			" LIMIT 1 BY " + strings.Join(pick(sel.aliases, sel.table.KeyIndexes()), ", ") + ") WHERE NOT _instep_gone"
	}
	return "SELECT " + sel.aliased() + ", " + stamp + " AS " + stampAlias +
		" FROM " + sel.from + " FINAL WHERE " + where + " SETTINGS " + sel.finalSettings
}

func (sel *selection) viewQuery() string {
	if sel.log {
		return sel.logQuery()
	}
	return "SELECT " + sel.each(func(i int, c schema.Column) string {
		value := sel.aliases[i]
		notNull := c.NotNull || sel.table.IsKey(c.ID)
		if notNull && !c.Type.Array && !sel.table.IsKey(c.ID) {
			value = "assumeNotNull(" + value + ")"
		}
		if shown := typeName(c.Type, !notNull); shown != typeName(sel.stored[i].origin.Type, !notNull) {
			value = "CAST(" + value + ", " + clickhouse.Literal(shown) + ")"
		}
		return value + " AS " + clickhouse.Ident(c.Name)
	}) + " FROM (" + sel.current("") + ")"
}

// external gives the keys of a batch's rows, as a table to send with a query.
func (sel *selection) external(keys *change.Batch) (columns []proto.InputColumn) {
	for _, i := range keys.Table.KeyIndexes() {
		data := encode(sel.table.Columns[i].Type, false, &keys.Columns[i])
		columns = append(columns, proto.InputColumn{Name: sel.aliases[i], Data: data})
	}
	return columns
}
