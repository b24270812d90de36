package parse

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres/syntax"
)

// marked are the clauses of ALTER TABLE whose result Marks describes.
var marked = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType,
	pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropNotNull,
	pg.AlterTableType_AT_SetExpression, pg.AlterTableType_AT_DropExpression,
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint,
	pg.AlterTableType_AT_AlterConstraint, pg.AlterTableType_AT_ValidateConstraint,
	pg.AlterTableType_AT_SetRelOptions, pg.AlterTableType_AT_ResetRelOptions, pg.AlterTableType_AT_ChangeOwner,
	pg.AlterTableType_AT_EnableRowSecurity, pg.AlterTableType_AT_DisableRowSecurity,
	pg.AlterTableType_AT_EnableTrig, pg.AlterTableType_AT_EnableAlwaysTrig,
	pg.AlterTableType_AT_EnableReplicaTrig, pg.AlterTableType_AT_DisableTrig,
}

// Effect describes the unit at a place.
func (s *Script) Effect(i int) migrate.Effect {
	var e migrate.Effect
	for _, st := range s.units[i].statements {
		addEffect(&e, st)
	}
	return e
}

func addEffect(e *migrate.Effect, st syntax.Statement) {
	n := st.Node
	switch {
	case st.Kind() == syntax.Setting:
		return
	case temporaryOf(st) != nil, n.GetDropOwnedStmt() != nil, n.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_SCHEMA:
		e.Resets = true
	case st.Created() != nil:
		e.Adds = append(e.Adds, st.Created().Relname)
		e.Guarded = e.Guarded || n.GetCreateStmt().GetIfNotExists() || n.GetCreateTableAsStmt().GetIfNotExists()
	case n.GetIndexStmt().GetIdxname() != "":
		e.Adds = append(e.Adds, n.GetIndexStmt().Idxname)
		e.Guarded = e.Guarded || n.GetIndexStmt().IfNotExists
	case len(st.Commands()) > 0:
		addEffectOfClauses(e, st)
	case st.Altered() != nil && n.GetRenameStmt() != nil:
		addEffectOfRename(e, n.GetRenameStmt())
	case n.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW:
	case st.Dropped() != nil:
		for _, dropped := range st.Dropped() {
			e.Drops = append(e.Drops, dropped.Relname)
		}
	case n.GetIndexStmt() == nil && n.GetViewStmt() == nil && n.GetCreateTrigStmt() == nil:
		e.Unseen = true
		e.Opaque = e.Opaque || st.Opaque()
		return
	}
	e.Defines = true
}

func addEffectOfClauses(e *migrate.Effect, st syntax.Statement) {
	table := st.Altered().Relname + "."
	for _, c := range st.Commands() {
		definition := c.Def.GetColumnDef()
		switch c.Subtype {
		case pg.AlterTableType_AT_AddColumn:
			e.Adds = append(e.Adds, table+definition.Colname)
			e.Guarded = e.Guarded || c.MissingOk
		case pg.AlterTableType_AT_DropColumn:
			e.Drops = append(e.Drops, table+c.Name)
		case pg.AlterTableType_AT_AlterColumnType:
			e.Converts = e.Converts || definition.RawDefault != nil && !syntax.IsColumn(definition.RawDefault, c.Name, true)
			e.Unseen = e.Unseen || definition.CollClause != nil
		}
		e.Unseen = e.Unseen || !slices.Contains(marked, c.Subtype)
	}
}

func addEffectOfRename(e *migrate.Effect, rename *pg.RenameStmt) {
	from, to := rename.Relation.Relname, rename.Newname
	if rename.RenameType != pg.ObjectType_OBJECT_TABLE {
		table := from + "."
		from, to = table+rename.Subname, table+to
	}
	e.Drops = append(e.Drops, from)
	e.Adds = append(e.Adds, to)
	e.Guarded = e.Guarded || rename.MissingOk
}
