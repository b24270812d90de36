package recorder

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// briefClauses read no row.
var briefClauses = []pg.AlterTableType{
	pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_DropNotNull, pg.AlterTableType_AT_DropConstraint,
}

// isPlainlyBrief reports whether the text of DDL shows that it reads no row. Should it be wrong, as for a column
// of a domain with a check, the watcher ends the statement.
func isPlainlyBrief(st syntax.Statement) bool {
	if st.Renames() || st.Node.GetDropStmt() != nil || st.Node.GetCommentStmt() != nil {
		return true
	}
	isSlow := func(c *pg.AlterTableCmd) bool {
		return !slices.Contains(briefClauses, c.Subtype) && (c.Subtype != pg.AlterTableType_AT_AddColumn || !isPlainColumn(c.Def.GetColumnDef()))
	}
	return len(st.Commands()) > 0 && !slices.ContainsFunc(st.Commands(), isSlow)
}

// isPlainColumn reports whether a new column has at most a constant default and NOT NULL.
func isPlainColumn(column *pg.ColumnDef) bool {
	for _, node := range column.Constraints {
		switch c := node.GetConstraint(); c.Contype {
		case pg.ConstrType_CONSTR_NULL, pg.ConstrType_CONSTR_NOTNULL:
		case pg.ConstrType_CONSTR_DEFAULT:
			if !syntax.IsConstant(c.RawExpr) {
				return false
			}
		default:
			return false
		}
	}
	return !strings.Contains(syntax.RelationOf(column.TypeName.Names).Relname, "serial")
}

// fillsNulls reports whether a statement is UPDATE t SET c = ... WHERE c IS NULL, with which frameworks begin to make a column NOT NULL.
func fillsNulls(st syntax.Statement) bool {
	if st.Node.GetUpdateStmt() == nil || st.Returns() {
		return false
	}
	change, err := st.RowChange()
	if err != nil {
		return false
	}
	test := change.Where.GetNullTest()
	return test.GetNulltesttype() == pg.NullTestType_IS_NULL && slices.Equal(syntax.Columns(test), change.Assigned())
}
