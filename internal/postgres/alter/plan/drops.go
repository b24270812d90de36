package plan

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// holdingData are the kinds of objects on which tables and columns can depend.
var holdingData = []pg.ObjectType{
	pg.ObjectType_OBJECT_SCHEMA, pg.ObjectType_OBJECT_TYPE, pg.ObjectType_OBJECT_DOMAIN, pg.ObjectType_OBJECT_EXTENSION,
}

// drops names the data that is gone after a statement, as far as its text tells. It is never nil.
func drops(st syntax.Statement) []string {
	lost := []string{}
	for _, c := range st.Commands() {
		if c.Subtype == pg.AlterTableType_AT_DropColumn {
			lost = append(lost, "column "+c.Name)
		}
	}
	switch drop := st.Node.GetDropStmt(); {
	case drop.GetRemoveType() == pg.ObjectType_OBJECT_TABLE:
		for _, table := range st.Dropped() {
			lost = append(lost, "table "+table.Relname)
		}
	case drop.GetBehavior() == pg.DropBehavior_DROP_CASCADE && slices.Contains(holdingData, drop.GetRemoveType()):
		lost = append(lost, "the tables and columns that CASCADE reaches")
	case st.Node.GetDeleteStmt() != nil:
		lost = append(lost, "the rows that it deletes")
	}
	for _, table := range st.Node.GetTruncateStmt().GetRelations() {
		lost = append(lost, "every row of "+table.GetRangeVar().Relname)
	}
	return lost
}
