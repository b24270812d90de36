package chunked

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// earlier is what the statements before the one in hand do that the catalog does not show yet.
type earlier struct {
	// live has, by written name, the present names of the tables that they rename, and nil for those that they make.
	live map[string]*pg.RangeVar
	// reshaped are the tables whose keys, constraints, triggers or rules they change.
	reshaped map[string]bool
	// views and functions have the texts of those that they define.
	views, functions map[string]string
}

func newEarlier() *earlier {
	return &earlier{live: map[string]*pg.RangeVar{}, reshaped: map[string]bool{}, views: map[string]string{}, functions: map[string]string{}}
}

// liveName returns what a table is called in the catalog, or nil if the script makes it.
func (e *earlier) liveName(name *pg.RangeVar) *pg.RangeVar {
	live, moved := e.live[syntax.Written(name)]
	if !moved {
		return name
	}
	return live
}

// followDone takes a statement of the same file that has run. A table that a file makes is never batched
// in that file, so that a resumed run cuts it where the plan did.
func (e *earlier) followDone(st syntax.Statement) {
	n := st.Node
	if st.Created() != nil && !n.GetCreateStmt().GetIfNotExists() && !n.GetCreateTableAsStmt().GetIfNotExists() {
		e.live[syntax.Written(st.Created())] = nil
	}
	if rename := n.GetRenameStmt(); rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE {
		delete(e.live, renamed(rename))
		if e.liveName(rename.Relation) == nil {
			e.live[renamed(rename)] = nil
		}
	}
}

func renamed(rename *pg.RenameStmt) string {
	return syntax.Written(&pg.RangeVar{Schemaname: rename.Relation.Schemaname, Relname: rename.Newname})
}

// follow takes a statement that has yet to run.
func (e *earlier) follow(st syntax.Statement) {
	switch n := st.Node; {
	case st.Created() != nil:
		e.followDone(st)
	case n.GetRenameStmt().GetRenameType() == pg.ObjectType_OBJECT_TABLE:
		rename := n.GetRenameStmt()
		live := e.liveName(rename.Relation)
		e.live[renamed(rename)] = live
		e.live[postgres.Ident(rename.Newname)] = live
		e.reshaped[rename.Newname] = e.reshaped[rename.Relation.Relname]
	case n.GetViewStmt() != nil:
		e.views[n.GetViewStmt().View.Relname] = st.SQL
	case n.GetCreateFunctionStmt() != nil:
		e.functions[syntax.RelationOf(n.GetCreateFunctionStmt().Funcname).Relname] = bodyOf(st)
	case st.Altered() != nil && reshapes(st):
		e.reshaped[st.Altered().Relname] = true
	case slices.Contains([]pg.ObjectType{pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_RULE}, n.GetDropStmt().GetRemoveType()):
		name := n.GetDropStmt().Objects[0].GetList().Items
		e.reshaped[syntax.RelationOf(name).Schemaname] = true // the word before the trigger's name
	}
}

// reshapes reports whether a statement may take away a reason to refuse chunks of its table.
func reshapes(st syntax.Statement) bool {
	isKey := func(c *pg.Constraint) bool {
		return c.Contype == pg.ConstrType_CONSTR_PRIMARY || c.Contype == pg.ConstrType_CONSTR_UNIQUE
	}
	return st.Node.GetIndexStmt().GetUnique() || st.Renames() || slices.ContainsFunc(st.Constraints(), isKey) ||
		st.Has(pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropColumn,
			pg.AlterTableType_AT_DisableTrig, pg.AlterTableType_AT_DisableTrigUser, pg.AlterTableType_AT_DisableTrigAll,
			pg.AlterTableType_AT_DisableRule, pg.AlterTableType_AT_DisableRowSecurity, pg.AlterTableType_AT_NoForceRowSecurity)
}

// bodyOf returns the code of a CREATE FUNCTION.
func bodyOf(st syntax.Statement) string {
	for _, option := range st.Node.GetCreateFunctionStmt().Options {
		if option := option.GetDefElem(); option.Defname == "as" {
			return syntax.Words(option.Arg.GetList().Items)[0]
		}
	}
	return st.SQL
}
