package syntax

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// Altered returns the table of an ALTER TABLE, a RENAME or a CREATE INDEX, or nil.
func (s Statement) Altered() *pg.RangeVar {
	switch n := s.Node; {
	case len(s.Commands()) > 0:
		return n.GetAlterTableStmt().Relation
	case n.GetIndexStmt() != nil:
		return n.GetIndexStmt().Relation
	}
	switch rename := s.Node.GetRenameStmt(); rename.GetRenameType() {
	case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TABCONSTRAINT:
		return rename.Relation
	}
	return nil
}

// Touched returns the tables that the statement makes, alters or writes, as far as it names them.
func (s Statement) Touched() []*pg.RangeVar {
	n := s.Node
	touched := []*pg.RangeVar{
		s.Altered(), n.GetCreateStmt().GetRelation(), n.GetViewStmt().GetView(),
		n.GetInsertStmt().GetRelation(), n.GetUpdateStmt().GetRelation(), n.GetDeleteStmt().GetRelation(),
		n.GetCreateTrigStmt().GetRelation(), n.GetCreateTableAsStmt().GetInto().GetRel(),
	}
	if n.GetCopyStmt().GetIsFrom() {
		touched = append(touched, n.GetCopyStmt().Relation)
	}
	return slices.DeleteFunc(append(touched, s.Dropped()...), func(r *pg.RangeVar) bool { return r == nil })
}

// Dropped returns the tables, views and indexes of a DROP.
func (s Statement) Dropped() []*pg.RangeVar {
	d := s.Node.GetDropStmt()
	relations := []pg.ObjectType{pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW, pg.ObjectType_OBJECT_INDEX}
	if !slices.Contains(relations, d.GetRemoveType()) {
		return nil
	}
	var dropped []*pg.RangeVar
	for _, object := range d.Objects {
		dropped = append(dropped, RelationOf(object.GetList().GetItems()))
	}
	return dropped
}

// Created returns the table that the statement makes, or nil.
func (s Statement) Created() *pg.RangeVar {
	if as := s.Node.GetCreateTableAsStmt(); as.GetObjtype() == pg.ObjectType_OBJECT_TABLE {
		return as.Into.Rel
	}
	return s.Node.GetCreateStmt().GetRelation()
}
