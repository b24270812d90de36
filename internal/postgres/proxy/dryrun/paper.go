package dryrun

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

const (
	// liveRow is the alias of the live table in a paper's expressions.
	liveRow = "instep_live"
	// unknown stands for an expression that cannot be had. The server refuses it.
	unknown = "instep_unknown"
	// maxExpression keeps a long series of statements from making a query that never ends.
	maxExpression = 64 << 10
)

// paper is a large table as the transaction would have left it, written as expressions over the live rows.
// It serves only to count rows.
type paper struct {
	// values are by column. One that has none is the live column of its name.
	values map[string]string
	// kept is the condition of the rows that have not been deleted.
	kept string
}

func newPaper() *paper { return &paper{values: map[string]string{}, kept: "true"} }

func (p *paper) valueOf(column string) string {
	return cmp.Or(p.values[column], liveRow+"."+postgres.Ident(column))
}

// row selects the columns that an expression uses.
func (p *paper) row(expression *pg.Node) string {
	var list []string
	if expression != nil {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(syntax.Columns(expression)))) {
			list = append(list, p.valueOf(name)+" AS "+postgres.Ident(name))
		}
	}
	return "SELECT " + strings.Join(list, ", ")
}

// overLive rewrites an expression about the table, which knows it by an alias, as one about the live row.
func (p *paper) overLive(expression *pg.Node, alias string) string {
	if expression == nil {
		return "true"
	}
	text, err := syntax.Expression(expression)
	switch {
	case err != nil:
		return unknown
	case syntax.Columns(expression) == nil:
		return "(" + text + ")"
	}
	return bounded("(SELECT " + text + " FROM (" + p.row(expression) + ") " + postgres.Ident(alias) + ")")
}

func bounded(expression string) string {
	if len(expression) > maxExpression {
		return unknown
	}
	return expression
}

// matching returns the FROM and the WHERE of a query of the rows that a change finds.
func (p *paper) matching(live string, change *syntax.RowChange) (sql string, err error) {
	condition := "true"
	if change.Where != nil {
		condition, err = syntax.Expression(change.Where)
	}
	return "(" + p.row(change.Where) + " FROM " + live + " " + liveRow + " WHERE " + p.kept + ") " + postgres.Ident(change.Alias) + " WHERE " + condition, err
}

// paperColumn is one of a clone's.
type paperColumn struct {
	Name, Type string
	// Default is an expression, or unknown.
	Default string
}

type paperColumns []paperColumn

func readColumns(ctx context.Context, q postgres.Querier, table uint32) (paperColumns, error) {
	const sql = `SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod),
		  CASE WHEN attidentity <> '' OR attgenerated <> '' THEN $2 ELSE coalesce(pg_catalog.pg_get_expr(adbin, adrelid), typdefault, 'NULL') END
		FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum
		WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped`
	return postgres.Rows[paperColumn](ctx, q, sql, table, unknown)
}

// cast gives a value the type of a column. For "" it takes the column's default.
func (columns paperColumns) cast(name, value string) string {
	i := slices.IndexFunc(columns, func(c paperColumn) bool { return c.Name == name })
	if i < 0 {
		return unknown
	}
	return "(" + cmp.Or(value, columns[i].Default) + ")::" + columns[i].Type
}

// followDDL takes a statement that has altered the table, and the columns that it has left.
func (p *paper) followDDL(st syntax.Statement, columns paperColumns) {
	if rename := st.Node.GetRenameStmt(); rename.GetRenameType() == pg.ObjectType_OBJECT_COLUMN {
		p.values[rename.Newname] = p.valueOf(rename.Subname)
	}
	changed := map[string]string{}
	for _, c := range st.Commands() {
		switch definition := c.Def.GetColumnDef(); {
		case c.Subtype == pg.AlterTableType_AT_AddColumn && c.MissingOk: // it may have been there
			changed[definition.Colname] = cmp.Or(p.values[definition.Colname], unknown)
		case c.Subtype == pg.AlterTableType_AT_AddColumn:
			changed[definition.Colname] = columns.cast(definition.Colname, "")
		case c.Subtype == pg.AlterTableType_AT_AlterColumnType && definition.RawDefault != nil: // which is its USING
			changed[c.Name] = columns.cast(c.Name, p.overLive(definition.RawDefault, st.Altered().Relname))
		case c.Subtype == pg.AlterTableType_AT_AlterColumnType:
			changed[c.Name] = columns.cast(c.Name, p.valueOf(c.Name))
		}
	}
	maps.Copy(p.values, changed)
}

func (p *paper) followDML(change *syntax.RowChange, columns paperColumns) {
	condition := p.overLive(change.Where, change.Alias)
	if change.Deletes {
		p.kept = bounded(p.kept + " AND " + condition + " IS NOT TRUE")
	}
	changed := map[string]string{}
	for _, a := range change.Assignments {
		value := ""
		if a.Value != nil {
			value = p.overLive(a.Value, change.Alias)
		}
		changed[a.Column] = bounded("CASE WHEN " + condition + " THEN " + columns.cast(a.Column, value) + " ELSE " + p.valueOf(a.Column) + " END")
	}
	maps.Copy(p.values, changed)
}
