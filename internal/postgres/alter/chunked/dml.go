package chunked

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// dml is the parts that an UPDATE and a DELETE have in common.
type dml struct {
	node    *pg.Node
	deletes bool
	table   *pg.RangeVar
	from    []*pg.Node
	where   *pg.Node
	// assigned are the columns of an UPDATE's SET.
	assigned []string
}

// dmlOf returns nil for any other statement.
func dmlOf(n *pg.Node) *dml {
	if del := n.GetDeleteStmt(); del != nil {
		return &dml{node: n, deletes: true, table: del.Relation, from: del.UsingClause, where: del.WhereClause}
	}
	update := n.GetUpdateStmt()
	if update == nil {
		return nil
	}
	d := &dml{node: n, table: update.Relation, from: update.FromClause, where: update.WhereClause}
	for _, target := range update.TargetList {
		d.assigned = append(d.assigned, target.GetResTarget().Name)
	}
	return d
}

// writingQueries returns the queries of a statement's WITH that write rows. Only the outermost WITH can have any.
func writingQueries(st syntax.Statement) (queries []*pg.Node) {
	n := st.Node
	with := cmp.Or(n.GetSelectStmt().GetWithClause(), n.GetInsertStmt().GetWithClause(), n.GetUpdateStmt().GetWithClause(),
		n.GetDeleteStmt().GetWithClause(), n.GetCreateTableAsStmt().GetQuery().GetSelectStmt().GetWithClause())
	for _, expression := range with.GetCtes() {
		if query := expression.GetCommonTableExpr().Ctequery; query.GetSelectStmt() == nil {
			queries = append(queries, query)
		}
	}
	return queries
}

// aliasOf returns the name by which a query's columns refer to a table.
func aliasOf(table *pg.RangeVar) string {
	return cmp.Or(table.GetAlias().GetAliasname(), table.Relname)
}

// isColumn reports whether an expression is a column of a table in the query.
func isColumn(n *pg.Node, table *pg.RangeVar, column string) bool {
	name := syntax.RelationOf(n.GetColumnRef().GetFields())
	return name.Relname == column && (name.Schemaname == "" || name.Schemaname == aliasOf(table))
}

// equalities returns the = and IN tests that must all hold for a condition to.
func equalities(condition *pg.Node) (tests []*pg.A_Expr) {
	if and := condition.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		for _, term := range and.Args {
			tests = append(tests, equalities(term)...)
		}
	}
	test := condition.GetAExpr()
	plain := test.GetKind() == pg.A_Expr_Kind_AEXPR_OP || test.GetKind() == pg.A_Expr_Kind_AEXPR_IN
	if plain && syntax.RelationOf(test.Name).Relname == "=" {
		tests = append(tests, test)
	}
	return tests
}

// listsRows reports whether the statement picks its rows by constants for all the columns of a unique key.
func (d *dml) listsRows(k key) bool {
	tests := equalities(d.where)
	isFree := func(column string) bool {
		return !slices.ContainsFunc(tests, func(test *pg.A_Expr) bool {
			return isColumn(test.Lexpr, d.table, column) && areConstants(test.Rexpr) || isColumn(test.Rexpr, d.table, column) && areConstants(test.Lexpr)
		})
	}
	return k.Unique && !slices.ContainsFunc(k.Columns, isFree)
}

func areConstants(n *pg.Node) bool {
	if list := n.GetList(); list != nil {
		return !slices.ContainsFunc(list.Items, func(item *pg.Node) bool { return !syntax.IsConstant(item) })
	}
	return syntax.IsConstant(n)
}

// readsOwnChildren reports whether a place where the statement names a child table is joined by the foreign key
// to the row in hand. It then reads nothing that another row's cascade changes.
func (d *dml) readsOwnChildren(child *pg.RangeVar, fk foreignKey) bool {
	has := func(from []*pg.Node) bool {
		return slices.ContainsFunc(from, func(n *pg.Node) bool { return n.GetRangeVar() == child })
	}
	if has(d.from) {
		return d.joins(d.where, child, fk)
	}
	for _, link := range syntax.Find[*pg.SubLink](d.node) {
		query := link.Subselect.GetSelectStmt()
		if !has(query.GetFromClause()) {
			continue
		}
		isIn := link.SubLinkType == pg.SubLinkType_ANY_SUBLINK && len(link.OperName) == 0 && len(fk.Columns) == 1 && len(query.TargetList) == 1
		if isIn && query.LimitCount == nil && isColumn(link.Testexpr, d.table, fk.ParentColumns[0]) &&
			isColumn(query.TargetList[0].GetResTarget().Val, child, fk.Columns[0]) {
			return true
		}
		return d.joins(query.WhereClause, child, fk)
	}
	return false
}

func (d *dml) joins(condition *pg.Node, child *pg.RangeVar, fk foreignKey) bool {
	for i, column := range fk.Columns {
		pair := func(a, b *pg.Node) bool {
			return isColumn(a, child, column) && isColumn(b, d.table, fk.ParentColumns[i])
		}
		if !slices.ContainsFunc(equalities(condition), func(test *pg.A_Expr) bool { return pair(test.Lexpr, test.Rexpr) || pair(test.Rexpr, test.Lexpr) }) {
			return false
		}
	}
	return true
}

// firstShared returns the first of some columns that is among the others, or "".
func firstShared(columns, others []string) string {
	for _, column := range columns {
		if slices.Contains(others, column) {
			return column
		}
	}
	return ""
}
